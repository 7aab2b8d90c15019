"""Says what a file is, and what the Edge TPU makes of it. The content decides, never the name."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from edgetpu_pipeline.edgetpu.compiler.compiled import CompiledModel, read_compiled
from edgetpu_pipeline.edgetpu.compiler.log import decode_log, is_recognized, parse_log
from edgetpu_pipeline.edgetpu.target.cost import estimate_cost
from edgetpu_pipeline.edgetpu.target.cycles import macs
from edgetpu_pipeline.edgetpu.target.loadable import load_problems
from edgetpu_pipeline.edgetpu.target.partition import expected_on_cpu, predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Tensor, is_tflite, read_graph
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.compiler_log import CompilerLog
from edgetpu_pipeline.records.mapping import (
    CompiledInspection,
    CpuOperator,
    HostName,
    ModelInspection,
    Port,
    Prediction,
)
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import reading

Inspection = CompilerLog | ModelInspection | CompiledInspection

_WHAT_TO_GIVE = "Give a .tflite file or a compiler's log. `build-edgetpu --model` takes other kinds of model."


def inspect_file(path: Path, target: Target, host: HostName = "usb3") -> Inspection:
    if path.is_dir():
        raise InputError(f"{path} is a folder.", _WHAT_TO_GIVE)
    content = _read_within_limits(path)
    if not is_tflite(content):
        return _inspect_log(content, path)
    graph = read_graph(content, str(path))
    if not graph.operators:
        raise InputError(f"{path} is an empty model: it has no operators.", "Export it again, with its layers.")
    if compiled := read_compiled(graph):
        return _inspect_compiled(graph, compiled, len(content))
    try:
        return _inspect_model(graph, target, host, len(content))
    except (AssertionError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged: an operator in it lacks the tensors or the shapes that its kind needs.",
            "Export it again, with fixed input shapes.",
        ) from error


def _read_within_limits(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        (limits.MODEL_SIZE if is_tflite(file.peek()) else limits.LOG_SIZE).check_file(path)
        return file.read()


def _inspect_log(content: bytes, path: Path) -> CompilerLog:
    log = parse_log(decode_log(content))
    if not is_recognized(log):
        raise InputError(f"{path} is neither a .tflite model nor a log of edgetpu_compiler.", _WHAT_TO_GIVE)
    return log


def _inspect_model(graph: Graph, target: Target, host: HostName, size_bytes: int) -> ModelInspection:
    quantization = _quantization(graph)
    return ModelInspection(
        **dict(_prediction(graph, target, host, as_quantized=False)),
        size_bytes=size_bytes,
        quantization=quantization,
        inputs=_ports(graph.inputs),
        outputs=_ports(graph.outputs),
        float_tensors=tuple(tensor.name for tensor in graph.tensors if tensor.is_float and not tensor.is_constant),
        weights_only=quantization == "none"
        and any(tensor.is_quantized for tensor in graph.tensors if tensor.is_constant),
        board_problems=load_problems(graph, "board"),
        once_quantized=None if quantization == "full" else _prediction(graph, target, host, as_quantized=True),
    )


def _prediction(graph: Graph, target: Target, host: HostName, as_quantized: bool) -> Prediction:
    mapping = predict(graph, target, as_quantized, _tail_length(graph))
    return Prediction(**dict(mapping), cost=estimate_cost(graph, mapping, host=host))


def _tail_length(graph: Graph) -> int:
    """The operators of an inline tail of ours, which begins by dequantizing the body's outputs into NAME/real."""
    for index, op in enumerate(graph.operators):
        if index and op.kind == "DEQUANTIZE" and op.output.name.endswith("/real"):
            return len(graph.operators) - index
    return 0


def _quantization(graph: Graph) -> Literal["full", "partial", "none"]:
    """Of the layers with weights. A float input, or a float step in the post-processing, makes no float model."""
    body = graph.operators[: len(graph.operators) - _tail_length(graph)]
    layers = [op for op in body if macs(op)] or body
    in_float = [any(tensor.is_float for tensor in op.outputs) for op in layers]
    return "full" if not any(in_float) else "none" if all(in_float) else "partial"


def _inspect_compiled(graph: Graph, compiled: CompiledModel, size_bytes: int) -> CompiledInspection:
    expected = expected_on_cpu(graph, _tail_length(graph))
    on_cpu = {index: graph.operators[index] for index in compiled.cpu_op_indices}
    return CompiledInspection(
        size_bytes=size_bytes,
        inputs=_ports(graph.inputs),
        outputs=_ports(graph.outputs),
        min_runtime_version=compiled.min_runtime_version,
        subgraphs=len(compiled.packages),
        cached_bytes=_bytes(compiled.cached_bytes),
        streamed_bytes=_bytes(compiled.streamed_bytes),
        instruction_bytes=_bytes(sum(package.instruction_bytes for package in compiled.packages)),
        scratch_bytes=_bytes(sum(package.scratch_bytes for package in compiled.packages)),
        caching_tokens=tuple(dict.fromkeys(package.caching_token for package in compiled.packages)),
        cpu_operators=tuple(
            CpuOperator(index=index, kind=op.label, layer=op.origin, expected_on_cpu=op in expected)
            for index, op in on_cpu.items()
        ),
        cpu_op_indices=compiled.cpu_op_indices,
        board_problems=load_problems(graph, "board"),
    )


def _ports(tensors: Sequence[Tensor]) -> tuple[Port, ...]:
    return tuple(map(_port, tensors))


def _port(tensor: Tensor) -> Port:
    port = Port(name=tensor.name, dtype=tensor.dtype, shape=tensor.shape_signature or tensor.shape)
    qparams = tensor.quantization
    if qparams and tensor.is_quantized and not qparams.per_channel and math.isfinite(qparams.scale):
        return port.model_copy(update={"scale": qparams.scale, "zero_point": qparams.zero_point})
    return port


def _bytes(count: int) -> Figure:
    return Figure(value=count, unit="bytes", provenance="compiler")
