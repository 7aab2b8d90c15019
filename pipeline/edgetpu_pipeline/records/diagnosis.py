"""What `diagnose` finds."""

from edgetpu_pipeline.records.accuracy import Accuracy
from edgetpu_pipeline.records.base import Figure, Notice, Record
from edgetpu_pipeline.records.quantization import LayerError


class ConventionScore(Record):
    """The float model's score under one way of preparing its input."""

    flags: str
    metric: str
    score: Figure
    samples: int
    stated: bool = False


class Diagnosis(Record):
    """`findings` has the most important first."""

    subject: str
    findings: tuple[Notice, ...]
    accuracy: Accuracy
    layer_samples: int
    layers: tuple[LayerError, ...]
    conventions: tuple[ConventionScore, ...] = ()
