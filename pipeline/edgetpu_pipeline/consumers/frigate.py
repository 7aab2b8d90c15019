"""Frigate's Edge TPU detector. It feeds raw RGB bytes, and has two ways to read a model's outputs."""

import json
from dataclasses import dataclass
from typing import ClassVar

from edgetpu_pipeline.consumers.base import Consumer, Delivery, File, SsdConsumer, Subject, sole_image, unreadable
from edgetpu_pipeline.consumers.yolo_head import flatten_head, has_standard_head, with_safe_logits
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe.model import OutputSection
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.rewrites.tail.split import Split

_CONFIG = """\
# Merge this into Frigate's config.yml, and copy the files that it names to /config/model_cache.
detectors:
  coral:
    type: edgetpu
    device: usb  # or pci

model:
  model_type: {model_type}
  width: {width}
  height: {height}
  input_tensor: nhwc
  input_pixel_format: rgb
  input_dtype: int
  path: {path}
"""


@dataclass(frozen=True)
class _Frigate(Consumer):
    title = "Frigate"
    numbers_labels = True
    model_type: ClassVar[str]

    def _files(self) -> tuple[File, ...]:
        subject, image = self.subject, sole_image(self.subject, self.title)
        path = _quoted_path(subject.compiled_name)
        config = _CONFIG.format(model_type=self.model_type, width=image.width, height=image.height, path=path)
        if subject.class_names:
            config += f"  labelmap_path: {_quoted_path(subject.labels_name)}\n"
        return (*super()._files(), ("consumer", f"{subject.name}_frigate.yml", config.encode()))

    def _notices(self) -> tuple[Notice, ...]:
        if self.subject.class_names:
            return ()
        message = "The model's classes have no names, so Frigate will use its own: COCO's, numbered 0 to 90."
        return (Notice(code="no-class-names", message=message, remedy="Set `class_names` under [data]."),)


@dataclass(frozen=True)
class FrigateYolo(_Frigate):
    """Frigate decodes the head by itself. The tail is still written, since accuracy is measured through it."""

    model_type = "yolo-generic"
    output_types = ("int8",)  # Frigate subtracts the zero point in the tensor's own type, which wraps in uint8.
    tails = ("split",)

    def shape(self, split: Split) -> Split:
        assert self.boxes
        return flatten_head(split, self.boxes)

    def deliver(self, body: Graph, tail: Graph | None) -> Delivery:
        return super().deliver(with_safe_logits(body), tail)


@dataclass(frozen=True)
class FrigateSsd(_Frigate, SsdConsumer):
    model_type = "ssd"


def frigate(subject: Subject, stated: OutputSection, source: Graph) -> Consumer:
    sole_image(subject, _Frigate.title)
    if subject.boxes is None:
        raise unreadable(subject, _Frigate.title, "a detector's boxes")
    return (FrigateYolo if has_standard_head(source, subject.boxes) else FrigateSsd)(subject, stated)


def _quoted_path(name: str) -> str:
    return json.dumps(f"/config/model_cache/{name}", ensure_ascii=False)
