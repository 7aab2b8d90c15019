"""How a detector's outputs become boxes."""

from typing import Literal

from edgetpu_pipeline.records.base import Record

BoxLayout = Literal["yolov8", "yolov5", "nms_free", "ssd", "fastestdet"]


class BoxDecoder(Record):
    """Describes a model's final outputs, after any tail. `runtime/boxes.py` has each layout's arithmetic."""

    layout: BoxLayout
    height: int  # Of the model's input.
    width: int
    outputs: tuple[int, ...] = (0,)  # The positions to read. For "ssd": boxes, classes, scores and count.
    classes: int = 0  # 0 where the outputs do not tell, since they hold class numbers.
    units: Literal["pixels", "normalized"] = "normalized"
    fields_first: bool = False  # (1, fields, candidates), as against (1, candidates, fields).
