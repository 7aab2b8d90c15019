"""Finds the state of a streaming model: the outputs that are fed back as inputs in its next call."""

import re
from collections.abc import Iterator, Sequence

from edgetpu_pipeline.data.inputs import plain_name
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import JOINS, KEEPING_VALUES, SLICES, SPLITS
from edgetpu_pipeline.records.base import Notice

State = tuple[tuple[int, int], ...]  # The position of an input, and that of the output which feeds it.

MOVING = (*KEEPING_VALUES, *SLICES, *SPLITS, *JOINS)
_SQUASHING = ("LOGISTIC", "TANH")
_STATE_NAME = re.compile(r"(?:.*(?:state|cache|hidden).*|[hc]\d*)")
_DIRECTIONS = {"in", "input", "inputs", "out", "output", "outputs", "new", "next", "prev", "initial", "final", "n", ""}


def find_state(graph: Graph, stated: Sequence[str]) -> tuple[State, tuple[Notice, ...]]:
    """From the pairs that are `stated` as INPUT=OUTPUT, or else from the graph, where it leaves no doubt."""
    if tuple(stated) == ("none",):
        return (), ()
    pairs = [_stated_pair(graph, text) for text in stated] or _evident_pairs(graph)
    fed = [x for x, _ in pairs]
    if stated and (len(set(fed)) < len(fed) or len(fed) == len(graph.inputs)):
        fault = "names an input twice" if len(set(fed)) < len(fed) else "leaves no input for the samples"
        raise InputError(f"--state {fault}.", "Give one INPUT=OUTPUT for each input that is a state, and no other.")
    state = tuple(sorted((graph.inputs.index(x), graph.outputs.index(y)) for x, y in pairs))
    if stated or not state:
        return state, ()
    fed_back = ", ".join(f"{graph.public_name(x)}={graph.public_name(y)}" for x, y in pairs)
    message = f"The model keeps a state ({fed_back}), so the samples are run in their order, in a closed loop."
    remedy = "--state INPUT=OUTPUT names other pairs, and --state none runs each sample by itself."
    return state, (Notice(code="state_found", message=message, remedy=remedy, level="info"),)


def _stated_pair(graph: Graph, text: str) -> tuple[Tensor, Tensor]:
    if text.count("=") != 1:
        raise InputError(f"--state is {text!r}.", "Write INPUT=OUTPUT, with the names that `inspect` shows, or none.")
    first, second = text.split("=")
    x, y = _named(graph, graph.inputs, first, "input"), _named(graph, graph.outputs, second, "output")
    if not _fit(x, y):
        raise InputError(
            f"--state {text} cannot be: the input has the shape {x.shape}, and the output {y.shape}.",
            "Name the output that holds this input's next value.",
        )
    return x, y


def _named(graph: Graph, tensors: Sequence[Tensor], name: str, side: str) -> Tensor:
    name = name.strip()
    exact = [x for x in tensors if name in (graph.public_name(x), x.name)]
    if found := exact or [x for x in tensors if plain_name(graph.public_name(x)) == plain_name(name)]:
        return found[0]
    raise InputError(
        f"--state names {name!r}, which is no {side} of the model.",
        f"Write INPUT=OUTPUT. Its {side}s are: {', '.join(map(graph.public_name, tensors))}.",
    )


def _fit(x: Tensor, y: Tensor) -> bool:
    return [size for size in x.shape if size != 1] == [size for size in y.shape if size != 1]


def _evident_pairs(graph: Graph) -> list[tuple[Tensor, Tensor]]:
    """None are evident if an input or an output could be paired in two ways, or no input would be left."""
    if len(graph.inputs) < 2:
        return []
    fitting = [(x, y) for x in graph.inputs for y in graph.outputs if _fit(x, y)]
    pairs = [(x, y) for x, y in fitting if _are_named_alike(graph.public_name(x), graph.public_name(y))]
    fitting = [(x, y) for x, y in fitting if not any(x is a or y is b for a, b in pairs)]
    carried = [(x, y) for x, y in fitting if _carries(graph, x, y)]
    hidden = [pair for cell in (*pairs, *carried) for pair in _hidden_states(graph, *cell) if pair in fitting]
    pairs = list(dict.fromkeys((*pairs, *carried, *hidden)))
    is_plain = len({x for x, _ in pairs}) == len({y for _, y in pairs}) == len(pairs) < len(graph.inputs)
    return pairs if is_plain else []


def _are_named_alike(first: str, second: str) -> bool:
    """As `state` and `stateN`, `h0` and `hn`, or `cache_in_2` and `cache_out_2`."""

    def stem(name: str) -> str:
        words = re.split(r"[\W_]+", re.sub(r"^(h|c|state)[0n]$", r"\1", plain_name(name)))
        return "".join(word for word in words if word not in _DIRECTIONS)

    return stem(first) == stem(second) and bool(_STATE_NAME.fullmatch(stem(first)))


def _reached(graph: Graph, start: Sequence[Tensor], kinds: Sequence[str]) -> set[Tensor]:
    """`start`, and what follows from it through operators of these kinds alone."""
    found = set(start)
    for op in graph.operators:
        if op.kind in kinds and found.intersection(op.operands):
            found.update(op.outputs)
    return found


def _carries(graph: Graph, x: Tensor, y: Tensor) -> bool:
    """Whether `y` is `x` shifted along as a buffer is, or `x` gated and added to, as in an LSTM or a GRU."""
    moved = _reached(graph, [x], MOVING)
    if y in moved:
        kept = _reached(
            graph, [z for op in graph.operators if op.kind in SLICES for z in op.outputs if z in moved], MOVING
        )
        return y in kept and any(op.kind in JOINS and op.output in moved for op in graph.upstream([y]))
    return any(y in _reached(graph, update.outputs, MOVING) for _, update in _gated_updates(graph, x))


def _gated_updates(graph: Graph, x: Tensor) -> Iterator[tuple[Operator, Operator]]:
    """Each gate that multiplies `x`, with the sum that follows. A recurrent cell has a TANH in that sum too."""
    kept = _reached(graph, [x], (*MOVING, "SUB"))
    gates = {y: op for op in graph.operators if op.kind == "LOGISTIC" for y in _reached(graph, op.outputs, MOVING)}
    news = _reached(graph, [op.output for op in graph.operators if op.kind == "TANH"], (*MOVING, "MUL"))
    for op in graph.operators:
        if op.kind == "MUL" and kept.intersection(op.operands):
            sums = [after for after in graph.consumers(op.output) if after.kind == "ADD" and news & {*after.operands}]
            yield from ((gates[each], update) for each in op.operands if each in gates for update in sums)


def _hidden_states(graph: Graph, cell: Tensor, new_cell: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """An LSTM's hidden state enters its gates, and leaves as a gate times the TANH of its cell."""
    for gate, update in _gated_updates(graph, cell):
        squashed = [op.output for op in graph.consumers(update.output) if op.kind == "TANH"]
        shown = _reached(graph, [op.output for x in squashed for op in graph.consumers(x) if op.kind == "MUL"], MOVING)
        earlier = [op.output for op in graph.operators if op.kind in _SQUASHING]
        read = {x for op in graph.upstream(gate.operands, stop=earlier) for x in op.operands}
        inputs = [x for x in graph.inputs if x in read and x is not cell and x.shape == cell.shape]
        outputs = [y for y in graph.outputs if y in shown and y is not new_cell and y.shape == new_cell.shape]
        yield from ((x, y) for x in inputs for y in outputs)
