"""Runs one model on many samples, on several cores. The results do not depend on how many there are."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from edgetpu_pipeline.data.parallel import ordered_map
from edgetpu_pipeline.graph import Graph, write_graph
from edgetpu_pipeline.graph.interpreter import PerThread

T = TypeVar("T")
Arrays = tuple[np.ndarray, ...]

_LEAST_VALUES_FOR_THREADS = 50_000


def map_runs(graph: Graph, feeds: Sequence[Arrays], digest: Callable[[int, Arrays, Arrays], T]) -> Iterator[T]:
    """Yield `digest(index, feed, outputs)` for each feed, in order. It must keep no view of the outputs."""
    local = PerThread(write_graph(graph))

    def run(index: int) -> T:
        feed = feeds[index]
        return digest(index, feed, local.interpreter.views(feed))

    worth_threads = sum(tensor.size for op in graph.operators for tensor in op.outputs) >= _LEAST_VALUES_FOR_THREADS
    return (ordered_map if worth_threads else map)(run, range(len(feeds)))


def run_all(graph: Graph, feeds: Sequence[Arrays]) -> list[Arrays]:
    return list(map_runs(graph, feeds, lambda _index, _feed, outputs: tuple(output.copy() for output in outputs)))
