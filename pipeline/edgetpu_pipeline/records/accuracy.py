"""How close the built model stays to its source: accuracy, and source parity."""

from typing import Literal

from edgetpu_pipeline.records.base import Figure, Gate, Notice, Provenance, Record
from edgetpu_pipeline.records.estimate import Estimate


class OutputFidelity(Record):
    name: str
    sqnr: Figure
    agreement: Figure
    agreement_of: Literal["decisions", "values"] = "decisions"  # The same class, or a value within a tenth.
    levels: int  # Different values seen, counted up to 256.
    collapsed: bool = False
    collapsed_by: Literal["activation scales", "weight scales"] | None = None  # Those that the source brought.
    starved_channels: tuple[int, ...] = ()  # Those whose whole range spans only a few LSB.
    starved_levels: int | None = None  # The number of levels that the widest of them has.


class Metric(Record):
    """A task metric. `drop` is positive when the built model is worse, whichever way the metric runs."""

    name: str
    against: Literal["labels", "reference"] = "labels"
    higher_is_better: bool = True
    reference: Figure | None = None
    built: Figure
    drop: Figure | None = None
    drop_interval: tuple[float, float] | None = None  # Paired, 95 %.


class Box(Record):
    """Corners as shares of the picture's width and height."""

    label: str
    score: float | None = None
    left: float
    top: float
    right: float
    bottom: float


class Answer(Record):
    """What one model, or the labels, said of a sample."""

    text: str = ""
    boxes: tuple[Box, ...] = ()
    mask_png: str | None = None  # Base64; coloured, and clear on the background.


class WorstSample(Record):
    name: str
    sqnr: Figure
    picture_jpeg: str | None = None  # Base64.
    reference: Answer
    built: Answer
    truth: Answer | None = None


class Accuracy(Record):
    provenance: Provenance
    samples: int
    reference: Literal["float", "quantized", "none"] = "float"  # What the source model is.
    outputs: tuple[OutputFidelity, ...] = ()
    metrics: tuple[Metric, ...] = ()  # The first one is gated.
    classes: tuple[Metric, ...] = ()  # IoU for each class, by its name.
    worst_samples: tuple[WorstSample, ...] = ()
    estimate: Estimate | None = None  # What the source's own answers tell, without labels.
    poor_source: Notice | None = None  # Why the source itself does not work on these samples.


class FileScore(Record):
    """What `evaluate --json` prints. `fed` says whether images went in as raw pixels or as normalized values."""

    file: str
    front: str | None = None
    tail: str | None = None
    source: str | None = None
    task: str
    quantized: bool
    fed: Literal["pixels", "normalized"]
    explanation: str
    accuracy: Accuracy
    gates: tuple[Gate, ...] = ()
    notices: tuple[Notice, ...] = ()


class OutputParity(Record):
    """Differences are in LSB of size `step`. An output of indices has only its share of identical values."""

    name: str
    step: float | None = None
    largest: Figure | None = None
    mean: Figure | None = None
    identical: Figure
    top_1: Figure | None = None  # Of an output that chooses a class.
    top_5: Figure | None = None  # The framework's class is among our first five.
    measure: Literal["largest difference", "99.99th percentile", "mean difference", "share that differs"]
    judged: Figure  # The value of that measure.
    limit: float  # The most that it may be.


class SourceParity(Record):
    """`subject` is the built model where it keeps the source's arithmetic, and else the model as it was imported."""

    framework: str
    subject: Literal["built", "imported"]
    samples: int
    outputs: tuple[OutputParity, ...]
