"""A layer on a batch inside the model, as under TimeDistributed, works on one feature map.

    CONV_2D(x of 30x1x256x8, 1x5 kernel)  ->   RESHAPE(CONV_2D(RESHAPE(x, 1x30x256x8)))
    CONV_2D(x of 4x32x32x8, 3x3 kernel)   ->   RESHAPE(CONCATENATION(CONV_2D(x[0]), CONV_2D(x[1]), ...))

The batch is folded into the height where a window stays within one row. Other windows would reach from one frame
into the next, so each frame gets a copy of the layer.
"""

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CONVOLUTIONS
from edgetpu_pipeline.rewrites.arithmetic import is_real
from edgetpu_pipeline.rewrites.axes import along, windows
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_WINDOWED = (*CONVOLUTIONS, "AVERAGE_POOL_2D", "MAX_POOL_2D")
_OTHERS = ("TRANSPOSE_CONV", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "PRELU")
_ACROSS_AND_DOWN = {"stride_w": "stride_h", "dilation_w_factor": "dilation_h_factor", "filter_width": "filter_height"}
_MOST_FRAMES = 64


@rewrite("batches", "A batch does not map; one taller feature map does.", (*_WINDOWED, *_OTHERS), for_unmapped=True)
def batches(op: Operator, graph: Draft) -> Edit | None:
    x, y = op.data_input, op.output
    if x.rank != 4 or x.shape[0] == 1 or op.computed_inputs != (x,) or not is_real(y):
        return None
    new = Edit(op)
    if op.kind in _WINDOWED:
        down, across = windows(op)
        if down[0] == 1 and x.shape[1] == y.shape[1]:
            return _in_rows(op.with_options(stride_h=1), _stacked(x), _stacked(y), new)
        if across[0] == 1 and x.shape[2] == 1:
            return _in_rows(_turned(op, new), (1, *x.shape[:2], x.shape[3]), (1, *y.shape[:2], y.shape[3]), new)
    if x.shape[0] > _MOST_FRAMES or (op.kind == "PRELU" and op.input(1).size != op.input(1).shape[-1]):
        return None
    shape = (1, *y.shape[1:])
    op = op.with_input(0, new.constant(shape, "int32")) if op.kind == "TRANSPOSE_CONV" else op
    results = []
    for frame in _frames(x, graph, new):
        results.append(new.like(y, shape))
        new.add(op.substitute({x: frame, y: results[-1]}))
    return new.joined(results, 1, y)


def _stacked(x: Tensor) -> tuple[int, ...]:
    return 1, x.shape[0] * x.shape[1], *x.shape[2:]


def _in_rows(op: Operator, before: tuple[int, ...], after: tuple[int, ...], new: Edit) -> Edit:
    result = new.like(op.output, after)
    new.add(op.with_input(0, new.shaped(op.input(0), before)).but(outputs=(result,)))
    return new.copy(result, op.output)


def _turned(op: Operator, new: Edit) -> Operator:
    """The operator with its window, which is one column, as one row."""
    options = {across: op.options[down] for across, down in _ACROSS_AND_DOWN.items() if down in op.options}
    op = op.with_options(**options, **{_ACROSS_AND_DOWN[across]: 1 for across in options})
    return op.with_input(1, new.permuted(op.input(1), (0, 2, 1, 3))) if op.kind in CONVOLUTIONS else op


def _frames(x: Tensor, graph: Draft, new: Edit) -> list[Tensor]:
    """Each frame of the batch. The copies of the layer before may have them apart already."""
    count, height = x.shape[:2]
    reshape = graph.producer(x, "RESHAPE")
    join = reshape and graph.producer(reshape.input(0), "CONCATENATION")
    is_plain = join and join.activation == "NONE" and join.output.shape == _stacked(x)
    if join and is_plain and all(p.shape == (1, *x.shape[1:]) and not p.is_constant for p in join.operands):
        return [new.with_qparams_of(part, x) for part in join.operands]
    stack = new.shaped(x, _stacked(x))
    return [new.sliced(stack, along(stack, 1, range(at * height, (at + 1) * height))) for at in range(count)]
