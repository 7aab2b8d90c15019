"""Ultralytics' `predict` and `val`. They run one file, and learn the task and the class names from its metadata."""

import math
from dataclasses import dataclass, replace
from typing import Any

from edgetpu_pipeline.consumers.base import Consumer, Delivery, File, sole_image, unreadable
from edgetpu_pipeline.consumers.metadata import describing
from edgetpu_pipeline.detection.operators import ultralytics_decoder, with_ultralytics_outputs
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Quantization, Tensor
from edgetpu_pipeline.graph.attachments import description_in
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.rewrites.input.pixels import with_unit_input
from edgetpu_pipeline.rewrites.tail.join import bind_tail, with_quantized_outputs
from edgetpu_pipeline.rewrites.versions import set_versions

_BOX_LIMIT = 4  # Positions and scores lie in 0 to 1, or a little outside.
_FEATURE_LIMIT = 32  # Mask coefficients, prototypes and logits.
_UNNAMED_CLASSES = 128  # An NMS-free output does not show how many classes there are.
_KEPT_KEYS = ("description", "author", "license", "version", "stride")
_EXAMPLE = '''\
"""Needs ultralytics, tflite-runtime and libedgetpu. The model's name must keep its ending, _edgetpu.tflite."""

import sys

from ultralytics import YOLO

model = YOLO({path!r}, task={task!r})
model.predict(sys.argv[1], imgsz={size}, save=True)
'''


@dataclass(frozen=True)
class Ultralytics(Consumer):
    title = "Ultralytics"
    input_types = ("int8",)  # It feeds floats to any other type.
    output_types = ("int8",)
    tails = ("inline",)

    def __post_init__(self) -> None:
        super().__post_init__()
        sole_image(self.subject, self.title, channels=(3, 1))
        boxes, shapes = self.subject.boxes, self.subject.output_shapes
        if boxes.layout == "ssd" if boxes else [len(shape) for shape in shapes] != [2]:
            raise unreadable(self.subject, self.title, "a YOLO's candidate boxes or a classifier's scores")
        if boxes and self._extra_fields and self._task == "detect":  # It would take them for class scores.
            raise InputError(
                f"Each box has {self._extra_fields} values after its scores, which are neither keypoints nor a mask's.",
                "If they are class scores, state `box_classes` under [evaluate]. Else leave out --for.",
            )

    @property
    def boxes(self) -> BoxDecoder | None:
        return self.subject.boxes and ultralytics_decoder(self.subject.boxes)

    def adapt(self, source: Graph) -> Graph:
        boxes = self.subject.boxes
        return with_ultralytics_outputs(source, boxes) if boxes else source

    def deliver(self, body: Graph, tail: Graph | None) -> Delivery:
        body = set_versions(with_unit_input(body))  # It quantizes values from 0 to 1 by the input's scale.
        return super().deliver(body.but(envelope=replace(body.envelope, archive=self._archive())), tail)

    @property
    def _extra_fields(self) -> int:
        """How many values follow each candidate's box and scores."""
        boxes = self.subject.boxes
        if not boxes or boxes.layout not in ("yolov8", "nms_free"):
            return 0
        fields = self.subject.output_shapes[boxes.outputs[0]][1 if boxes.fields_first else 2]
        return fields - (4 + boxes.classes if boxes.layout == "yolov8" else 6)

    @property
    def _task(self) -> str:
        if not (boxes := self.boxes):
            return "classify"
        if boxes.prototypes is not None:
            return "segment"
        return "pose" if boxes.keypoints else "obb" if self._extra_fields == 1 else "detect"

    @property
    def _class_names(self) -> tuple[str, ...]:
        boxes, names = self.subject.boxes, self.subject.class_names
        count = (boxes.classes if boxes else self.subject.output_shapes[0][1]) or len(names) or _UNNAMED_CLASSES
        return (*names[:count], *(f"class{index}" for index in range(len(names), count)))

    def _bound(self, tail: Graph, body: Graph) -> Graph:
        """It multiplies every output by its scale, and a float tensor's is 0. So the tail ends in 16 bits."""
        bound = bind_tail(tail, body)
        return with_quantized_outputs(bound, "int16", {y: self._qparams(y) for y in bound.outputs if y.is_float})

    def _qparams(self, output: Tensor) -> Quantization:
        limit = _BOX_LIMIT if self._task in ("detect", "pose", "obb") else _FEATURE_LIMIT
        if self.boxes and self.boxes.layout == "nms_free" and output.rank == 3:
            limit = max(limit, len(self._class_names))
        return Quantization.of(2.0 ** (math.ceil(math.log2(limit)) - 15))  # A power of two holds class numbers exactly.

    def _archive(self) -> bytes:
        image, inherited = sole_image(self.subject, self.title, (3, 1)), description_in(self.subject.archive)
        description: dict[str, Any] = {"stride": 32}
        if self.boxes and self.boxes.keypoints:
            description["kpt_shape"] = [self.boxes.keypoints, 3]
        description |= {key: inherited[key] for key in _KEPT_KEYS if isinstance(inherited.get(key), str | int | list)}
        description |= {
            "task": self._task,
            "batch": 1,
            "imgsz": [image.height, image.width],
            "channels": image.channels,
            "names": dict(enumerate(self._class_names)),
            "end2end": int(bool(self.boxes and self.boxes.layout == "nms_free")),
        }
        return describing(description)

    def _files(self) -> tuple[File, ...]:
        size = list(self.subject.inputs[0].shape[1:3])
        example = _EXAMPLE.format(path=self.subject.compiled_name, task=self._task, size=size)
        return (*super()._files(), ("consumer", f"{self.subject.name}_ultralytics.py", example.encode()))
