"""Pools. A max pool ignores its border, and an average counts it or not, as the node says."""

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError
from edgetpu_pipeline.importers.onnx.operators.windows import (
    Window,
    bordered,
    from_nhwc,
    pads_as_same,
    to_nhwc,
    windows_of,
)


@handles("MaxPool")
def max_pool(node: Node, new: Emitter) -> Tensor:
    rows, columns = _pool_windows(node)
    x = to_nhwc(node.input(0), new)
    if pads_as_same(rows, columns):
        y = _pool("MAX_POOL_2D", x, rows, columns, "SAME", new)
    else:
        lowest = -np.inf if x.is_float or x.is_quantized else np.iinfo(x.dtype).min
        y = _pool("MAX_POOL_2D", bordered(x, rows, columns, new, lowest), rows, columns, "VALID", new)
    return from_nhwc(y, node.input(0).rank, new)


@handles("AveragePool")
def average_pool(node: Node, new: Emitter) -> Tensor:
    rows, columns = _pool_windows(node)
    x, counts_border = to_nhwc(node.input(0), new), bool(node.get("count_include_pad"))
    counted = np.outer(_counted(rows, counts_border), _counted(columns, counts_border))
    if pads_as_same(rows, columns) and np.array_equal(counted, np.outer(_counted(rows), _counted(columns))):
        y = _pool("AVERAGE_POOL_2D", x, rows, columns, "SAME", new)
    else:
        y = _pool("AVERAGE_POOL_2D", bordered(x, rows, columns, new), rows, columns, "VALID", new)
        y = new.affine(y, (rows.kernel * columns.kernel / counted.clip(min=1))[None, :, :, None])
    return from_nhwc(y, node.input(0).rank, new)


@handles("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    return new.reduce("MEAN" if node.kind == "GlobalAveragePool" else "REDUCE_MAX", x, range(2, x.rank))


@handles("GlobalLpPool")
def global_norm_pool(node: Node, new: Emitter) -> Tensor:
    x, power = node.input(0), node.get("p", 2)
    total = new.reduce("SUM", new.binary("POW", new.unary("ABS", x), power), range(2, x.rank))
    return new.binary("POW", total, 1 / power)


def _pool_windows(node: Node) -> tuple[Window, Window]:
    windows = windows_of(node, tuple(node.required("kernel_shape")))
    if any(window.extent != window.kernel for window in windows):
        raise UnsupportedError("has dilations")
    return windows


def _pool(kind: str, x: Tensor, rows: Window, columns: Window, padding: str, new: Emitter) -> Tensor:
    return new.pool(kind, x, (rows.kernel, columns.kernel), (rows.stride, columns.stride), padding)


def _counted(window: Window, with_border: bool = False) -> np.ndarray:
    """How many positions each step's average divides by."""
    starts = np.arange(window.steps) * window.stride - window.before
    low, high = (-window.before, window.size + window.after) if with_border else (0, window.size)
    return np.minimum(starts + window.kernel, high) - np.maximum(starts, low)
