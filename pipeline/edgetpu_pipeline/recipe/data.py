"""The [data], [preprocess] and [evaluate] sections."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from edgetpu_pipeline.recipe.base import Listed, Location, Section
from edgetpu_pipeline.recipe.boxes import BoxKeys
from edgetpu_pipeline.recipe.invalidation import (
    EVALUATE,
    PREPARE,
    QUANTIZE,
)
from edgetpu_pipeline.records.preprocessing import Interpolation, Resize

Preset = Literal[
    "raw", "unit", "mobilenet", "inception", "efficientnet-lite", "imagenet", "torchvision", "caffe", "yolo"
]
# Samples are read anew by every build, and their hashes and class names are in the keys of the earlier stages.
_SAMPLES = EVALUATE


class DataSection(Section):
    calibration: Annotated[Location | None, _SAMPLES] = None
    evaluation: Annotated[Location | None, _SAMPLES] = None
    labels: Annotated[Location | None, _SAMPLES] = None
    label_columns: Annotated[tuple[str, ...], Listed, _SAMPLES] = ()
    class_names: Annotated[Location | None, _SAMPLES] = None
    label_offset: Annotated[int | None, _SAMPLES] = None
    ignore_value: Annotated[int | None, _SAMPLES] = None
    max_calibration_samples: Annotated[PositiveInt, _SAMPLES] = 1000
    max_evaluation_samples: Annotated[PositiveInt, _SAMPLES] = 50_000
    set_aside: Annotated[float, _SAMPLES] = Field(default=0.2, gt=0, lt=1)
    state: Annotated[tuple[str, ...], Listed, PREPARE] = ()  # Each is INPUT=OUTPUT.
    seed: Annotated[int, _SAMPLES] = Field(default=0, ge=0)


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
    bit_depth: Annotated[int, Field(ge=8, le=32)] | None = None
    sample_rate: Annotated[int, Field(ge=100, le=1_000_000)] | None = None
    amplitude: PositiveFloat | None = None


class PreprocessSection(InputSection):
    """What holds for every image input, and under `inputs` what holds for one, by its name."""

    inputs: dict[str, InputSection] = Field(default_factory=dict)


class EvaluateSection(BoxKeys):
    metric: Annotated[Location | None, EVALUATE] = None
    higher_is_better: Annotated[bool, EVALUATE] = True  # Of `metric`.
    output: Annotated[str | None, EVALUATE] = None  # The one that the labels describe, where a model has several.
    logits: Annotated[tuple[str, ...], Listed, QUANTIZE] = ()  # The outputs that a sigmoid follows in the application.
    score_threshold: Annotated[float, EVALUATE] = Field(default=0.25, gt=0, lt=1)  # Of a detector, in the application.
