"""Estimates a model's work, whether its weights fit the on-chip cache, and its latency."""

import math

from edgetpu_pipeline.edgetpu.target.latency import Workload, estimate_latency
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.records.mapping import Cost, Mapping

# The room that the program leaves for weights: 6.1 to 8.05 MiB in real logs. The latency model was fitted with this.
CACHE_BYTES = round(7.61 * 1024**2)


def macs(op: Operator) -> int:
    """Multiply-accumulates. Operators without weights or a matrix product count for none."""
    match op.kind:
        case "CONV_2D" | "FULLY_CONNECTED":
            return op.output.size * math.prod(op.input(1).shape[1:])
        case "DEPTHWISE_CONV_2D":
            return op.output.size * math.prod(op.input(1).shape[1:3])
        case "TRANSPOSE_CONV":
            return op.data_input.size * math.prod(op.input(1).shape[:3])
        case "BATCH_MATMUL":
            return op.output.size * op.input(0).shape[-2 if op.options.get("adj_x") else -1]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return math.prod(op.input(0).shape[:-1]) * sum(weights.size for weights in op.inputs[1:9] if weights)
    return 0


def estimate_cost(graph: Graph, mapping: Mapping, compilation: Compilation | None = None) -> Cost:
    """A float graph counts as the int8 graph that it will become. What a compiler reported overrides the estimate."""
    mapped = [op for op, place in zip(graph.operators, mapping.operators, strict=True) if place.runs_on == "edgetpu"]
    weights = parameter_bytes(mapped)
    cached, streamed = _bytes(min(weights, CACHE_BYTES)), _bytes(max(weights - CACHE_BYTES, 0))
    if compilation and compilation.cached_bytes and compilation.streamed_bytes:
        cached, streamed = compilation.cached_bytes, compilation.streamed_bytes
    return Cost(
        macs=Figure(value=sum(map(macs, graph.operators)), unit="MACs", provenance="predicted"),
        parameter_bytes=_bytes(weights),
        cached_bytes=cached,
        streamed_bytes=streamed,
        latency=estimate_latency(workload(graph, mapped, int(streamed.value))) if mapped else (),
    )


def workload(graph: Graph, mapped: list[Operator], streamed_bytes: int) -> Workload:
    on_cpu = set(graph.operators).difference(mapped)
    made = {tensor for op in mapped for tensor in op.outputs}
    received = {tensor for op in mapped for tensor in op.computed_inputs if not tensor.is_variable} - made
    returned = made.intersection((*graph.outputs, *(tensor for op in on_cpu for tensor in op.operands)))
    return Workload(
        edgetpu_macs=sum(map(macs, mapped)),
        transferred_bytes=sum(tensor.size for tensor in received | returned),
        streamed_bytes=streamed_bytes,
        cpu_macs=sum(map(macs, on_cpu)),
        cpu_elements=sum(_elements_handled(op) for op in on_cpu if not macs(op)),
    )


def _elements_handled(op: Operator) -> int:
    """SSD's post-processing writes next to nothing, but reads the score of every box."""
    handled = op.computed_inputs if op.custom_code == "TFLite_Detection_PostProcess" else op.outputs
    return sum(tensor.size for tensor in handled)


def parameter_bytes(operators: list[Operator]) -> int:
    sizes: dict[Tensor, int] = {}
    for op in operators:
        for tensor in op.operands:
            if tensor.is_constant and (tensor.is_float or tensor.quantization or tensor is op.bias):
                sizes[tensor] = tensor.size * (4 if tensor is op.bias else 1)
    return sum(sizes.values())


def _bytes(count: int) -> Figure:
    return Figure(value=count, unit="bytes", provenance="predicted")
