"""The constant parts of a concatenation, such as coordinates or a class token, are padded and then added.

    CONCATENATION(x, constant)  ->   ADD(PAD(x), the constant after zeros)

The compiler takes a constant part only if it is all zeros and one of two.
"""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import axis_of
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("constant-parts", "A concatenation with constants does not map.", ["CONCATENATION"], for_unmapped=True)
def constant_parts(op: Operator, graph: Draft) -> Edit | None:
    y, axis = op.output, axis_of(op) or 0
    if len(op.computed_inputs) in (0, len(op.inputs)) or not is_real(y) or op.activation != "NONE":
        return None
    new = Edit(op)
    parts = [_padded(part, axis, room[0], room[1], new) for part, room in _computed_parts(op.operands, axis)]
    constants = np.concatenate([t.values if t.is_constant else np.zeros(t.shape) for t in op.operands], axis)
    if not constants.any():
        return new.joined(parts, axis, y)
    spaced = new.concat([new.with_qparams_of(part, y) for part in parts], axis) if len(parts) > 1 else parts[0]
    vector = constants.reshape(-1, y.shape[-1])[0]
    new.binary("ADD", spaced, vector if (constants == vector).all() else constants, y)
    return new


def _computed_parts(parts: Sequence[Tensor], axis: int) -> list[tuple[Tensor, list[int]]]:
    """Each computed part, with the room that constants take before and after it."""
    found: list[tuple[Tensor, list[int]]] = []
    room = 0
    for part in parts:
        if part.is_constant:
            room += part.shape[axis]
        else:
            found.append((part, [room, 0]))
            room = 0
    found[-1][1][1] = room
    return found


def _padded(x: Tensor, axis: int, before: int, after: int, new: Edit) -> Tensor:
    return new.pad(x, [(before, after) if each == axis else (0, 0) for each in range(x.rank)]) if before + after else x
