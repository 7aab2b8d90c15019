"""A graph while it is being rewritten. An edit costs in proportion to its own size, not to the graph's."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np

from edgetpu_pipeline.edgetpu.target.rules import judge
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.rewrites.edit import Edit

Feeds = Sequence[Sequence[np.ndarray]]


class Draft:
    """Answers the same questions as a `Graph`, and knows what the rewrites are for.

    `feeds` are a few samples in real values. `channels_first` says that the source took NCHW images.
    `is_refused` picks the operators that a real compiler refused, whatever the rules say.
    """

    def __init__(
        self,
        graph: Graph,
        target: Target | None = None,
        feeds: Feeds = (),
        channels_first: bool = False,
        is_refused: Callable[[Operator], bool] = lambda op: False,
    ) -> None:
        self.source = graph
        self.target = target or Target()
        self.feeds = feeds
        self.channels_first = channels_first
        self._is_refused = is_refused
        self.inputs, self.outputs = graph.inputs, graph.outputs
        # For each operator, the index in the source of the one that it stems from.
        self.places: dict[Operator, int] = {}
        # What a rewrite has searched in vain during its sweep. After any edit it gets another sweep, and a clean slate.
        self.dead_ends: set[Hashable] = set()
        self._producers: dict[Tensor, Operator] = {}
        self._consumers: defaultdict[Tensor, dict[Operator, None]] = defaultdict(dict)
        self._statuses: dict[Operator, str] = {}
        for place, op in enumerate(graph.operators):
            self._insert(op, place)
        self._drop_unused(list(self._producers))

    def producer(self, tensor: Tensor, *kinds: str) -> Operator | None:
        """The operator that writes `tensor`, provided that it is of one of `kinds`, if any are given."""
        op = self._producers.get(tensor)
        return op if op and (not kinds or op.kind in kinds) else None

    def consumers(self, tensor: Tensor) -> tuple[Operator, ...]:
        return tuple(self._consumers.get(tensor, ()))

    def sole_consumer(self, tensor: Tensor, *kinds: str) -> Operator | None:
        """The one operator that reads `tensor`, if nothing else does and it is no output."""
        consumers = self._consumers.get(tensor, {})
        if len(consumers) != 1 or tensor in self.outputs:
            return None
        return next((op for op in consumers if not kinds or op.kind in kinds), None)

    def private_producer(self, tensor: Tensor, *kinds: str) -> Operator | None:
        """The producer of a tensor with one reader, which may thus be merged with that reader."""
        return self.producer(tensor, *kinds) if self.sole_consumer(tensor) else None

    def is_internal(self, tensor: Tensor) -> bool:
        return tensor in self._producers and tensor not in self.outputs

    def status(self, op: Operator) -> str:
        """Whether an operator maps, is refused or is unknown, once it is quantized and has its lowest version."""
        if self._is_refused(op):
            return "refused"
        if op not in self._statuses:
            self._statuses[op] = judge(op, self.target, as_quantized=True).status
        return self._statuses[op]

    def maps(self, *operators: Operator) -> bool:
        return all(self.status(op) == "maps" for op in operators)

    def improves(self, op: Operator, edit: Edit) -> bool:
        """Anything is worth trying for a refused operator. Any other gives way only to operators that map."""
        if self.status(op) == "refused":
            return True
        # Reshapes at the edit's ends need only be no worse than what is there, as they may yet cancel.
        reshapes = (self.producer(tensor, "RESHAPE") for tensor in op.computed_inputs)
        is_cut = any(reshape and self.status(reshape) == "refused" for reshape in reshapes)
        tolerated = ("unknown", "refused") if is_cut else () if self.maps(op) else ("unknown",)
        return all(
            self.maps(new) or (new.kind == "RESHAPE" and self.status(new) in tolerated) for new in edit.operators
        )

    def operators(self, kinds: Collection[str] = ()) -> list[Operator]:
        return sorted((op for op in self.places if not kinds or op.kind in kinds), key=self.places.__getitem__)

    def frozen(self) -> Graph:
        return self.source.but(inputs=self.inputs, outputs=self.outputs, operators=tuple(self.operators())).sorted()

    def apply(self, matched: Operator, edit: Edit) -> list[Operator]:
        """Make the edit, and return the operators that are new or have a new neighbour."""
        place = self.places[matched]
        written = [*(tensor for op in edit.operators for tensor in op.outputs), *edit.forwarded]
        replaced = dict.fromkeys((matched, *(op for tensor in written if (op := self.producer(tensor)))))
        for op in replaced:
            self._remove(op)
        changed = self._substitute(edit.substituted)
        for op in edit.operators:
            changed.append(self._insert(op, place))
        renamed: dict[Tensor, Tensor] = {}
        for old, new in edit.forwarded.items():
            changed += self._forward(old, renamed.get(new, new), matched, place, renamed)
        self._drop_unused([*(tensor for op in replaced for tensor in op.operands), *written])
        readers = [reader for op in changed for tensor in op.outputs for reader in self.consumers(tensor)]
        return [op for op in dict.fromkeys((*changed, *readers)) if op in self.places]

    def _forward(
        self, old: Tensor, new: Tensor, matched: Operator, place: int, renamed: dict[Tensor, Tensor]
    ) -> list[Operator]:
        if old not in self.outputs:
            if old.quantization and not new.quantization and new.is_float and self.is_internal(new):
                renamed[old] = renamed[new] = new.but(quantization=old.quantization)  # A learned range lives on.
                return self._substitute({old: renamed[new], new: renamed[new]})
            renamed[old] = new
            return self._substitute({old: new})
        if self.is_internal(new):
            renamed[new] = old
            return self._substitute({new: old})
        copy = Edit(matched)
        copy.reshape(new, old.shape, old)
        return [self._insert(copy.operators[0], place)]

    def _substitute(self, tensors: Mapping[Tensor, Tensor]) -> list[Operator]:
        if not tensors:
            return []
        self.inputs = tuple(tensors.get(tensor, tensor) for tensor in self.inputs)
        self.outputs = tuple(tensors.get(tensor, tensor) for tensor in self.outputs)
        touching = dict.fromkeys(op for old in tensors for op in (self.producer(old), *self.consumers(old)) if op)
        return [self._insert(op.substitute(tensors), self._remove(op)) for op in touching]

    def _drop_unused(self, tensors: Iterable[Tensor]) -> None:
        pending = list(tensors)
        while pending:
            op = self.producer(pending.pop())
            if op and not any(self._consumers.get(tensor) or tensor in self.outputs for tensor in op.outputs):
                self._remove(op)
                pending.extend(op.operands)

    def _insert(self, op: Operator, place: int) -> Operator:
        self.places[op] = place
        for tensor in op.outputs:
            self._producers[tensor] = op
        for tensor in op.operands:
            self._consumers[tensor][op] = None
        return op

    def _remove(self, op: Operator) -> int:
        for tensor in op.outputs:
            self._producers.pop(tensor, None)
        for tensor in op.operands:
            self._consumers[tensor].pop(op, None)
        return self.places.pop(op)
