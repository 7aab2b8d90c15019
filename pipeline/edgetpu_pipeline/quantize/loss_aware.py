"""Loss-aware clipping: narrows an activation's range as far as that lowers the estimated loss.

The range search counts every value alike. But a detector's last layers reach their extremes on the background, where
no error changes an answer. So each tensor is rounded alone, with the rest of the model in float, and its range is
halved at either end for as long as the loss falls. That costs many runs, so the tensors nearest the outputs come first.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from edgetpu_pipeline.data.parallel import Arrays, run_all
from edgetpu_pipeline.edgetpu.target.cycles import macs
from edgetpu_pipeline.graph import Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kernels import kernel_of, real_outputs
from edgetpu_pipeline.graph.layers import moves_values
from edgetpu_pipeline.quantize.observers import Range
from edgetpu_pipeline.support import progress

# From the body's exact outputs, a function that gives the loss in other outputs.
Judge = Callable[[Sequence[Arrays]], Callable[[Sequence[Arrays]], float]]

_MOST_SAMPLES = 32
_MOST_WORK = 4e11  # In multiply-accumulates, which is some tens of seconds.
_MACS_FOR_A_VALUE = 20
_MOST_TENSORS = 128
_LEAST_POINTS = 0.03  # A tensor that loses less is left as it is.
_MOST_HALVINGS = 5
_MOST_REMAINING = 0.8  # Of the loss, for a halving to be worth its risk.


def clip_by_loss(
    graph: Graph, ranges: Mapping[Tensor, Range], feeds: Sequence[Arrays], judge: Judge, headroom: float
) -> dict[Tensor, Range]:
    """The ranges that narrow. Each is widened again by the factor `headroom`, for inputs unlike the samples."""
    feeds, narrowed = list(feeds[:_MOST_SAMPLES]), dict[Tensor, Range]()
    loss_in = judge(run_all(graph, feeds))
    tensors = [op.output for op in reversed(graph.operators) if op.outputs and _has_own_range(graph, op, ranges)]
    work = sum(macs(op) + _MACS_FOR_A_VALUE * op.output.size for op in graph.operators) * len(feeds)
    tensors = tensors[: min(int(_MOST_WORK // work), _MOST_TENSORS)]
    for tensor in progress.track(tensors, "Loss-aware clipping", len(tensors)):
        low, high = _best_range(_rounded_alone(graph, tensor, feeds, loss_in), whole := ranges[tensor])
        if (span := (max(headroom * low, whole[0]), min(headroom * high, whole[1]))) != whole:
            narrowed |= dict.fromkeys(_copies(graph, tensor), span)
    return narrowed


def _has_own_range(graph: Graph, op: Operator, ranges: Mapping[Tensor, Range]) -> bool:
    kernel, tensor = kernel_of(op), op.output
    is_free = not (kernel.shares_qparams or kernel.output_qparams or moves_values(op) or tensor.quantization)
    spans_zero = tensor in ranges and ranges[tensor][0] <= 0 <= ranges[tensor][1]
    return is_free and spans_zero and not any(each in graph.outputs for each in _copies(graph, tensor))


def _copies(graph: Graph, tensor: Tensor) -> Iterator[Tensor]:
    """The tensor, and those that take their qparams from it alone."""
    yield tensor
    for op in graph.consumers(tensor):
        if (kernel_of(op).shares_qparams or moves_values(op)) and len(op.computed_inputs) == 1:
            for result in real_outputs(op):
                yield from _copies(graph, result)


def _rounded_alone(
    graph: Graph, tensor: Tensor, feeds: Sequence[Arrays], loss_in: Callable[[Sequence[Arrays]], float]
) -> Callable[[Range], float]:
    """For a range, the loss if only this tensor is rounded."""
    after = graph.downstream(graph.consumers(tensor))
    read = (*(x for op in graph.operators if op in after for x in op.computed_inputs), *graph.outputs)
    held = list(dict.fromkeys((tensor, *(x for x in read if graph.producer(x) not in after and not x.is_variable))))
    rest, values = graph.between(held, graph.outputs), run_all(graph.between(graph.inputs, held), feeds)

    def loss(span: Range) -> float:
        qparams = Quantization.covering(*span)
        return loss_in(
            run_all(rest, [(qparams.dequantize(qparams.quantize(x, "int8")), *others) for x, *others in values])
        )

    return loss


def _best_range(loss: Callable[[Range], float], span: Range) -> Range:
    least = loss(span)
    for _ in range(_MOST_HALVINGS):
        if least < _LEAST_POINTS:
            break
        low, high = span
        tried = {each: loss(each) for each in {(low / 2, high), (low, high / 2), (low / 2, high / 2)} - {span}}
        best = min(sorted(tried), key=tried.__getitem__, default=span)
        if best == span or tried[best] > _MOST_REMAINING * least:
            break
        span, least = best, tried[best]
    return span
