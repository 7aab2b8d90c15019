"""How far an approximate rewrite moves a model's outputs."""

from collections.abc import Iterator

import numpy as np

from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.rewrites.draft import Feeds

_MOST_DECIBELS = 150.0


def real_outputs(graph: Graph, feeds: Feeds) -> Iterator[list[np.ndarray]]:
    """Run a float or quantized graph on real values."""
    run = Interpreter(graph)
    for feed in feeds:
        outputs = run([tensor.stored(values) for tensor, values in zip(graph.inputs, feed, strict=True)])
        yield [tensor.real(stored) for tensor, stored in zip(graph.outputs, outputs, strict=True)]


def closeness(before: Graph, after: Graph, feeds: Feeds) -> Figure | None:
    """The SQNR of the output that moved most. There is none without samples, or if the old graph cannot run."""
    signal, noise = np.zeros((2, len(before.outputs)))
    try:
        for old, new in zip(real_outputs(before, feeds), real_outputs(after, feeds), strict=True):
            signal += [np.square(values, dtype=float).sum() for values in old]
            noise += [np.square(a.astype(float) - b).sum() for a, b in zip(old, new, strict=True)]
    except (RuntimeError, ValueError):
        return None
    if not (signal.any() and np.isfinite(signal + noise).all()):
        return None
    worst = max(np.max(noise[signal > 0] / signal[signal > 0]), 10 ** (-_MOST_DECIBELS / 10))
    return Figure(value=round(-10 * float(np.log10(worst)), 1), unit="dB", provenance="cpu")
