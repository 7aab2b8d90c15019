"""What every part of a report is made of."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

from edgetpu_pipeline.support.wording import amount

Provenance = Literal["edgetpu", "cpu", "compiler", "predicted"]

PROVENANCE_WORDS: dict[Provenance, str] = {
    "edgetpu": "measured on the Edge TPU",
    "cpu": "measured on the CPU",
    "compiler": "reported by the compiler",
    "predicted": "predicted",
}


class Task(StrEnum):
    """What a model is for. Recipes and reports store the plain string, which compares equal to its member."""

    CLASSIFICATION = "classification"
    SEGMENTATION = "segmentation"
    DETECTION = "detection"
    REGRESSION = "regression"
    OTHER = "other"


class Record(BaseModel):
    """Frozen, and strict JSON: stages keep infinities and NaN out of what they record."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class Figure(Record):
    """A number, and how it was obtained."""

    value: int | float
    unit: str = ""
    provenance: Provenance


class Notice(Record):
    """Something that the user should know. `code` is stable, for scripts."""

    code: str
    message: str
    remedy: str = ""
    level: Literal["info", "warning"] = "warning"


class Gate(Record):
    """One condition on a build. Without a figure it is not checked, which is not the same as passed."""

    name: str
    status: Literal["passed", "failed", "not_checked"]
    figure: Figure | None = None
    limit: float | None = None
    message: str
    remedy: str = ""


def figure_text(figure: Figure) -> str:
    return amount(figure.value, figure.unit)


def rough_span(low: Figure, high: Figure) -> str:
    """Format an estimate's range, with no more digits than it can support."""
    ends = (f"{end.value:,.{0 if end.value >= 10 else 1}f}" for end in (low, high))
    return "\N{EN DASH}".join(ends) + f" {high.unit}"
