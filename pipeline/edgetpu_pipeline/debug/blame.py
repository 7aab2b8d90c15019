"""How much of the error at the outputs each layer causes.

A layer's error may fade or grow on its way out, so its size says little. Here each layer's own error is added to the
float graph, one layer at a time, and what reaches the outputs is measured.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.debug.comparison import Comparison, LayerValues
from edgetpu_pipeline.debug.pairing import stored_feed
from edgetpu_pipeline.edgetpu.target.cost import macs
from edgetpu_pipeline.evaluate.fidelity import energy
from edgetpu_pipeline.graph import Builder, Graph, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter, usable_cores
from edgetpu_pipeline.quantize.kernels import kernel_of
from edgetpu_pipeline.support.progress import track

_MOST_MACS, _FEWEST_SAMPLES = 400 * 10**9, 2


def loss_shares(comparison: Comparison, feeds: Sequence[Feed]) -> dict[Tensor, float]:
    """For each quantized activation, its share of the outputs' error, from 0 to 1. Large models use fewer `feeds`."""
    exact = comparison.exact
    suspects = {t: x for t, x in comparison.pairs.items() if not _only_moved(comparison.quantized, t)}
    work = len(suspects) * sum(map(macs, exact.operators))
    feeds = feeds[: max(_FEWEST_SAMPLES, _MOST_MACS // (work or 1))]
    disturbed, slots = _with_error_inputs(exact, suspects.values())
    run = Interpreter(disturbed, threads=usable_cores())
    calm = {tensor: np.zeros(tensor.shape, np.float32) for tensor in slots}
    harm = dict.fromkeys(comparison.pairs, 0.0)
    for feed in track(feeds, "Finding the layers that cause the loss", len(feeds)):
        inputs = stored_feed(exact, feed)
        right = run([*inputs, *calm.values()])
        for layer in comparison.layers(feed):
            if layer.tensor in suspects:
                errors = calm | {suspects[layer.tensor]: _own_error(layer)}
                harm[layer.tensor] += _relative_error(right, run([*inputs, *errors.values()]))
    total = sum(harm.values()) or 1.0
    return {tensor: value / total for tensor, value in harm.items()}


def _only_moved(graph: Graph, tensor: Tensor) -> bool:
    """Whether it only hands on values that were rounded already."""
    op = graph.producer(tensor)
    return bool(op and kernel_of(op).copies and all(x.quantization == tensor.quantization for x in op.computed_inputs))


def _own_error(layer: LayerValues) -> np.ndarray:
    return layer.tensor.real(layer.tensor.stored(layer.alone)) - layer.exact


def _relative_error(right: Sequence[np.ndarray], wrong: Sequence[np.ndarray]) -> float:
    pairs = zip(right, wrong, strict=True)
    return float(
        np.nan_to_num(sum(energy(b.astype(np.float32) - a) / (energy(a) or 1.0) for a, b in pairs), posinf=1e9)
    )


def _with_error_inputs(graph: Graph, tensors: Iterable[Tensor]) -> tuple[Graph, list[Tensor]]:
    """The graph with one more input for each of `tensors`, which is added to it."""
    build, slots = Builder("error"), list(dict.fromkeys(tensors))
    errors = [Tensor(f"{tensor.name} error", tensor.shape) for tensor in slots]
    sums = {tensor: build.binary("ADD", tensor, error) for tensor, error in zip(slots, errors, strict=True)}
    readers = (op.but(inputs=tuple(x and sums.get(x, x) for x in op.inputs)) for op in graph.operators)
    outputs = tuple(sums.get(tensor, tensor) for tensor in graph.outputs)
    disturbed = graph.but(inputs=(*graph.inputs, *errors), operators=(*readers, *build.operators), outputs=outputs)
    return disturbed.sorted(), slots
