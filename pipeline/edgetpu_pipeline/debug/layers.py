"""Per-layer quantization error: each layer's SQNR, and a sensitivity analysis of its share in the output error."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.debug.comparison import Comparison, LayerValues, stored_feed
from edgetpu_pipeline.debug.harm import OutputLoss
from edgetpu_pipeline.edgetpu.target.cycles import macs
from edgetpu_pipeline.graph import Builder, Graph, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter, usable_cores
from edgetpu_pipeline.graph.kernels import kernel_of
from edgetpu_pipeline.quantize.observers import Range
from edgetpu_pipeline.quantize.saturation import EVERYTHING
from edgetpu_pipeline.quantize.scoring import Score
from edgetpu_pipeline.records.quantization import LayerError
from edgetpu_pipeline.support.progress import track
from edgetpu_pipeline.support.sqnr import energy, sqnr_db

# Enough values of each sample for a tenth of a decibel. Larger tensors are thinned out.
_MOST_VALUES = 1 << 15

_MOST_MACS, _FEWEST_SAMPLES = 400 * 10**9, 2
_LEAST_POINTS = 0.1
_SCORE_SCALE = 1 / 256
_FLOAT_NOISE = 1e-4  # Relative to the magnitude of a tensor.


@dataclass
class _Tally:
    signal: float = 0.0
    noise: float = 0.0
    own_noise: float = 0.0
    saturated: int = 0
    count: int = 0
    levels: np.ndarray = field(default_factory=lambda: np.zeros(256, bool))
    first: tuple[np.ndarray, np.ndarray] | None = None  # The first sample's float values and integers.
    float_varies: bool = False
    int8_varies: bool = False

    def add(self, layer: LayerValues) -> None:
        tensor = layer.tensor
        assert tensor.quantization
        exact, stored, alone = (_thinned(array) for array in (layer.exact, layer.stored, layer.alone))
        rounded = (tensor.real(array) for array in (stored, tensor.stored(alone), tensor.stored(exact)))
        exact, actual, own, nearest = (np.clip(array, *layer.live) for array in (exact, *rounded))
        self.signal += energy(exact)
        self.noise += energy(actual - exact)
        self.own_noise += energy(own - exact)
        self.saturated += int(np.count_nonzero(abs(nearest - exact) > tensor.quantization.scale))
        self.count += exact.size
        self.levels[stored.astype(np.uint8)] = True
        self.first = self.first or (exact, stored)
        # A score that stays within an LSB of 0 or 1 has saturated, which no other range would change.
        is_score = tensor.quantization.scale == _SCORE_SCALE
        least = _SCORE_SCALE if is_score else _FLOAT_NOISE * np.abs(exact).max()
        self.float_varies |= bool(np.abs(exact - self.first[0]).max() > least)
        self.int8_varies |= not np.array_equal(stored, self.first[1])


def layer_errors(
    comparison: Comparison, feeds: Sequence[Feed], loss_shares: Mapping[Tensor, float] | None = None
) -> tuple[LayerError, ...]:
    tallies = {tensor: _Tally() for tensor in comparison.pairs}
    for feed in track(feeds, "Measuring the error of each layer", len(feeds)):
        for layer in comparison.layers(feed):
            tallies[layer.tensor].add(layer)
    return tuple(
        LayerError(
            layer=op.origin,
            tensor=tensor.name,
            kind=op.kind,
            sqnr_db=round(sqnr_db(tally.signal, tally.noise), 2),
            own_sqnr_db=round(sqnr_db(tally.signal, tally.own_noise), 2),
            saturated_share=round(tally.saturated / tally.count, 5),
            levels=int(tally.levels.sum()),
            is_constant=tally.float_varies and not tally.int8_varies,
            loss_share=round(loss_shares[tensor], 4) if loss_shares else None,
        )
        for tensor, tally in tallies.items()
        if (op := comparison.quantized.producer(tensor))
    )


def _thinned(array: np.ndarray) -> np.ndarray:
    """A strided sample of the positions, with all their channels."""
    rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
    return rows[:: (array.size // _MOST_VALUES) | 1].ravel()


def loss_shares(comparison: Comparison, feeds: Sequence[Feed], loss: OutputLoss | None = None) -> dict[Tensor, float]:
    """For each quantized activation, its share of the outputs' error, from 0 to 1.

    A layer's error may fade or grow on its way out, so its size says little. Each layer's own error is therefore added
    to the float graph in turn, and what reaches the outputs is measured. Large models use fewer `feeds`.

    The measure is `loss`. Where no layer alone moves that, as when no decision changes, it is the relative error.
    """
    exact = comparison.exact
    suspects = {t: x for t, x in comparison.pairs.items() if not _only_moved(comparison.quantized, t)}
    work = len(suspects) * sum(map(macs, exact.operators))
    feeds = feeds[: max(_FEWEST_SAMPLES, _MOST_MACS // (work or 1))]
    disturbed, slots = _with_error_inputs(exact, suspects.values())
    run = Interpreter(disturbed, threads=usable_cores())
    calm = {tensor: np.zeros(tensor.shape, np.float32) for tensor in slots}
    limits = [comparison.live.get(tensor, EVERYTHING) for tensor in exact.outputs]
    noise, points = (dict.fromkeys(comparison.pairs, 0.0) for _ in range(2))
    for feed in track(feeds, "Finding the layers that cause the loss", len(feeds)):
        inputs = stored_feed(exact, feed)
        right = run([*inputs, *calm.values()])
        wanted = loss.answers(right) if loss else None
        for layer in comparison.layers(feed):
            if layer.tensor in suspects:
                wrong = run([*inputs, *(calm | {suspects[layer.tensor]: _own_error(layer)}).values()])
                noise[layer.tensor] += _relative_error(right, wrong, limits)
                if loss and wanted and (given := loss.answers(wrong)):
                    points[layer.tensor] += loss(wanted, given) / len(feeds)
    harm = points if max(points.values(), default=0) >= _LEAST_POINTS else noise
    total = sum(harm.values()) or 1.0
    return {tensor: value / total for tensor, value in harm.items()}


def _only_moved(graph: Graph, tensor: Tensor) -> bool:
    """Whether it only hands on values that were rounded already."""
    op = graph.producer(tensor)
    return bool(op and kernel_of(op).copies and all(x.quantization == tensor.quantization for x in op.computed_inputs))


def _own_error(layer: LayerValues) -> np.ndarray:
    return layer.tensor.real(layer.tensor.stored(layer.alone)) - layer.exact


def _relative_error(right: Sequence[np.ndarray], wrong: Sequence[np.ndarray], limits: Sequence[Range]) -> float:
    score = Score.of([right], [wrong], limits)
    return float(np.nan_to_num((score.noise / np.where(score.signal > 0, score.signal, 1)).sum(), posinf=1e9))


def _with_error_inputs(graph: Graph, tensors: Iterable[Tensor]) -> tuple[Graph, list[Tensor]]:
    """The graph with one more input for each of `tensors`, which is added to it."""
    build, slots = Builder("error"), list(dict.fromkeys(tensors))
    errors = [Tensor(f"{tensor.name} error", tensor.shape) for tensor in slots]
    sums = {tensor: build.binary("ADD", tensor, error) for tensor, error in zip(slots, errors, strict=True)}
    readers = (op.but(inputs=tuple(x and sums.get(x, x) for x in op.inputs)) for op in graph.operators)
    outputs = tuple(sums.get(tensor, tensor) for tensor in graph.outputs)
    disturbed = graph.but(inputs=(*graph.inputs, *errors), operators=(*readers, *build.operators), outputs=outputs)
    return disturbed.sorted(), slots
