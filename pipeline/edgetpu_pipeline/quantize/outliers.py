"""Finds outlier samples: the few that stretch ranges far beyond what all the others need."""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.graph.kernels import kernel_of
from edgetpu_pipeline.quantize.observers import Observations
from edgetpu_pipeline.quantize.saturation import LiveRanges
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.wording import counted, few

_FEWEST_SAMPLES = 8
_MOST_OUTLIERS = 0.15  # More than this share are a kind of sample, not a few strays.
_LEAST_STRETCH = 3.0
_LEAST_WORST_STRETCH = 8.0  # Up to this, the other samples keep five bits, and a second calibration is not worth it.
_FENCE = 3.0  # Tukey's, in interquartile ranges of the logarithm. It spares data whose loudness varies widely.
_MOST_NAMED = 8


class Stretches:
    """How far each sample's values reach beyond the upper quartile of the calibration samples, in any tensor."""

    def __init__(self, graph: Graph, observed: Observations, live: LiveRanges) -> None:
        self._live = live
        self._tensors = [tensor for tensor in observed if _is_calibrated(graph, tensor)]
        widths = self._widths(observed)
        lower, self._usual = np.quantile(widths, (0.25, 0.75), axis=1, keepdims=True)
        spread = np.divide(self._usual, lower, out=np.full_like(lower, np.inf), where=lower > 0)
        self._least = np.maximum(np.minimum(spread, 1e9) ** _FENCE, _LEAST_STRETCH)

    def of(self, observed: Observations) -> np.ndarray:
        """The factor for each sample of `observed`, or 0 for one that is no outlier."""
        widths = self._widths(observed)
        factors = np.divide(widths, self._usual, out=np.zeros_like(widths), where=self._usual > 0)
        return np.where(factors > self._least, factors, 0).max(axis=0, initial=0)

    def _widths(self, observed: Observations) -> np.ndarray:
        ends = (np.clip(observed[tensor].extremes, *self._live[tensor]) for tensor in self._tensors)
        widths = [np.maximum(each[:, 1], 0) - np.minimum(each[:, 0], 0) for each in ends]
        return np.array(widths, np.float64).reshape(len(widths), next(iter(observed.values())).samples)


def _is_calibrated(graph: Graph, tensor: Tensor) -> bool:
    op = graph.producer(tensor)
    return not (tensor.quantization or (op and kernel_of(op).output_qparams))


def may_be_rejected(factors: np.ndarray) -> bool:
    """Whether the outliers among these samples are few, and stretch a range far enough to matter."""
    are_few = len(factors) >= _FEWEST_SAMPLES and np.count_nonzero(factors) <= _MOST_OUTLIERS * len(factors)
    return bool(are_few and factors.max() > _LEAST_WORST_STRETCH)


def outlier_notice(names: Sequence[str], stretch: float, rejected: bool) -> Notice:
    """`names` has the worst first."""
    found = f"{counted(len(names), 'outlier sample')} ({few(names, _MOST_NAMED)})"
    if rejected:
        return Notice(
            code="outlier_samples",
            message=f"Calibration leaves out {found}, with activations up to {stretch:,.0f} times the usual range.",
            remedy="Look at them. If such inputs matter to you, add more like them, since they will now be clipped.",
        )
    return Notice(
        code="outlier_samples_kept",
        message=f"Calibration keeps {found}, with activations up to {stretch:,.0f} times the usual range. "
        "Clipping them would lose more than the other samples would gain.",
        remedy="Look at them, and remove any that the model will never see.",
        level="info",
    )
