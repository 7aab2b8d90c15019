"""Looks at the values inside a model, on a few samples."""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.rewrites.draft import Feeds
from edgetpu_pipeline.rewrites.measure import real_outputs


def channel_peaks(graph: Graph, tensors: Sequence[Tensor], feeds: Feeds) -> dict[Tensor, np.ndarray]:
    """The largest magnitude in each channel of each tensor. Empty without samples, or if the model cannot run."""
    peaks: dict[Tensor, np.ndarray] = {}
    if not (tensors and len(feeds)):
        return peaks
    try:
        for outputs in real_outputs(graph.between(graph.inputs, tensors), feeds):
            for tensor, values in zip(tensors, outputs, strict=True):
                rows = np.abs(values.reshape(-1, *values.shape[-1:]))
                peaks[tensor] = np.maximum(peaks.get(tensor, 0), rows.max(axis=0))
    except (RuntimeError, ValueError):
        return {}  # Later stages name the operator at fault.
    return peaks
