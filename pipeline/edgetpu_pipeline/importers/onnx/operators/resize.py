"""Resize and Upsample. Each axis is sampled at the places that ONNX prescribes.

TFLite's own resize is used if one of its settings samples the same places. Otherwise rows and columns are picked, or
mixed by a matrix.
"""

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node
from edgetpu_pipeline.importers.onnx.operators.matrices import product_of
from edgetpu_pipeline.importers.onnx.operators.sampling import (
    Sampling,
    mixing_matrix,
    nearest_indices,
    source_places,
    tflite_nearest_indices,
)
from edgetpu_pipeline.importers.onnx.operators.windows import from_nhwc, to_nhwc
from edgetpu_pipeline.support import limits

# ONNX's names for TFLite's options.
_SETTINGS = {"asymmetric": {}, "half_pixel": {"half_pixel_centers": True}, "align_corners": {"align_corners": True}}


@handles("Resize", "Upsample")
def resize(node: Node, new: Emitter) -> Tensor:
    x = node.input(0)
    samplings = _samplings(node)
    limits.check_shape([each.length for each in samplings], f"The result of {new.origin}")
    changed = {axis: each for axis, each in enumerate(samplings) if not each.changes_nothing}
    if not changed:
        return x
    if (y := _as_tflite_resize(x, changed, new)) is not None:
        return y
    for axis, sampling in changed.items():
        if sampling.mode == "nearest":
            x = new.picked(x, axis, nearest_indices(sampling))
        else:
            limits.check_shape((sampling.length, sampling.size), f"The matrix for {new.origin}")
            mixed = product_of(new.with_axis_moved(x, axis, -1), new.constant(mixing_matrix(sampling).T), new)
            x = new.with_axis_moved(mixed, -1, axis)
    return x


def _samplings(node: Node) -> list[Sampling]:
    x, mode = node.input(0), node.get("mode", "nearest").replace("bilinear", "linear")
    is_old = node.opset < 11
    samplings = []
    for size, (length, scale) in zip(x.shape, _lengths_and_scales(node), strict=True):
        if length < 1:
            raise ValueError("its scales or sizes leave no result")
        coordinates = "asymmetric" if is_old else node.get("coordinate_transformation_mode", "half_pixel")
        rounding = ("floor" if scale >= 1 else "ceil") if is_old else node.get("nearest_mode", "round_prefer_floor")
        filtering = (node.get("antialias", 0), node.get("exclude_outside", 0), node.get("cubic_coeff_a", -0.75))
        samplings.append(Sampling(size, length, scale, mode, coordinates, rounding, *filtering))
    return samplings


def _lengths_and_scales(node: Node) -> list[tuple[int, float]]:
    x = node.input(0)
    axes = node.get("axes") or range(x.rank)
    sizes, scales = [x.shape[axis] for axis in axes], node.listed("scales", 1 if node.opset < 11 else 2)
    if "height_scale" in node.attributes:
        scales = [1.0, 1.0, node.get("height_scale"), node.required("width_scale")]
    if scales:
        lengths = [int(np.float32(size) * np.float32(scale)) for size, scale in zip(sizes, scales, strict=True)]
    else:
        lengths = node.listed("sizes", 3)
        scales = [length / size for length, size in zip(lengths, sizes, strict=True)]
        if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(sizes)
            lengths = [int(size * scales[0] + 0.5) for size in sizes]
    found = [(size, 1.0) for size in x.shape]
    for axis, length, scale in zip(axes, lengths, scales, strict=True):
        found[axis] = length, scale
    return found


def _as_tflite_resize(x: Tensor, changed: dict[int, Sampling], new: Emitter) -> Tensor | None:
    """Models from TensorFlow resize an NHWC map, and all others an NCHW map or sequence."""
    is_nhwc = x.rank == 4 and 1 in changed
    if x.rank not in (3, 4) or not changed.keys() <= ({1, 2} if is_nhwc else {2, 3}):
        return None
    fitting = [name for name in _SETTINGS if all(_is_alike(sampling, name) for sampling in changed.values())]
    if not fitting:
        return None
    options = _SETTINGS[fitting[0]]
    lengths = [changed[axis].length if axis in changed else size for axis, size in enumerate(x.shape)]
    kind = "RESIZE_NEAREST_NEIGHBOR" if next(iter(changed.values())).mode == "nearest" else "RESIZE_BILINEAR"
    if is_nhwc:
        return new.resize(kind, x, (lengths[1], lengths[2]), None, **options)
    size = (lengths[2] if x.rank == 4 else 1, lengths[-1])
    return from_nhwc(new.resize(kind, to_nhwc(x, new), size, None, **options), x.rank, new)


def _is_alike(sampling: Sampling, coordinates: str) -> bool:
    if sampling.mode == "nearest":
        return np.array_equal(
            nearest_indices(sampling), tflite_nearest_indices(sampling.size, sampling.length, coordinates)
        )
    if sampling.mode != "linear" or (sampling.antialias and sampling.scale < 1):
        return False
    tflite = sampling._replace(scale=sampling.length / sampling.size, coordinates=coordinates)
    wanted, offered = (source_places(each).clip(0, each.size - 1) for each in (sampling, tflite))
    return np.allclose(wanted, offered, rtol=1e-6, atol=1e-5)
