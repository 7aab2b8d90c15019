"""A batch of matrix products that was unrolled, one for each attention head, is put together again.

    PACK(FULLY_CONNECTED(a0, b0), FULLY_CONNECTED(a1, b1), ...)  ->   BATCH_MATMUL(a, TRANSPOSE(b))
    where a0, a1, ... = SPLIT(a, axis 0), and b0, b1, ... = SPLIT(b, axis 0)

The split on the outermost axis is refused, and cuts the model there. The whole product is reported to map.
The single products are seen to map, which is better evidence, so a quantized model keeps them if their cuts map too.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import SLICES
from edgetpu_pipeline.rewrites.arithmetic import uniform
from edgetpu_pipeline.rewrites.axes import along, axis_of, slice_ranges
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_CUTS = ("SPLIT", "UNPACK", *SLICES)


class _Piece(NamedTuple):
    """Matrix number `position` of those that `whole` holds one after another."""

    whole: Tensor
    position: int
    transposed: bool


@rewrite("attention", "A split on the outermost axis does not map; BATCH_MATMUL can.", ["PACK", "CONCATENATION"])
def attention(op: Operator, graph: Draft) -> Edit | None:
    products = [product for part in op.operands if (product := _product(part, graph))]
    if len(products) < max(len(op.inputs), 2) or math.prod(op.output.shape[: axis_of(op)]) != 1:
        return None
    if op.output.is_quantized and _maps_as_it_is(op, products, graph):
        return None
    new = Edit(op)
    (rows, columns), depth = products[0].output.shape[-2:], products[0].input(1).shape[1]
    left = _stack([_piece(product.input(0), graph) for product in products], (rows, depth), False, new)
    right = _stack([_piece(product.input(1), graph) for product in products], (columns, depth), True, new)
    if left is None or right is None or op.activation != "NONE":
        return None
    result = new.like(op.output, (1, len(products), rows, columns))
    return new.copy(new.emit("BATCH_MATMUL", [left, right], result.shape, result), op.output)


def _maps_as_it_is(join: Operator, products: Sequence[Operator], graph: Draft) -> bool:
    """Whether the products map, with all that leads to them from the whole tensors and from them to `join`."""
    operators = [join, *products]
    for op in operators:
        steps = (graph.producer(x, "RESHAPE", "QUANTIZE", "TRANSPOSE", *_CUTS) for x in op.computed_inputs)
        operators += [] if op.kind in _CUTS else filter(None, steps)
    return graph.maps(*operators)


def _product(part: Tensor, graph: Draft) -> Operator | None:
    while step := graph.private_producer(part, "RESHAPE", "QUANTIZE"):
        part = step.input(0)
    op = graph.private_producer(part, "FULLY_CONNECTED")
    if op is None or op.input(1).is_constant or op.activation != "NONE" or op.output.rank < 2:
        return None
    bias = op.bias
    return op if bias is None or uniform(bias) == 0 else None


def _piece(matrix: Tensor, graph: Draft) -> _Piece | None:
    turn = graph.producer(matrix, "TRANSPOSE")
    transposed = turn is not None and matrix.rank == 2
    if turn and transposed:
        matrix = turn.input(0)
    if reshape := graph.producer(matrix, "RESHAPE"):
        matrix = reshape.input(0)
    cut = graph.producer(matrix, *_CUTS)
    if cut is None:
        return None
    whole = cut.data_input
    if cut.kind not in SLICES:
        outermost = math.prod(whole.shape[: axis_of(cut)]) == 1
        return _Piece(whole, cut.outputs.index(matrix), transposed) if outermost else None
    axis = next((axis for axis, size in enumerate(whole.shape) if size > 1), 0)
    ranges = slice_ranges(cut)
    if not ranges or len(ranges[axis]) != 1 or ranges != along(whole, axis, ranges[axis]):
        return None
    return _Piece(whole, ranges[axis][0], transposed)


def _stack(pieces: Sequence[_Piece | None], shape: tuple[int, int], transpose: bool, new: Edit) -> Tensor | None:
    """The matrices of `shape`, or their transposes, as one tensor."""
    first = pieces[0]
    if first is None or list(pieces) != [first._replace(position=at) for at in range(len(pieces))]:
        return None
    if first.whole.size != len(pieces) * math.prod(shape):
        return None
    stack = new.shaped(first.whole, (1, len(pieces), *(shape[::-1] if first.transposed else shape)))
    return stack if first.transposed == transpose else new.permuted(stack, (0, 1, 3, 2))
