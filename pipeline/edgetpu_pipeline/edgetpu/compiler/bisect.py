"""Finds the operator or the tensors behind a failure, which the compiler does not name, by bisecting the model."""

import re
from collections.abc import Callable

from edgetpu_pipeline.graph import Envelope, Graph
from edgetpu_pipeline.records.compiler_log import CompilerLog
from edgetpu_pipeline.support.wording import byte_size, shape_text

UNEXPLAINED = ("crash", "internal_error", "no_reason_given")
TOO_LARGE = ("large_activation_tensors", "timeout")

_NODE = re.compile(r"Node number (\d{1,9}) \((\w+)\)")
_TENSORS_NAMED = 3
_SHRINKAGES = (7 / 8, 3 / 4, 1 / 2)

_FREE_SPACE = "Check the free space in the temporary folder, and build again."
_CHANGE_THE_LAYER = (
    "Change the failing layer or the input size: the compiler can fail at one size and pass at the next."
)
_REMEDIES = {
    **dict.fromkeys(UNEXPLAINED, _CHANGE_THE_LAYER),
    "large_activation_tensors": "End the model before those tensors, or make them smaller.",
    "timeout": "Raise compiler.timeout_seconds and compiler.budget_seconds, or make the model smaller.",
    "no_output": _FREE_SPACE,
    "damaged_output": _FREE_SPACE,
    "nothing_mapped": "Fix the first refused operator, or raise --min-runtime-version.",
}
_DOES_NOT_LOAD = "Use compiler 16, and run `inspect` on any co-compiled model. Failing that, replace the layer."


def remedy_for(failure: str, graph: Graph) -> str:
    """What is left for the user to do, once the build has tried all that it can."""
    sizes = _smaller_inputs(graph) if failure in TOO_LARGE else ""
    return f"{_REMEDIES.get(failure, _DOES_NOT_LOAD)} {sizes}".strip()


def prefix(graph: Graph, count: int) -> Graph:
    """The first `count` operators, giving all that the rest of the graph would read."""
    kept, rest = graph.operators[:count], graph.operators[count:]
    read_later = {*graph.outputs, *(tensor for op in rest for tensor in op.operands)}
    read_now = {tensor for op in kept for tensor in op.operands}
    return Graph(
        inputs=tuple(tensor for tensor in graph.inputs if tensor in read_now),
        outputs=tuple(tensor for op in kept for tensor in op.outputs if tensor in read_later),
        operators=kept,
        envelope=Envelope(subgraphs=graph.envelope.subgraphs),
    )


def bisect_prefixes(graph: Graph, passes: Callable[[Graph], bool | None]) -> range:
    """The operator at which prefixes of a failing graph begin to fail, or a range of them if `passes` gives None."""
    good, bad = 0, len(graph.operators)
    while bad - good > 1:
        middle = (good + bad) // 2
        verdict = passes(prefix(graph, middle))
        if verdict is None:
            break
        good, bad = (middle, bad) if verdict else (good, middle)
    return range(good, bad)


def find_failing_operator(graph: Graph, compiles: Callable[[Graph], bool | None]) -> str:
    """`compiles` gives None when time has run out."""
    suspects = bisect_prefixes(graph, compiles)
    if len(suspects) > 1:
        return f"Time ran out in the search for the cause. It is among operators {suspects[0]} to {suspects[-1]}."
    if suspects.start == 0:
        return f"Even the first operator alone fails: {described(graph, 0)}."
    return f"The model compiles up to, and fails with, {described(graph, suspects.start)}."


def operator_in_log(graph: Graph, log: CompilerLog) -> str:
    """The layer behind "Node number 31 (CONV_2D) failed to prepare"."""
    for match in filter(None, map(_NODE.search, log.errors)):
        index = int(match[1])
        if index < len(graph.operators) and graph.operators[index].label == match[2]:
            return f"It is {described(graph, index)}."
    return ""


def largest_activations(graph: Graph) -> str:
    largest = sorted(graph.operators, key=lambda op: -op.output.size)[:_TENSORS_NAMED]
    listed = (f"{op.origin} ({shape_text(op.output.shape)}, {byte_size(op.output.size)})" for op in largest)
    return f"The largest tensors are those of {', '.join(listed)}."


def _smaller_inputs(graph: Graph) -> str:
    """Sizes that the usual strides divide, with how much of each feature map they leave."""
    image = max((tensor for tensor in graph.inputs if tensor.rank == 4), key=lambda t: t.size, default=None)
    if image is None:
        return ""
    height, width = image.shape[1:3]
    step = 32 if min(height, width) >= 128 else 8
    sizes = dict.fromkeys((int(height * f) // step * step, int(width * f) // step * step) for f in _SHRINKAGES)
    listed = [f"{h}x{w} ({h * w / (height * width):.0%} of the size)" for h, w in sizes if h and w]
    larger = f"A model that fails at one size can pass at a larger one too, such as {height + step}x{width + step}."
    return f"In place of {height}x{width}, try an input of {' or '.join(listed)}. {larger}" if listed else ""


def described(graph: Graph, index: int) -> str:
    op = graph.operators[index]
    return f"operator {index}, {op.label} in {op.origin}, which gives {shape_text(op.output.shape)}"
