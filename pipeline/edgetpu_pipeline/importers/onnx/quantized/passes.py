"""Settles the qparams of a quantized model's activations and constants, once the whole graph is known."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import TYPE_CHANGES, WEIGHTED
from edgetpu_pipeline.graph.qparams import MAY_HIDE_A_RELU, hidden_relu, is_8_bit, retyped
from edgetpu_pipeline.importers.onnx.quantized.scaling import limits_of

_MOVING = ("TRANSPOSE", "RESHAPE", "STRIDED_SLICE")


def with_input_qparams(graph: Graph) -> Graph:
    """An integer input has the qparams that it is dequantized with, even if it is reshaped or sliced first."""
    updated: dict[Tensor, Tensor] = {}
    for op in reversed(graph.operators):
        result = updated.get(op.output, op.output)
        for x in op.operands if result.is_quantized else ():
            if x.dtype == result.dtype and not x.quantization:
                known = updated.setdefault(x, x.but(quantization=result.quantization))
                if known.quantization != result.quantization:
                    raise InputError(
                        f"The integers {x.name!r} are dequantized with two different scales.",
                        "Export the model with a float input, or with one scale for it.",
                    )
    return graph.substitute(updated)


def with_hidden_relus(graph: Graph) -> Graph:
    """onnxruntime drops a ReLU that the next quantized range makes redundant. Requantizing needs it back."""
    replacements: dict[Operator, list[Operator]] = {}
    for op in graph.operators:
        qparams = op.output.quantization
        if op.kind != "QUANTIZE" or not qparams or qparams.per_channel or not _may_hide_a_relu(op.input(0), graph):
            continue
        low, high = ((limit - qparams.zero_point) * qparams.scale for limit in limits_of(op.output.dtype))
        if relu := hidden_relu(low, high):
            new = Builder(op.origin)
            clamped = new.unary(relu, op.input(0))
            replacements[op] = [*new.operators, op.with_input(0, clamped)]
    return graph.splice(replacements).with_unique_names()


def _may_hide_a_relu(x: Tensor, graph: Graph) -> bool:
    while (op := graph.producer(x)) and op.kind in _MOVING:
        x = op.input(0)
    return op is not None and op.kind in (*MAY_HIDE_A_RELU, "TRANSPOSE_CONV")


def in_one_type(graph: Graph) -> Graph:
    """Use the 8-bit type that most layers need: uint8 for asymmetric weights, int8 for per-channel ones."""
    weights = [qparams for op in graph.operators if op.kind in WEIGHTED and (qparams := op.input(1).quantization)]
    needs = Counter(
        "int8" if qparams.per_channel else "uint8" if qparams.zero_point else "either" for qparams in weights
    )
    dtype = "uint8" if needs["uint8"] > needs["int8"] else "int8"
    return graph.substitute({x: retyped(x, dtype) for x in graph.tensors if is_8_bit(x)})


def with_usable_qparams(graph: Graph) -> Graph:
    """Only a layer can have many scales, one for each channel of its result, and only its bias can be int32."""
    return graph.but(operators=tuple(map(_with_usable_qparams, graph.operators)))


def with_plain_constants(graph: Graph) -> Graph:
    """Each constant of a float operator is float, and has no qparams."""
    return graph.substitute({x: _plain(x) for x in graph.tensors if _is_for_floats(x)})


def _with_usable_qparams(op: Operator) -> Operator:
    unusable = (x for x in op.operands if _is_for_floats(x) and x is not op.bias and not _has_usable_qparams(x, op))
    return op.substitute({x: _plain(x) for x in unusable})


def _has_usable_qparams(constant: Tensor, op: Operator) -> bool:
    qparams = constant.quantization
    assert qparams
    if op.kind in WEIGHTED and constant is op.input(1) and qparams.per_channel:
        return qparams.axis == op.channel_axis
    return constant.is_float and not qparams.per_channel


def _is_for_floats(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.quantization is not None and tensor.dtype in ("float32", "int32")


def _plain(constant: Tensor) -> Tensor:
    return Tensor.constant(constant.name, constant.values)


def has_unsupported_qparams(tensor: Tensor) -> bool:
    """Whether an activation has other than 8 bits, or a scale for each channel. The Edge TPU supports neither."""
    qparams = tensor.quantization
    return bool(qparams and not tensor.is_constant and (qparams.per_channel or tensor.dtype not in ("int8", "uint8")))


def with_unsupported_rounding_in_float(graph: Graph) -> Graph:
    """The same values, from operators that the interpreter has."""
    return _with_quantize_replaced(graph, _rounded)


def without_unsupported_rounding(graph: Graph) -> Graph:
    """The quantizer then calibrates 8-bit qparams in their place."""
    return _with_quantize_replaced(graph, _clamped)


def _with_quantize_replaced(graph: Graph, in_float: Callable[[Tensor, Tensor, Builder], Tensor]) -> Graph:
    floats = {x: x.but(dtype="float32", quantization=None) for x in graph.tensors if has_unsupported_qparams(x)}
    if end := next((x for x in (*graph.inputs, *graph.outputs) if x in floats), None):
        raise InputError(
            f"{end.name!r} holds integers with other than 8 bits, or with a scale for each channel.",
            "Export the model with float inputs and outputs, or with one 8-bit scale for each.",
        )
    replacements: dict[Operator, list[Operator]] = {}
    for op in graph.operators:
        if op.kind in TYPE_CHANGES and (op.input(0) in floats or op.output in floats):
            new = Builder(op.origin)
            values = in_float(op.input(0), op.output, new) if op.kind == "QUANTIZE" else op.input(0)
            new.reshape(values, op.output.shape, op.output)
            replacements[op] = new.operators
    return graph.splice(replacements).substitute(floats).with_unique_names() if floats else graph


def _rounded(x: Tensor, stored: Tensor, new: Builder) -> Tensor:
    scales, low, high = _scales_and_bounds(stored)
    rounded = new.binary("MUL", new.unary("ROUND", new.binary("DIV", x, scales)), scales)
    return new.binary("MINIMUM", new.binary("MAXIMUM", rounded, low), high)


def _clamped(x: Tensor, stored: Tensor, new: Builder) -> Tensor:
    """A model learns to rely on clipping to a few bits. With more bits, the bounds are only what calibration saw."""
    lowest, highest = limits_of(stored.dtype)
    if highest - lowest >= 255:
        return x
    _, low, high = _scales_and_bounds(stored)
    return new.binary("MINIMUM", new.binary("MAXIMUM", x, low), high)


def _scales_and_bounds(stored: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    qparams = stored.quantization
    assert qparams
    shape = [-1 if axis == qparams.axis else 1 for axis in range(stored.rank)] if qparams.per_channel else []
    scales, zero_points = np.reshape(qparams.scales, shape), np.reshape(qparams.zero_points, shape)
    lowest, highest = limits_of(stored.dtype)
    return scales, (lowest - zero_points) * scales, (highest - zero_points) * scales
