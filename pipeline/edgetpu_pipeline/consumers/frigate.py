"""Frigate's Edge TPU detector. It feeds raw RGB bytes, and has two ways to read a model's outputs."""

import json
from dataclasses import dataclass, replace
from typing import ClassVar

from edgetpu_pipeline.consumers.base import Consumer, Delivery, File, SsdConsumer, Subject, sole_image, unreadable
from edgetpu_pipeline.consumers.yolo_head import flatten_head, has_standard_head, with_large_join_last, with_safe_logits
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe.model import OutputSection
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.rewrites.tail.split import Split

_CONFIG = """\
# Merge this into Frigate's config.yml, and copy the files that it names to /config/model_cache.
{release}detectors:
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
_NEEDS_RELEASE = "# On a Coral, yolo-generic needs Frigate 0.17 or later.\n"
_NO_ATTRIBUTES = "  attributes_map: {}  # Else a face or a license plate counts only as part of a person or a car.\n"
_TRACK = "\nobjects:\n  track:  # Frigate ignores the classes that are not listed here.\n"
_MOST_TRACKED = 20  # A model with more classes is a general one, of which few are wanted.
_OWNERS = {"face": {"person"}, "license_plate": {"car", "motorcycle"}}


@dataclass(frozen=True)
class _Frigate(Consumer):
    title = "Frigate"
    numbers_labels = True
    model_type: ClassVar[str]
    release: ClassVar[str] = ""

    def _files(self) -> tuple[File, ...]:
        subject, image = self.subject, sole_image(self.subject, self.title)
        size, path = {"width": image.width, "height": image.height}, _quoted_path(subject.compiled_name)
        config = _CONFIG.format(release=self.release, model_type=self.model_type, path=path, **size)
        if names := [name for name in dict.fromkeys(" ".join(name.split()) for name in subject.class_names) if name]:
            config += f"  labelmap_path: {_quoted_path(subject.labels_name)}\n"
            if any(name in names and owners.isdisjoint(names) for name, owners in _OWNERS.items()):
                config += _NO_ATTRIBUTES
            tracked = ["person"] if "person" in names and len(names) > _MOST_TRACKED else names
            config += _TRACK + "".join(f"    - {json.dumps(name, ensure_ascii=False)}\n" for name in tracked)
        return (*super()._files(), ("consumer", f"{subject.name}_frigate.yml", config.encode()))

    def _notices(self) -> tuple[Notice, ...]:
        notices, image = [], sole_image(self.subject, self.title)
        if not self.subject.class_names:
            message = "The model's classes have no names, so Frigate will use its own: COCO's, numbered 0 to 90."
            notices.append(Notice(code="no-class-names", message=message, remedy="Set `class_names` under [data]."))
        if image.width != image.height:
            message = (
                f"Frigate stretches square regions of a frame to fit the input, which is {image.width} wide and "
                f"{image.height} high. The accuracy here was measured without that distortion."
            )
            remedy = "Build the model with a square input, such as 320 by 320."
            notices.append(Notice(code="frigate-input-not-square", message=message, remedy=remedy))
        return tuple(notices)


@dataclass(frozen=True)
class FrigateYolo(_Frigate):
    """Frigate decodes the head by itself. The tail is still written, since accuracy is measured through it."""

    model_type = "yolo-generic"
    release = _NEEDS_RELEASE
    output_types = ("int8",)  # Frigate subtracts the zero point in the tensor's own type, which wraps in uint8.
    tails = ("split",)

    def shape(self, split: Split) -> Split:
        assert self.boxes
        return flatten_head(split, self.boxes)

    def deliver(self, body: Graph, tail: Graph | None) -> Delivery:
        body, on_host = with_large_join_last(with_safe_logits(body))
        delivery = super().deliver(body, tail)
        if not on_host:
            return delivery
        message = (
            "At this input size, the two flat tensors that Frigate reads are too large for the Edge TPU. So the host "
            "joins the head's feature maps into them, which only copies bytes."
        )
        remedy = "A smaller input, such as 320 by 320, is much faster, and Frigate crops regions to suit it."
        notice = Notice(code="frigate-head-joined-on-host", message=message, remedy=remedy)
        return replace(delivery, tail_operators=on_host, notices=(*delivery.notices, notice))


@dataclass(frozen=True)
class FrigateSsd(_Frigate, SsdConsumer):
    model_type = "ssd"


def frigate(subject: Subject, stated: OutputSection, source: Graph) -> Consumer:
    sole_image(subject, _Frigate.title)
    if subject.boxes is None:
        raise unreadable(subject, _Frigate.title, "a detector's boxes")
    if stated.frigate_model_type != "ssd" and has_standard_head(source, subject.boxes):
        return FrigateYolo(subject, stated)
    if stated.frigate_model_type == "yolo-generic":
        raise InputError(
            "Frigate's yolo-generic reads only boxes and classes, from 16 bins a side at strides 8, 16 and 32.",
            "Leave out --frigate-model-type, and the model is built as ssd.",
        )
    return FrigateSsd(subject, stated)


def _quoted_path(name: str) -> str:
    return json.dumps(f"/config/model_cache/{name}", ensure_ascii=False)
