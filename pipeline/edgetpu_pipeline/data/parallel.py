"""Work on several samples at once, in order and with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from edgetpu_pipeline.graph import Graph, write_graph
from edgetpu_pipeline.graph.interpreter import PerThread, usable_cores

T = TypeVar("T")
R = TypeVar("R")
Arrays = tuple[np.ndarray, ...]

_MAX_THREADS = 4
_LEAST_VALUES_FOR_THREADS = 50_000


def ordered_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map on threads, in order. `Executor.map` would run ahead without limit, and hold every result."""
    threads = min(usable_cores(), _MAX_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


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
