"""The [data], [preprocess] and [evaluate] sections."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from edgetpu_pipeline.recipe.base import Listed, Location, Section
from edgetpu_pipeline.records.preprocessing import Interpolation, Resize

Preset = Literal[
    "raw", "unit", "mobilenet", "inception", "efficientnet-lite", "imagenet", "torchvision", "caffe", "yolo"
]


class DataSection(Section):
    calibration: Location | None = None
    evaluation: Location | None = None
    labels: Location | None = None
    label_columns: Annotated[tuple[str, ...], Listed] = ()
    class_names: Location | None = None
    label_offset: int | None = None
    ignore_value: int | None = None
    max_calibration_samples: PositiveInt = 1000
    max_evaluation_samples: PositiveInt = 50_000
    set_aside: float = Field(default=0.2, gt=0, lt=1)
    seed: int = Field(default=0, ge=0)


class InputSection(Section):
    """How samples become one input. A key that is None was not stated, and falls back on the preset."""

    preset: Preset | None = None
    size: Annotated[tuple[PositiveInt, ...], Listed, Field(min_length=1, max_length=2)] | None = None
    resize: Resize | None = None
    interpolation: Interpolation | None = None
    crop_share: Annotated[float, Field(gt=0, le=1)] | None = None
    pad_value: Annotated[int, Field(ge=0, le=255)] | None = None
    mean: Annotated[tuple[float, ...], Listed] | None = None
    std: Annotated[tuple[PositiveFloat, ...], Listed] | None = None
    bgr: bool | None = None
    layout: Literal["nhwc", "nchw"] | None = None
    arrays: Literal["pixels", "normalized", "values"] | None = None


class PreprocessSection(InputSection):
    """What holds for every image input, and under `inputs` what holds for one, by its name."""

    inputs: dict[str, InputSection] = Field(default_factory=dict)


class EvaluateSection(Section):
    metric: Location | None = None
    higher_is_better: bool = True  # Of `metric`.
    output: str | None = None  # The one that the labels describe, where a model has several.
    box_layout: Literal["yolov8", "yolov5", "nms_free", "ssd", "fastestdet"] | None = None
    box_units: Literal["pixels", "normalized"] | None = None
    box_classes: PositiveInt | None = None
