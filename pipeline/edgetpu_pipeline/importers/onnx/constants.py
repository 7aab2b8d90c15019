"""Values that are known before the model runs: weights, shapes, and all that follows from them.

A constant of a quantized model holds real values, and has the qparams that they were stored with as its `quantization`.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from edgetpu_pipeline.graph import Quantization, Tensor
from edgetpu_pipeline.importers.onnx.node import UnsupportedError

# These only move the elements of their first input, so its qparams stay right.
_MOVING = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather", "Expand", "Tile")


def dtype_of(code: int) -> str:
    """The type that a tensor of an ONNX type has in the graph. All floats are float32 there."""
    name = onnx.helper.tensor_dtype_to_np_dtype(code).name
    return "float32" if name in ("float16", "bfloat16", "float64") else name


def constant(name: str, values: np.ndarray) -> Tensor:
    values = np.asarray(values)
    if values.dtype.name in ("float16", "bfloat16", "float64"):
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    return Tensor.constant(name, values)


def moved(tensor: Tensor, move: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """A constant whose elements `move` puts in other places. Each keeps its scale, if one axis can still say so."""
    data = np.array(move(tensor.values), order="C")
    qparams = tensor.quantization
    if qparams and qparams.per_channel:
        numbers = np.arange(len(qparams.scales)).reshape(
            [-1 if axis == qparams.axis else 1 for axis in range(tensor.rank)]
        )
        qparams = _regrouped(qparams, move(np.broadcast_to(numbers, tensor.shape)))
    return Tensor.constant(tensor.name, data, qparams)


def folded(proto: onnx.NodeProto, opsets: Mapping[str, int], known: Mapping[str, Tensor]) -> list[Tensor]:
    """The results of a node whose inputs are the constants `known`."""
    feeds = {name: tensor.values for name, tensor in known.items()}
    first = known.get(proto.input[0]) if proto.input else None
    if first is None or not first.quantization or proto.op_type not in _MOVING:
        return [
            constant(name, data) for name, data in zip(proto.output, _evaluated(proto, opsets, feeds), strict=False)
        ]

    def result(position: int) -> Tensor:
        return moved(first, lambda data: _evaluated(proto, opsets, {**feeds, proto.input[0]: data})[position])

    return [result(position) for position in range(len(proto.output))]


def _evaluated(proto: onnx.NodeProto, opsets: Mapping[str, int], feeds: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (feeds, proto.output))
    graph = onnx.helper.make_graph([proto], "node", inputs, outputs)
    try:
        with warnings.catch_warnings(action="ignore"):  # Models do divide by zero, and overflow, on purpose.
            results: Any = ReferenceEvaluator(graph, opsets=dict(opsets)).run(None, feeds)
    except NotImplementedError as error:
        raise UnsupportedError("") from error
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        raise UnsupportedError("gives something other than a tensor")
    return list(results)


def _regrouped(qparams: Quantization, channels: np.ndarray) -> Quantization | None:
    """The qparams of a tensor whose elements come from `channels`."""
    for axis in range(channels.ndim):
        rows = np.moveaxis(channels, axis, 0).reshape(channels.shape[axis], -1)
        if rows.size and (rows == rows[:, :1]).all():
            scales, zero_points = (
                tuple(np.take(values, rows[:, 0])) for values in (qparams.scales, qparams.zero_points)
            )
            return Quantization(scales, zero_points, axis)
    return None
