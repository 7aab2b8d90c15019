"""How a detector's outputs become boxes."""

from typing import Literal

from edgetpu_pipeline.records.base import Record

BoxLayout = Literal[
    "yolov8", "yolov5", "yolox", "nanodet", "nanodet_plus", "boxes_scores", "anchors", "nms_free", "ssd", "fastestdet"
]
BoxFormat = Literal["xyxy", "yxyx", "xywh", "yxhw"]  # Corners, or a centre and a size.
BoxUnits = Literal["pixels", "normalized"]
ScoreActivation = Literal["none", "sigmoid", "softmax"]
Background = Literal["none", "first", "last"]


class BoxDecoder(Record):
    """Describes a model's final outputs, after any tail. `runtime/boxes.py` has each layout's arithmetic."""

    layout: BoxLayout
    height: int  # Of the model's input.
    width: int
    # The positions to read. For "ssd": boxes, classes, scores and count. Where boxes and scores are apart: each
    # level's boxes, finest first, and then each level's scores.
    outputs: tuple[int, ...] = (0,)
    classes: int = 0  # 0 where the outputs hold class numbers, and the graph does not tell either.
    units: BoxUnits = "normalized"
    fields_first: bool = False  # (1, fields, candidates), as against (1, candidates, fields).

    # Of heads that leave their decoding to the application.
    strides: tuple[float, ...] = ()
    anchor_sizes: tuple[tuple[tuple[float, float], ...], ...] = ()  # Each stride's widths and heights, in pixels.
    variances: tuple[float, float] | None = None  # Of SSD's encoding. Without them, offsets and sizes are in pixels.
    box_format: BoxFormat = "xywh"  # For "boxes_scores" and "anchors".
    score_activation: ScoreActivation = "none"  # What still has to be applied to the scores.
    background: Background = "none"  # The column of scores that is no class.

    # What follows each candidate's box and scores.
    keypoints: int = 0
    keypoint_fields: int = 3  # x and y, and perhaps a score.
    keypoint_units: BoxUnits = "pixels"
    prototypes: int | None = None  # The position of the output that mask coefficients weigh.
    prototypes_first: bool = False  # (1, prototypes, height, width), as against channels last.
