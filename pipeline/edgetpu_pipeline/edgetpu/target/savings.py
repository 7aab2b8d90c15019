"""The changes to a model that would save most of a frame's time. Each is priced as the workload that it would leave."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgetpu_pipeline.edgetpu.target.cycles import cache_bytes, cycles, returned_bytes, written_words
from edgetpu_pipeline.edgetpu.target.hosts import HOSTS, Host
from edgetpu_pipeline.edgetpu.target.latency import frame_milliseconds, predicted_time
from edgetpu_pipeline.edgetpu.target.workload import CACHE_BYTES, CpuWork, Workload, cpu_work, fewest_segments, returned
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.records.mapping import Correction, Saving
from edgetpu_pipeline.support.wording import byte_size, counted

_MOST_SAVINGS = 3
_LEAST_SHARE = 0.05
_KEPT_CLASSES = 4
_BOX_FIELDS = (0, 4, 5, 64)  # What shares an output with the classes: nothing, a box, its objectness too, or its bins.
_SMALLEST_SIDE = 96
_SIDE_STEP = 32

_Change = tuple[str, str, Workload]


def savings(
    graph: Graph,
    mapped: Sequence[Operator],
    stranded: Sequence[Operator],
    work: Workload,
    host: Host,
    correction: Correction | None,
    classes: int,
) -> tuple[Saving, ...]:
    """The largest first. Each is counted alone, so they do not add up."""
    changes = (
        *_mapping_all(graph, mapped, stranded, work),
        *_caching_all(mapped, work),
        *_fewer_classes(graph, mapped, work, classes),
        *_smaller_input(graph, work),
        *_without_silu(graph, mapped, work),
        *_without_softmax(graph, mapped, work),
    )
    now = frame_milliseconds(work, host, correction)
    found = [(now - frame_milliseconds(changed, host, correction), code, text) for code, text, changed in changes]
    if host is HOSTS["usb2"]:
        found.append((now - frame_milliseconds(work, HOSTS["usb3"]), "usb_3", "Use a USB 3 port and cable."))
    best = sorted((each for each in found if each[0] >= _LEAST_SHARE * now), reverse=True)[:_MOST_SAVINGS]
    return tuple(Saving(code=code, change=text, time=predicted_time(saved)) for saved, code, text in best)


def how_to_fit_the_cache(mapped: Sequence[Operator]) -> str:
    """Empty where the weights are predicted to fit."""
    excess, segments = sum(map(cache_bytes, mapped)) - CACHE_BYTES, fewest_segments(mapped)
    if excess <= 0:
        return ""
    if segments is None:
        return f"Remove at least {byte_size(excess)} of weights. Segments cannot help: one layer outgrows the cache."
    return f"Remove at least {byte_size(excess)} of weights, or use {segments} Edge TPUs with --segments {segments}."


def _mapping_all(
    graph: Graph, mapped: Sequence[Operator], stranded: Sequence[Operator], work: Workload
) -> Iterator[_Change]:
    if stranded:
        both = {*mapped, *stranded}
        changed = replace(
            work,
            cycles=sum(map(cycles, both)),
            written_words=sum(map(written_words, both)),
            output_bytes=sum(returned_bytes(tensor.shape) for tensor in returned(graph, both)),
            cpu=cpu_work(set(graph.operators) - both),
        )
        yield "map_all", f"Replace what leaves {counted(len(stranded), 'operator')} on the CPU.", changed


def _caching_all(mapped: Sequence[Operator], work: Workload) -> Iterator[_Change]:
    change = how_to_fit_the_cache(mapped) or "Leave the weights more of the cache, with smaller feature maps."
    yield "fit_cache", change, replace(work, streamed_bytes=0)


def _fewer_classes(graph: Graph, mapped: Sequence[Operator], work: Workload, classes: int) -> Iterator[_Change]:
    if classes <= _KEPT_CLASSES:
        return
    shapes = [tensor.shape for tensor in returned(graph, mapped) if tensor.rank > 2]
    saved = sum(
        returned_bytes(shape) - returned_bytes((*shape[:-1], shape[-1] - classes + _KEPT_CLASSES))
        for shape in shapes
        if shape[-1] - classes in _BOX_FIELDS
    )
    if saved:
        left = 1 - saved / work.output_bytes
        changed = replace(work, output_bytes=work.output_bytes - saved, tail=_scaled(work.tail, left))
        yield (
            "fewer_classes",
            f"Keep only the classes that you need, with --classes. This is for {_KEPT_CLASSES} of {classes}.",
            changed,
        )


def _smaller_input(graph: Graph, work: Workload) -> Iterator[_Change]:
    if len(graph.inputs) != 1 or graph.inputs[0].rank != 4:
        return
    height, width = graph.inputs[0].shape[1:3]
    new_height, new_width = (round(0.75 * side / _SIDE_STEP) * _SIDE_STEP for side in (height, width))
    if min(new_height, new_width) < _SMALLEST_SIDE:
        return
    left = new_height * new_width / (height * width)
    changed = replace(
        work,
        cycles=round(work.cycles * left),
        written_words=round(work.written_words * left),
        input_bytes=round(work.input_bytes * left),
        output_bytes=round(work.output_bytes * left),
        cpu=_scaled(work.cpu, left),
        tail=_scaled(work.tail, left),
        decoding=_scaled(work.decoding, left),
    )
    change = f"Use --size {new_height}x{new_width} in place of {height}x{width}, and check the accuracy."
    yield "smaller_input", change, changed


def _without_silu(graph: Graph, mapped: Sequence[Operator], work: Workload) -> Iterator[_Change]:
    gates = ((op, graph.sole_consumer(op.output)) for op in mapped if op.kind == "LOGISTIC")
    pairs = [(op, after) for op, after in gates if after and after.kind == "MUL" and op.input(0) in after.inputs]
    saved = sum(cycles(op) for pair in pairs for op in pair)
    change = "Train with ReLU6 in place of SiLU, which usually costs some accuracy."
    yield "relu6", change, replace(work, cycles=work.cycles - saved)


def _without_softmax(graph: Graph, mapped: Sequence[Operator], work: Workload) -> Iterator[_Change]:
    softmaxes = [op for op in mapped if op.kind == "SOFTMAX"]
    change = "Keep SOFTMAX off the Edge TPU. A build with a tail moves a large one at the model's end to the host."
    if any(reader.kind == "BATCH_MATMUL" for op in softmaxes for reader in graph.consumers(op.output)):
        change = "Train with convolutions in place of attention, whose SOFTMAX is slow on the Edge TPU."
    yield "softmax", change, replace(work, cycles=work.cycles - sum(map(cycles, softmaxes)))


def _scaled(work: CpuWork, factor: float) -> CpuWork:
    return CpuWork(round(work.macs * factor), work.elements * factor)
