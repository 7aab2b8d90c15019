"""What every scorer is given, and what it gives back."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.intervals import Interval
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.accuracy import Answer, Metric
from edgetpu_pipeline.records.base import Figure, Notice, Provenance

Size = tuple[int, int]


@dataclass(frozen=True)
class Scoring:
    """One evaluation. Without labels, the reference's answers are the truth."""

    dataset: Dataset
    recipe: Recipe
    provenance: Provenance
    has_reference: bool

    @property
    def labelled(self) -> bool:
        return bool(self.dataset.evaluation and self.dataset.evaluation.labelled)

    @property
    def resizing(self) -> dict[str, Any]:
        """The first image's settings, as the resize functions take them. Plain values were not resized at all."""
        images = (spec.image.model_dump() for spec in self.dataset.inputs if spec.image)
        return next(images, {"resize": "stretch", "height": 1, "width": 1})

    def class_name(self, number: int) -> str:
        names = self.dataset.class_names
        return (names[number] if 0 <= number < len(names) else "") or f"class {number}"

    def metrics(
        self, name: str, compared: tuple[float, float, Interval | None], unit: str = "%", higher_is_better: bool = True
    ) -> list[Metric]:
        """The one metric; or none where it has no value, as with the AP of small objects when there are none."""
        reference, built, interval = compared
        if not math.isfinite(built):
            return []
        metric = Metric(
            name=name,
            against="labels" if self.labelled else "reference",
            higher_is_better=higher_is_better,
            built=Figure(value=built, unit=unit, provenance=self.provenance),
        )
        if not self.has_reference or not math.isfinite(reference):
            return [metric]
        if interval and not higher_is_better:
            interval = (-interval[1], -interval[0])
        drop = reference - built if higher_is_better else built - reference
        comparison = {
            "reference": Figure(value=reference, unit=unit, provenance="cpu"),
            "drop": Figure(value=drop, unit="points" if unit == "%" else unit, provenance=self.provenance),
            "drop_interval": interval,
        }
        return [metric.model_copy(update=comparison)]


@dataclass
class Scores:
    metrics: list[Metric] = field(default_factory=list)
    classes: list[Metric] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    chance: float = 0.0  # What guessing would score in the first metric.


class Scorer(ABC):
    @abstractmethod
    def add(self, sample: Sample, reference: Outputs | None, built: Outputs) -> float:
        """Score one sample. Returns how much worse than the reference the built model did, to rank the worst."""

    @abstractmethod
    def scores(self) -> Scores: ...

    def answer(self, sample: Sample, outputs: Outputs, picture: Size) -> Answer:
        """What a model said, to be shown over a picture of that size."""
        return Answer(text=listed(outputs[0].ravel().tolist()))

    def truth(self, sample: Sample, picture: Size) -> Answer | None:
        return None


def picture_size(sample: Sample) -> Size:
    return sample.size or (1, 1)


def listed(values: list[float] | tuple[float, ...], shown: int = 6) -> str:
    return ", ".join(f"{value:.4g}" for value in values[:shown]) + (", ..." if len(values) > shown else "")


class Unscored(Scorer):
    """For a model whose task is not known. Its outputs are still compared with the reference's."""

    def add(self, sample: Sample, reference: Outputs | None, built: Outputs) -> float:
        return 0.0

    def scores(self) -> Scores:
        return Scores()
