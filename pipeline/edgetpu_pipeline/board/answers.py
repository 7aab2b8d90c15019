"""Streams samples through a device, and keeps its answers on disk until they are scored."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from edgetpu_pipeline.board.link import Link
from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.support.progress import track

# The board holds a few copies of a batch at once, which leaves nearly all of its 1 GB alone.
BATCH_BYTES = 4 << 20
_BATCH_MILLISECONDS = 2000


@dataclass(frozen=True)
class DeviceAnswers:
    """A device's raw outputs, in the order of the samples. Called, it stands in for running the model on them."""

    file: Path
    count: int

    def __iter__(self) -> Iterator[Feed]:
        with self.file.open("rb") as stream:
            for _ in range(self.count):
                yield pickle.load(stream)

    def __call__(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        return iter(self)


def batch_size(model: Graph, milliseconds_each: float) -> int:
    """Small enough for the board's memory, and quick enough that a hang can be told from work."""
    sample_bytes = sum(tensor.size * np.dtype(tensor.dtype).itemsize for tensor in (*model.inputs, *model.outputs))
    return max(1, min(BATCH_BYTES // sample_bytes, int(_BATCH_MILLISECONDS / max(milliseconds_each, 1))))


def collect_answers(
    runner: Link,
    feeds: Iterable[Sequence[np.ndarray]],
    count: int,
    size: int,
    file: Path,
    on_answer: Callable[[Feed], None] = lambda _: None,
) -> DeviceAnswers:
    remaining = track(feeds, "Running the samples on the device", count)
    with file.open("wb") as stream:
        while batch := list(islice(remaining, size)):
            for outputs in runner.call("run", feeds=batch):
                pickle.dump(tuple(outputs), stream, pickle.HIGHEST_PROTOCOL)
                on_answer(tuple(outputs))
    return DeviceAnswers(file, count)
