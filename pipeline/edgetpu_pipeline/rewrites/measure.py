"""Runs a graph on a few samples, for the rewrites that depend on its values or change them."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.rewrites.draft import Feeds
from edgetpu_pipeline.support.sqnr import output_energies, sqnr_db

_MOST_DECIBELS = 150.0


def real_outputs(graph: Graph, feeds: Feeds) -> Iterator[list[np.ndarray]]:
    """Run a float or quantized graph on real values."""
    run = Interpreter(graph)
    for feed in feeds:
        outputs = run([tensor.stored(values) for tensor, values in zip(graph.inputs, feed, strict=True)])
        yield [tensor.real(stored) for tensor, stored in zip(graph.outputs, outputs, strict=True)]


def closeness(before: Graph, after: Graph, feeds: Feeds) -> Figure | None:
    """The SQNR of the output that moved most. There is none without samples, or if the old graph cannot run."""
    try:
        totals = output_energies(zip(real_outputs(before, feeds), real_outputs(after, feeds), strict=True))
    except (RuntimeError, ValueError):
        return None
    ratios = [sqnr_db(signal, noise, _MOST_DECIBELS) for signal, noise in totals if signal]
    if not (ratios and np.isfinite(totals).all()):
        return None
    return Figure(value=round(min(ratios), 1), unit="dB", provenance="cpu")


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
