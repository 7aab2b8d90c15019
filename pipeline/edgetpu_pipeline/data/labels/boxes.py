"""Boxes in COCO JSON, YOLO text and Pascal VOC XML."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from edgetpu_pipeline.data.label_kinds import Boxes, FoundLabels, LabelledBox, named_boxes
from edgetpu_pipeline.data.labels.classes import tidy
from edgetpu_pipeline.data.labels.matching import NameIndex
from edgetpu_pipeline.data.labels.shapes import coco_shape, yolo_shape
from edgetpu_pipeline.data.text import glance_at, read_document, read_json, read_text
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Task

_SHARE_SLACK = 0.5  # Tools let boxes reach beyond the picture. Beyond this, the numbers are pixels.
_VOC_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def is_coco(file: Path) -> bool:
    return file.suffix.lower() == ".json" and '"annotations"' in glance_at(file)


def read_coco(file: Path, names: Sequence[str]) -> FoundLabels | None:
    """Read COCO JSON. Return None if the file describes none of the samples."""
    stored = read_json(file)
    try:
        index = NameIndex(names)
        samples = {_id(image["id"]): index.find(str(image["file_name"])) for image in stored["images"]}
        objects: dict[int, list[LabelledBox]] = {sample: [] for sample in samples.values() if sample is not None}
        for annotation in stored["annotations"]:
            if (sample := samples[_id(annotation["image_id"])]) is not None:
                objects[sample].append(_coco_box(annotation))
        categories = _coco_categories(stored, {box.category for boxes in objects.values() for box in boxes})
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is not COCO detection JSON: {problem}.", "Export it again as COCO.") from error
    labels = [Boxes(tuple(objects[sample]), True) if sample in objects else None for sample in range(len(names))]
    return FoundLabels(Task.DETECTION, file, labels, categories, form="COCO JSON") if objects else None


def _id(value: Any) -> str:
    """Exporters write the same id as 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _coco_box(annotation: dict[str, Any]) -> LabelledBox:
    left, top, width, height = finite(annotation["bbox"])
    (area,) = finite([annotation.get("area") or width * height])
    crowd = bool(int(annotation.get("iscrowd") or 0))
    corners = (left, top, left + width, top + height)
    return LabelledBox(int(annotation["category_id"]), *corners, area, crowd, shape=coco_shape(annotation))


def _coco_categories(stored: dict[str, Any], used: set[int]) -> dict[int, str]:
    categories = stored["categories"]
    # Roboflow lists the parent of all classes as class 0, which no model has.
    parents = {each.get("supercategory") for each in categories if int(each["id"]) != 0}
    names = {int(each["id"]): tidy(str(each["name"])) for each in categories}
    if names.get(0) in parents - {None} and 0 not in used:
        del names[0]
    if unknown := used - names.keys():
        raise ValueError(f"`categories` lacks the id {min(unknown)}")
    return names


def read_yolo(files: Sequence[Path | None], origin: Path) -> FoundLabels:
    """Read YOLO text files. An image without a file has no objects."""
    return FoundLabels(Task.DETECTION, origin, [Boxes(_yolo_boxes(file) if file else (), False) for file in files])


def _yolo_boxes(file: Path) -> tuple[LabelledBox, ...]:
    boxes = []
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        if cells := line.partition("#")[0].split():
            try:
                boxes.append(_yolo_box(finite(cells)))
            except ValueError as error:
                raise InputError(
                    f"Line {number} of {file} is not a YOLO box: {line.strip()[:80]!r}.",
                    "Write `class x y width height` with spaces: the centre and the size, as shares from 0 to 1.",
                ) from error
    return tuple(boxes)


def _yolo_box(numbers: list[float]) -> LabelledBox:
    """Parse a line: the class, then a polygon or a box. A score or key points may follow the box."""
    category, *values = numbers
    if (shape := yolo_shape(values)) and shape.polygons:
        corners = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        x, y, width, height = values[:4]
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    in_picture = min(corners) >= -_SHARE_SLACK and max(corners) <= 1 + _SHARE_SLACK
    if not (category.is_integer() and in_picture and corners[0] <= corners[2] and corners[1] <= corners[3]):
        raise ValueError
    return LabelledBox(int(category), *corners, shape=shape)


def read_voc(files: Sequence[Path | None], origin: Path) -> FoundLabels:
    return named_boxes([_voc_objects(file) if file else None for file in files], origin)


def _voc_objects(file: Path) -> list[tuple[str, LabelledBox]]:
    try:
        root = ElementTree.fromstring(read_document(file).lstrip())
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError("its root is not <annotation>")
        return [_voc_object(element) for element in root.findall("{*}object")]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not Pascal VOC XML: {error}.", "Fix it, or export it again.") from error


def _voc_object(element: ElementTree.Element) -> tuple[str, LabelledBox]:
    name = tidy(element.findtext("{*}name", ""))
    corners = [element.findtext(f"{{*}}bndbox/{{*}}{corner}", "").strip() for corner in _VOC_CORNERS]
    if not name or not all(corners):
        raise ValueError("an <object> lacks its <name>, or a corner of its <bndbox>")
    left, top, right, bottom = finite(corners)
    difficult = element.findtext("{*}difficult", "").strip().casefold() in ("1", "true")
    return name, LabelledBox(0, left, top, right, bottom, difficult=difficult)


def finite(values: Sequence[Any]) -> list[float]:
    numbers = [float(value) for value in values]
    if not all(map(math.isfinite, numbers)):
        raise ValueError("a number is not finite")
    return numbers
