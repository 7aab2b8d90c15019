"""The error of each layer: all that it holds, and the part that is its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.debug.comparison import Comparison, LayerValues
from edgetpu_pipeline.evaluate.fidelity import energy, sqnr_db
from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.records.quantization import LayerError
from edgetpu_pipeline.support.progress import track

# Enough values of each sample for a tenth of a decibel. Larger tensors are thinned out.
_MOST_VALUES = 1 << 15


@dataclass
class _Tally:
    signal: float = 0.0
    noise: float = 0.0
    own_noise: float = 0.0
    saturated: int = 0
    count: int = 0
    levels: np.ndarray = field(default_factory=lambda: np.zeros(256, bool))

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
            loss_share=round(loss_shares[tensor], 4) if loss_shares else None,
        )
        for tensor, tally in tallies.items()
        if (op := comparison.quantized.producer(tensor))
    )


def _thinned(array: np.ndarray) -> np.ndarray:
    """Every so many positions, with all their channels."""
    rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
    return rows[:: (array.size // _MOST_VALUES) | 1].ravel()
