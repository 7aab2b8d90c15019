"""Estimates the time of a frame and of each layer, and whether the weights fit the on-chip cache.

`frame_time` is the plain answer, and `estimate_cost` the whole record. A float graph counts as the int8 graph that it
will become.
"""

from collections.abc import Iterable, Iterator, Sequence

from edgetpu_pipeline.edgetpu.target.cycles import cache_bytes, cycles, is_parameter, macs, written_words
from edgetpu_pipeline.edgetpu.target.hosts import HOSTS, Host
from edgetpu_pipeline.edgetpu.target.latency import correction_from, estimate_latency, frame_milliseconds
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.savings import savings
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.edgetpu.target.workload import Workload, cpu_work, streamed_layers, workload
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.records.mapping import Correction, Cost, HostName, LatencyEstimate, LayerCost, Mapping, TailWork


def frame_time(
    body: Graph,
    *,
    front: Graph | None = None,
    tail: Graph | None = None,
    host: HostName = "usb3",
    correction: Correction | None = None,
) -> LatencyEstimate:
    """The predicted time of one frame of an uncompiled model. Its `typical.value` is in milliseconds."""
    return estimate_latency(_predicted_workload(body, front, tail), HOSTS[host], _for_host(correction, host))


def fit_correction(measured: Iterable[tuple[Graph, float]], host: HostName = "usb3") -> Correction:
    """From uncompiled models, each with the milliseconds that one inference of its compiled file took on `host`."""
    return correction_from([(_predicted_workload(graph), time) for graph, time in measured], host)


def estimate_cost(
    graph: Graph,
    mapping: Mapping,
    compilation: Compilation | None = None,
    *,
    front: Graph | None = None,
    tail: Graph | None = None,
    host: HostName = "usb3",
    correction: Correction | None = None,
    segments: int = 1,
    classes: int = 0,
) -> Cost:
    """Every host gets an estimate, with `host` first. What a compiler reported of the cache overrides ours."""
    mapped = mapped_operators(graph, mapping)
    missing = streamed_layers(mapped, segments)
    streamed = _bytes(sum(map(cache_bytes, missing)))
    cached = _bytes(sum(map(cache_bytes, mapped)) - streamed.value)
    if compilation and compilation.cached_bytes and compilation.streamed_bytes:
        cached, streamed = compilation.cached_bytes, compilation.streamed_bytes
    work = workload(graph, mapped, int(streamed.value), front, tail)
    hosts = sorted(HOSTS, key=lambda name: name != host) if mapped else []
    stranded = [graph.operators[at] for at in mapping.cpu_op_indices if not mapping.operators[at].expected_on_cpu]
    own = _for_host(correction, host)
    return Cost(
        macs=Figure(value=sum(map(macs, graph.operators)), unit="MACs", provenance="predicted"),
        parameter_bytes=_bytes(parameter_bytes(mapped)),
        cached_bytes=cached,
        streamed_bytes=streamed,
        output_bytes=_bytes(work.output_bytes),
        latency=tuple(estimate_latency(work, HOSTS[name], _for_host(correction, name)) for name in hosts),
        layers=tuple(_layers(graph, mapping, set(missing if streamed.value else ()), HOSTS[host], own)),
        savings=savings(graph, mapped, stranded, work, HOSTS[host], own, classes) if mapped else (),
        tail=_tail_work(graph, mapping, tail),
    )


def _tail_work(graph: Graph, mapping: Mapping, tail: Graph | None) -> TailWork | None:
    split = tail.operators if tail else ()
    inline = [op for op, place in zip(graph.operators, mapping.operators, strict=True) if place.expected_on_cpu]
    if not (split or inline):
        return None
    own, whole = cpu_work((*inline, *split)), cpu_work((*graph.operators, *split))
    share = 100 * (own.macs + own.elements) / max(whole.macs + whole.elements, 1)
    return TailWork(operators=len(inline) + len(split), share=Figure(value=share, unit="%", provenance="predicted"))


def mapped_operators(graph: Graph, mapping: Mapping) -> list[Operator]:
    return [op for op, place in zip(graph.operators, mapping.operators, strict=True) if place.runs_on == "edgetpu"]


def parameter_bytes(operators: Sequence[Operator]) -> int:
    """Without the padding that they get in the cache."""
    sizes: dict[Tensor, int] = {}
    for op in operators:
        for tensor in op.operands:
            if is_parameter(tensor) or (tensor.is_constant and tensor is op.bias):
                sizes[tensor] = tensor.size * (4 if tensor is op.bias else 1)
    return sum(sizes.values())


def _predicted_workload(body: Graph, front: Graph | None = None, tail: Graph | None = None) -> Workload:
    is_float = not any(tensor.is_quantized for op in body.operators for tensor in op.outputs)
    mapped = mapped_operators(body, predict(body, Target(), as_quantized=is_float))
    return workload(body, mapped, sum(map(cache_bytes, streamed_layers(mapped))), front, tail)


def _for_host(correction: Correction | None, host: HostName) -> Correction | None:
    return correction if correction and correction.host == host else None


def _layers(
    graph: Graph, mapping: Mapping, streamed: set[Operator], host: Host, correction: Correction | None
) -> Iterator[LayerCost]:
    for op, place in zip(graph.operators, mapping.operators, strict=True):
        size = cache_bytes(op) if place.runs_on == "edgetpu" else 0
        work = Workload(calls=0, cpu=cpu_work([op]))
        if place.runs_on == "edgetpu":
            work = Workload(0, cycles(op), written_words(op), streamed_bytes=size if op in streamed else 0)
        yield LayerCost(
            index=place.index,
            cycles=work.cycles,
            cache_bytes=size,
            streamed=op in streamed,
            milliseconds=round(frame_milliseconds(work, host, correction), 4),
        )


def _bytes(count: float) -> Figure:
    return Figure(value=count, unit="bytes", provenance="predicted")
