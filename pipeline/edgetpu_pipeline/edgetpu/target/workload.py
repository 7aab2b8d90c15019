"""Counts what one frame asks of the Edge TPU, the link and the host."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from edgetpu_pipeline.edgetpu.target.cycles import cache_bytes, cycles, macs, returned_bytes, written_words
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS

# The room that the program leaves for weights: 6.1 to 8.05 MiB in real logs.
CACHE_BYTES = round(7.61 * 1024**2)
# The host's rate is fitted to integer kernels, resizes above all. Other float kernels are vectorized, and quicker.
_FLOAT_SHARE = 1 / 8


@dataclass(frozen=True)
class CpuWork:
    macs: int = 0
    elements: float = 0  # Handled by operators that have no multiply-accumulates.


@dataclass(frozen=True)
class Workload:
    """`cpu` is what the model's own file leaves to the host. The front, tail and decoding are outside that file."""

    calls: int = 1
    cycles: int = 0
    written_words: int = 0
    input_bytes: int = 0
    output_bytes: int = 0
    streamed_bytes: int = 0
    cpu: CpuWork = CpuWork()
    front: CpuWork = CpuWork()
    tail: CpuWork = CpuWork()
    decoding: CpuWork = CpuWork()


def workload(
    graph: Graph, mapped: Sequence[Operator], streamed_bytes: int, front: Graph | None = None, tail: Graph | None = None
) -> Workload:
    made = {tensor for op in mapped for tensor in op.outputs}
    received = {tensor for op in mapped for tensor in op.computed_inputs if not tensor.is_variable} - made
    return Workload(
        calls=min(len(mapped), 1),
        cycles=sum(map(cycles, mapped)),
        written_words=sum(map(written_words, mapped)),
        input_bytes=sum(tensor.size for tensor in received if not _is_unpacked(tensor, graph)),
        output_bytes=sum(returned_bytes(tensor.shape) for tensor in returned(graph, mapped)),
        streamed_bytes=streamed_bytes,
        cpu=cpu_work(set(graph.operators).difference(mapped)),
        front=cpu_work(front.operators if front else ()),
        tail=cpu_work(tail.operators if tail else ()),
        # A threshold or an arg-max reads each value once.
        decoding=CpuWork(elements=_FLOAT_SHARE * sum(tensor.size for tensor in (tail or graph).outputs)),
    )


def returned(graph: Graph, mapped: Collection[Operator]) -> set[Tensor]:
    """The tensors that the Edge TPU sends back."""
    on_cpu = set(graph.operators).difference(mapped)
    made = {tensor for op in mapped for tensor in op.outputs}
    return made.intersection((*graph.outputs, *(tensor for op in on_cpu for tensor in op.operands)))


def cpu_work(operators: Collection[Operator]) -> CpuWork:
    return CpuWork(sum(map(macs, operators)), sum(_elements_handled(op) for op in operators if not macs(op)))


def streamed_layers(mapped: Iterable[Operator], segments: int = 1) -> list[Operator]:
    """A layer is cached whole or not at all. Each segment has a cache of its own, and they fill in order."""
    room, streamed = CACHE_BYTES, []
    for op in mapped:
        size = cache_bytes(op)
        if room < size <= CACHE_BYTES and segments > 1:
            room, segments = CACHE_BYTES, segments - 1
        if size <= room:
            room -= size
        else:
            streamed.append(op)
    return streamed


def fewest_segments(mapped: Sequence[Operator]) -> int | None:
    """The number of Edge TPUs that can cache every layer. None if one layer alone is too large."""
    if any(cache_bytes(op) > CACHE_BYTES for op in mapped):
        return None
    return next(count for count in range(1, len(mapped) + 2) if not streamed_layers(mapped, count))


def _is_unpacked(tensor: Tensor, graph: Graph) -> bool:
    op = graph.producer(tensor)
    return op is not None and not op.computed_inputs


def _elements_handled(op: Operator) -> float:
    if op.custom_code == DETECTION_POSTPROCESS:  # It writes next to nothing, but reads the score of every box.
        return sum(tensor.size for tensor in op.computed_inputs)
    written = sum(tensor.size for tensor in op.outputs)
    if op.kind.startswith("RESIZE") or not any(tensor.is_float for tensor in (*op.computed_inputs, *op.outputs)):
        return written
    return _FLOAT_SHARE * max([written, *(tensor.size for tensor in op.computed_inputs)])
