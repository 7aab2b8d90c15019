"""The keys of [evaluate] that say how a detector's outputs hold boxes."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from edgetpu_pipeline.recipe.base import Listed, Section
from edgetpu_pipeline.recipe.invalidation import Invalidates, Stage
from edgetpu_pipeline.records.detection import Background, BoxFormat, BoxLayout, BoxUnits

MAX_ANCHORS_PER_CELL = 100

_BOXES = Invalidates(Stage.PREPARE, shapes_model=False)
_Pair = tuple[PositiveFloat, PositiveFloat]
_Sizes = Annotated[tuple[_Pair, ...], Field(min_length=1, max_length=MAX_ANCHORS_PER_CELL)]


class BoxKeys(Section):
    """A key that is None or empty was not stated, and is worked out from the model where that is possible."""

    box_layout: Annotated[Literal[BoxLayout, "picodet"] | None, _BOXES] = None
    box_units: Annotated[BoxUnits | None, _BOXES] = None
    box_classes: Annotated[PositiveInt | None, _BOXES] = None
    box_format: Annotated[BoxFormat | None, _BOXES] = None
    box_scores: Annotated[Literal["probabilities", "sigmoid", "softmax"] | None, _BOXES] = None
    box_background: Annotated[Background | None, _BOXES] = None
    anchor_strides: Annotated[tuple[Annotated[float, Field(ge=1)], ...], Listed, _BOXES] = ()
    anchors_per_cell: Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_ANCHORS_PER_CELL)], ...], Listed, _BOXES] = ()
    anchor_sizes: Annotated[tuple[_Sizes, ...], _BOXES] = ()
    anchor_variances: Annotated[_Pair | None, _BOXES] = None

    @property
    def layout(self) -> BoxLayout | None:
        """PicoDet's head is NanoDet's, and stated anchors imply their layout."""
        if self.box_layout == "picodet":
            return "nanodet"
        return self.box_layout or ("anchors" if self.anchor_strides else None)

    @model_validator(mode="after")
    def _keys_belong_together(self) -> Self:
        if self.anchors_per_cell and self.anchor_sizes:
            raise ValueError("should have `anchors_per_cell` or `anchor_sizes`, but not both")
        if len(self.anchor_strides) != len(self.anchors_per_cell or self.anchor_sizes):
            raise ValueError(
                "should have one entry of `anchors_per_cell` or `anchor_sizes` for each of `anchor_strides`"
            )
        if self.anchor_variances and not self.anchor_sizes:
            raise ValueError("should have `anchor_sizes` with `anchor_variances`")
        if self.anchor_strides and self.layout != "anchors":
            raise ValueError(f"should have no anchors with `box_layout` {self.box_layout}")
        return self
