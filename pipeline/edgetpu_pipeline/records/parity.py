"""How close our model stays to the framework that its source came from."""

from typing import Literal

from edgetpu_pipeline.records.base import Figure, Record


class OutputParity(Record):
    """Differences are in steps of `step`. An output of indices has none, and only its share of identical values."""

    name: str
    step: float | None = None
    largest: Figure | None = None
    mean: Figure | None = None
    identical: Figure
    top_1: Figure | None = None  # Of an output that chooses a class.
    top_5: Figure | None = None  # The framework's class is among our first five.
    measure: Literal["largest difference", "99.99th percentile", "mean difference", "share that differs"]
    judged: Figure  # That measure,
    limit: float  # and its bound.


class SourceParity(Record):
    """`subject` is the built model where it keeps the source's arithmetic, and else the model as it was imported."""

    framework: str
    subject: Literal["built", "imported"]
    samples: int
    outputs: tuple[OutputParity, ...]
