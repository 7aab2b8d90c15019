"""The one engine that walks the graph. A rewrite only says what to find, and what to put there."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.draft import Draft, Feeds
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.measure import closeness

# All that a rewrite needs comes from this one module.
__all__ = ["BrokenRewriteError", "Draft", "Edit", "Feeds", "Rewrite", "Rewritten", "Rule", "rewrite", "run"]

Rule = Callable[[Operator, Draft], Edit | None]

# Far more than any model needs. Rewrites that undo each other reach it.
_MOST_EDITS = 200_000


@dataclass(frozen=True)
class Rewrite:
    """`rule` sees each operator of one of `kinds` (any, if there are none), and returns its edit or None.

    A rewrite `for_unmapped` leaves alone what maps, and replaces an unknown form only with one that is proven.
    """

    name: str
    reason: str
    rule: Rule
    kinds: frozenset[str] = frozenset()
    exact: bool = True
    for_unmapped: bool = False


@dataclass(frozen=True)
class Rewritten:
    """`transposed_outputs` are the positions of the outputs that are now NHWC, where the source's were NCHW."""

    graph: Graph
    applied: tuple[AppliedRewrite, ...] = ()
    transposed_outputs: tuple[int, ...] = ()
    notices: tuple[Notice, ...] = ()


class BrokenRewriteError(AssertionError):
    """A rewrite left the graph unsound, which is a bug in that rewrite."""


def rewrite(
    name: str, reason: str, kinds: Iterable[str] = (), *, exact: bool = True, for_unmapped: bool = False
) -> Callable[[Rule], Rewrite]:
    return lambda rule: Rewrite(name, reason, rule, frozenset(kinds), exact, for_unmapped)


def run(draft: Draft, rewrites: Sequence[Rewrite]) -> Rewritten:
    """Apply each rewrite wherever it fits, in order, and go round again until none does."""
    engine = _Engine(draft)
    turn = idle = 0
    while idle < len(rewrites):
        idle = 0 if engine.sweep(rewrites[turn % len(rewrites)]) else idle + 1
        turn += 1
    if not engine.applied and len(draft.places) == len(draft.source.operators):
        return Rewritten(draft.source)
    graph = draft.frozen().pruned().with_unique_names()
    return Rewritten(graph, tuple(engine.applied.values()), notices=tuple(dict.fromkeys(engine.notices)))


def checked(before: Graph, after: Graph, applied: AppliedRewrite) -> Rewritten:
    """Check and record a pass that edits the graph as a whole. If it names no layers, it is left out of the report."""
    check_invariants(applied.name, before, after)
    return Rewritten(after, (applied,) if applied.layers else ())


def check_invariants(name: str, before: Graph, after: Graph) -> None:
    if after is not before and (fault := _fault(Draft(after))) and not _fault(Draft(before)):
        raise BrokenRewriteError(f"After the rewrite {name}, {fault}")


class _Engine:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.applied: dict[str, AppliedRewrite] = {}
        self.notices: list[Notice] = []
        self._edits = 0
        self._was_sound = not _fault(draft)

    def sweep(self, rewrite: Rewrite) -> bool:
        """One pass of one rewrite, which also visits what its own edits bring about. True if it changed the graph."""
        draft = self.draft
        draft.dead_ends.clear()
        pending = deque(draft.operators(rewrite.kinds))
        layers: dict[str, None] = {}
        before = None
        while pending:
            op = pending.popleft()
            if op not in draft.places or not (edit := self._edit_for(op, rewrite)):
                continue
            if before is None and not rewrite.exact and draft.feeds:
                before = draft.frozen()
            pending.extend(near for near in draft.apply(op, edit) if not rewrite.kinds or near.kind in rewrite.kinds)
            layers[op.origin] = None
            self.notices += edit.notices
            self._edits += 1
            if self._edits > _MOST_EDITS:
                raise BrokenRewriteError(f"The rewrite {rewrite.name} never comes to rest at {op.origin}")
        if layers:
            if self._was_sound and (fault := _fault(draft)):
                raise BrokenRewriteError(f"After the rewrite {rewrite.name}, {fault}")
            self._record(rewrite, layers, before)
        return bool(layers)

    def _edit_for(self, op: Operator, rewrite: Rewrite) -> Edit | None:
        draft = self.draft
        if not rewrite.for_unmapped:
            return rewrite.rule(op, draft)
        if draft.maps(op) or not (edit := rewrite.rule(op, draft)):
            return None
        return edit if draft.improves(op, edit) else None

    def _record(self, rewrite: Rewrite, layers: Iterable[str], before: Graph | None) -> None:
        sqnr = closeness(before, self.draft.frozen(), self.draft.feeds) if before else None
        if earlier := self.applied.get(rewrite.name):
            layers = dict.fromkeys((*earlier.layers, *layers))
            sqnr = min(filter(None, (sqnr, earlier.sqnr)), key=lambda figure: figure.value, default=None)
        self.applied[rewrite.name] = AppliedRewrite(
            name=rewrite.name, reason=rewrite.reason, layers=tuple(layers), exact=rewrite.exact, sqnr=sqnr
        )


def _fault(draft: Draft) -> str | None:
    """The first broken invariant: each tensor that is read has a value, and each that is written has one writer."""
    given = set(draft.inputs)
    for op in draft.places:
        for tensor in op.outputs:
            if draft.producer(tensor) is not op or tensor.is_constant or tensor in given:
                return f"{tensor.name} gets its value twice"
    for tensor in (*(tensor for op in draft.places for tensor in op.computed_inputs), *draft.outputs):
        if not (draft.producer(tensor) or tensor in given or tensor.is_variable or tensor.is_constant):
            return f"nothing computes {tensor.name}"
    return None
