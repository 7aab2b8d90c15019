"""The [data], [preprocess] and [evaluate] sections."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from edgetpu_pipeline.recipe.base import Listed, Location, Section


class DataSection(Section):
    calibration: Location | None = None
    evaluation: Location | None = None
    labels: Location | None = None
    class_names: Location | None = None
    label_offset: int | None = None
    ignore_value: int | None = None
    max_calibration_samples: PositiveInt | None = None
    set_aside: float = Field(default=0.2, gt=0, lt=1)
    seed: int = Field(default=0, ge=0)


class PreprocessSection(Section):
    """A key that is None was not stated, and falls back on the preset."""

    preset: str | None = None
    resize: Literal["stretch", "crop", "letterbox"] | None = None
    mean: Annotated[tuple[float, ...], Listed] | None = None
    std: Annotated[tuple[PositiveFloat, ...], Listed] | None = None
    bgr: bool | None = None


class EvaluateSection(Section):
    metric: Location | None = None
