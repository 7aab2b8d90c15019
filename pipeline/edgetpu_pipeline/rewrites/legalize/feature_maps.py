"""An operator whose tensors have too many axes, a batch, or one long row works on them as feature maps.

    ADD(a of 1x8x8x4x2, b of 1x1x1x4x1)  ->   RESHAPE(ADD(RESHAPE(a, 1x64x4x2), RESHAPE(b, 1x1x4x1)))

Axes that the operator treats alike are merged. The reshapes between two such operators then cancel.
"""

import itertools
import math

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import MAPPING_ELEMENTWISE, ON_THE_LAST_AXIS, is_real
from edgetpu_pipeline.rewrites.axes import as_feature_map, is_feature_map, map_with_axis, permute, resized
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_KINDS = (*MAPPING_ELEMENTWISE, *ON_THE_LAST_AXIS, "PAD", "BATCH_MATMUL")


@rewrite("feature-maps", "Only three axes may be longer than 1.", _KINDS, for_unmapped=True)
def feature_maps(op: Operator, graph: Draft) -> Edit | None:
    if not is_real(op.output) or not op.computed_inputs:
        return None
    new = Edit(op)
    if op.kind == "PAD":
        return _pad(op, new)
    shapes = _matrix_shapes(op) if op.kind == "BATCH_MATMUL" else _merged_shapes(op)
    if shapes is None or shapes[op.output] == op.output.shape:
        return None
    views = {tensor: new.shaped(tensor, shapes[tensor]) for tensor in dict.fromkeys(op.operands)}
    result = new.like(op.output, shapes[op.output])
    legalized = op.substitute({**views, op.output: result})
    return new.add(legalized).copy(result, op.output) if graph.maps(legalized) else None


def _merged_shapes(op: Operator) -> dict[Tensor, tuple[int, ...]] | None:
    full = op.output.shape
    if op.kind in ON_THE_LAST_AXIS:
        return dict.fromkeys((op.input(0), op.output), as_feature_map(full))
    kept = [axis for axis, size in enumerate(full) if size > 1]
    shapes = {t: permute((1,) * (len(full) - t.rank) + t.shape, kept) for t in (*op.operands, op.output)}
    if len(kept) == 3:
        return {tensor: (1, *shape) for tensor, shape in shapes.items()}
    rows = math.prod(shapes[op.output][:-1])
    if all(math.prod(shape[:-1]) in (1, rows) for shape in shapes.values()):
        folded = as_feature_map(shapes[op.output])[:3]  # A narrower operand has to be folded as the result is.
        return {t: (*(folded if math.prod(s[:-1]) > 1 else (1, 1, 1)), math.prod(s[-1:])) for t, s in shapes.items()}
    alike = itertools.groupby(range(len(kept)), key=lambda axis: [shape[axis] > 1 for shape in shapes.values()])
    merged = [list(axes) for _, axes in alike]
    if len(merged) > 3:
        return None
    merged = [[]] * (4 - len(merged)) + merged
    return {tensor: tuple(math.prod(permute(shape, axes)) for axes in merged) for tensor, shape in shapes.items()}


def _matrix_shapes(op: Operator) -> dict[Tensor, tuple[int, ...]] | None:
    tensors = (*op.operands, op.output)
    if any(math.prod(tensor.shape[:-2]) not in (1, math.prod(op.output.shape[:-2])) for tensor in tensors):
        return None
    return {tensor: (1, math.prod(tensor.shape[:-2]), *tensor.shape[-2:]) for tensor in tensors}


def _pad(op: Operator, new: Edit) -> Edit | None:
    x, widths = op.input(0), op.input(1).data
    if widths is None or is_feature_map(op.output):
        return None
    for axis in np.flatnonzero(widths.any(axis=1)).tolist():
        view, place = map_with_axis(x.shape, axis)
        padded = new.pad(new.shaped(x, view), [widths[axis].tolist() if at == place else (0, 0) for at in range(4)])
        x = new.shaped(padded, resized(x.shape, axis, op.output.shape[axis]))
    return new.copy(x, op.output)
