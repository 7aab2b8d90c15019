"""What can be told of a build's accuracy without labels."""

from typing import Literal

from edgetpu_pipeline.records.base import Figure, Notice, Record

LossKind = Literal[
    "classes", "mask", "boxes", "keypoints", "outlines", "scores", "coordinates", "embedding", "sequence", "values"
]

# What the points of each kind stand for.
ESTIMATED: dict[LossKind, str] = {
    "classes": "top-1",
    "mask": "IoU",
    "boxes": "mAP50-95",
    "keypoints": "keypoint mAP50-95",
    "outlines": "mask mAP50-95",
    "scores": "F1",
    "coordinates": "R²",
    "embedding": "search accuracy",
    "sequence": "accuracy per step",
    "values": "R²",
}


class LossEstimate(Record):
    """The drop in one output, as estimated from the source's own answers."""

    output: str
    kind: LossKind
    drop: Figure
    interval: tuple[float, float] | None = None  # 95 %, for the choice of samples alone.
    has_labels: bool = False  # Labels score this output, so the gate goes by those.
    blind_spot: str = ""  # Why these samples could not show a loss.
    looks_untrained: bool = False  # The source's scores are like noise, so a drop in them proves nothing.

    @property
    def change(self) -> str:
        """Only a quantized source can be bettered."""
        return f"{'rises' if self.drop.value <= -0.05 else 'drops'} by {abs(self.drop.value):.1f} points"


class ContrastCheck(Record):
    """The loss on dim samples that were set aside, once their pixels are stretched to cover 0 to 255."""

    pixels: tuple[int, int]  # The range that the calibration samples cover.
    worst: LossEstimate


class InputResponse(Record):
    """How far an output moves when one input changes alone, as a share of how far the source's does."""

    input: str
    output: str
    response: Figure
    ignored: bool


class BoxCount(Record):
    """Of the source's boxes, those that the build found and missed; and the build's boxes that the source lacks."""

    name: str
    found: int
    missed: int
    false: int
    confidence_shift: Figure | None = None  # The mean change in the scores of the source's boxes.


class BoxCounts(Record):
    threshold: float
    total: BoxCount
    classes: tuple[BoxCount, ...] = ()  # Those with the most mistakes first.


class Estimate(Record):
    losses: tuple[LossEstimate, ...]
    set_aside: bool = False  # The samples came from those given for calibration, and so are just like them.
    full_contrast: ContrastCheck | None = None
    sample_faults: tuple[Notice, ...] = ()  # Those that the samples set aside share with the rest, and so hide.
    inputs: tuple[InputResponse, ...] = ()
    boxes: BoxCounts | None = None

    @property
    def worst(self) -> LossEstimate | None:
        """The largest loss among the outputs that no labels score."""
        return max((each for each in self.losses if not each.has_labels), key=lambda e: e.drop.value, default=None)
