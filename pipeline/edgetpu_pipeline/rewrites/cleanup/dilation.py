"""A dilated convolution that was lowered to a batch of small ones is put together again.

    BATCH_TO_SPACE_ND(CONV_2D(SPACE_TO_BATCH_ND(x, rate)))  ->   CONV_2D(PAD(x), dilation rate)

A Conv1D has reshapes around the convolution, and these are allowed for.
"""

from collections.abc import Sequence

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CONVOLUTIONS
from edgetpu_pipeline.rewrites.axes import integers
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("dilation", "Space-to-batch makes the batch larger than 1, which does not map.", ["BATCH_TO_SPACE_ND"])
def dilation(op: Operator, graph: Draft) -> Edit | None:
    conv = _past_reshape(op.input(0), graph, CONVOLUTIONS)
    spread = conv and _past_reshape(conv.input(0), graph, ["SPACE_TO_BATCH_ND"])
    if not (conv and spread and _is_plain(conv)):
        return None
    rates, paddings, crops = integers(spread.input(1)), spread.input(2).data, op.input(2).data
    if not rates or rates != integers(op.input(1)) or paddings is None or crops is None or (crops > paddings).any():
        return None
    x, widths, shape = spread.input(0), (paddings - crops).tolist(), list(op.output.shape)
    new = Edit(op)
    if x.rank == 3:
        unit = 0 if conv.input(0).shape[1] == 1 else 1
        x = new.shaped(x, [*x.shape[: unit + 1], 1, *x.shape[unit + 1 :]])
        rates = (rates[0], rates[0])
        widths.insert(unit, [0, 0])
        shape.insert(unit + 1, 1)
    result = new.like(op.output, shape)
    dilated = conv.with_options(dilation_h_factor=rates[0], dilation_w_factor=rates[1])
    new.add(dilated.with_input(0, new.pad(x, [[0, 0], *widths, [0, 0]])).but(outputs=(result,)))
    return new.copy(result, op.output)


def _past_reshape(tensor: Tensor, graph: Draft, kinds: Sequence[str]) -> Operator | None:
    reshape = graph.producer(tensor, "RESHAPE")
    if reshape and {tensor.rank, reshape.input(0).rank} == {3, 4}:
        tensor = reshape.input(0)
    return graph.producer(tensor, *kinds)


def _is_plain(conv: Operator) -> bool:
    steps = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")
    return conv.options["padding"] == "VALID" and all(conv.options[name] == 1 for name in steps)
