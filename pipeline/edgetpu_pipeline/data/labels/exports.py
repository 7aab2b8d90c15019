"""Boxes and classes as CVAT and Edge Impulse export them: one file for all the samples."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from edgetpu_pipeline.data.label_kinds import FoundLabels, LabelledBox, named_boxes, named_labels
from edgetpu_pipeline.data.labels.boxes import finite
from edgetpu_pipeline.data.labels.classes import tidy
from edgetpu_pipeline.data.labels.matching import NameIndex
from edgetpu_pipeline.data.text import glance_at, read_document, read_json
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.support.wording import few


@dataclass
class _Described:
    """What an export says of one file. `split` is the part of the data set that it belongs to."""

    path: str
    split: str = ""
    tags: list[str] = field(default_factory=list)
    objects: list[tuple[str, LabelledBox]] = field(default_factory=list)


def export_format(file: Path) -> str | None:
    suffix = file.suffix.lower()
    text = glance_at(file) if suffix in (".xml", ".labels") else ""
    if suffix == ".xml" and "<annotations" in text and "<object" not in text:
        return "CVAT XML"
    return "Edge Impulse" if suffix == ".labels" and text.lstrip().startswith("{") else None


def read_export(
    file: Path, names: Sequence[str], tasks: Sequence[str], is_own_split: Callable[[str], bool]
) -> FoundLabels | None:
    """Return None if the file has no labels of these samples for any of the tasks."""
    form, index = export_format(file) or "", NameIndex(names)
    try:
        described, order = _from_cvat(file) if form == "CVAT XML" else (list(_from_edge_impulse(read_json(file))), [])
    except (ElementTree.ParseError, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read {file} as {form} labels: {problem}.", "Export it again.") from error
    by_sample = {index.find(each.path): each for each in described if is_own_split(f"{each.split}/{each.path}")}
    samples = [by_sample.get(sample) for sample in range(len(names))]
    if Task.DETECTION in tasks and any(each and each.objects for each in samples):
        return replace(named_boxes([each.objects if each else None for each in samples], file, order), form=form)
    if Task.CLASSIFICATION in tasks and any(each and each.tags for each in samples):
        if several := next((each for each in samples if each and len(set(each.tags)) > 1), None):
            raise InputError(f"{file} gives {several.path} several classes: {few(several.tags)}.", "Keep one for each.")
        return replace(
            named_labels([each.tags[0] if each and each.tags else None for each in samples], file), form=form
        )
    return None


def _from_edge_impulse(stored: dict[str, Any]) -> Iterator[_Described]:
    """info.labels lists `files`, and bounding_boxes.labels has the boxes by file name."""
    by_name = stored.get("boundingBoxes", {})
    for entry in [{"path": name, "boundingBoxes": boxes} for name, boxes in by_name.items()] or stored["files"]:
        label = entry.get("label")
        tag = label.get("label") if isinstance(label, dict) else label
        objects = [
            (tidy(str(box["label"])), _sized(*finite([box[key] for key in ("x", "y", "width", "height")])))
            for box in entry.get("boundingBoxes") or ()
        ]
        # A file with boxes has a label too, which only sums them up.
        tags = [] if objects or tag in (None, "", "-") else [tidy(str(tag))]
        yield _Described(str(entry["path"]), str(entry.get("category", "")), tags, objects)


def _from_cvat(file: Path) -> tuple[list[_Described], list[str]]:
    """Return the images, or the frames of a video as CVAT names them, and the classes in the project's order."""
    root = ElementTree.fromstring(read_document(file).lstrip())
    described = []
    for image in root.findall("image"):
        tags = [tidy(tag.attrib["label"]) for tag in image.findall("tag")]
        objects = [(tidy(shape.attrib["label"]), box) for shape in image if (box := _cvat_box(shape))]
        described.append(_Described(image.attrib["name"], image.get("subset", ""), tags, objects))
    frames: dict[int, _Described] = {}
    for track in root.findall("track"):
        for shape in track:
            number = int(shape.attrib["frame"])
            frame = frames.setdefault(number, _Described(f"frame_{number:06}"))
            if shape.get("outside") != "1" and (box := _cvat_box(shape)):
                frame.objects.append((tidy(track.attrib["label"]), box))
    labels = (label for label in root.iterfind("meta/*/labels/label") if label.findtext("type") != "tag")
    return [*described, *frames.values()], [tidy(label.findtext("name", "")) for label in labels]


def _cvat_box(shape: ElementTree.Element) -> LabelledBox | None:
    """Return the upright box round a shape that has an area."""

    def numbers(*keys: str) -> list[float]:
        return finite([shape.attrib[key] for key in keys])

    match shape.tag:
        case "box":
            left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
            box = LabelledBox(0, left, top, right, bottom)
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            box = LabelledBox(0, x - across, y - down, x + across, y + down)
        case "mask":
            box = _sized(*numbers("left", "top", "width", "height"))
        case "polygon":
            points = finite(shape.attrib["points"].replace(";", ",").split(","))
            box = LabelledBox(0, min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2]))
        case _:
            return None
    return _turned(box, *numbers("rotation")) if "rotation" in shape.attrib else box


def _turned(box: LabelledBox, degrees: float) -> LabelledBox:
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = box.right - box.left, box.bottom - box.top
    across, down = width * cos + height * sin, width * sin + height * cos
    return _sized(box.left + (width - across) / 2, box.top + (height - down) / 2, across, down)


def _sized(left: float, top: float, width: float, height: float) -> LabelledBox:
    return LabelledBox(0, left, top, left + width, top + height)
