"""An object's keypoints and outline, in COCO JSON and YOLO text."""

import math
from collections.abc import Sequence
from typing import Any

from edgetpu_pipeline.data.label_kinds import RunLengths, Shape

MAX_MASK_PIXELS = 1 << 28


def coco_shape(annotation: dict[str, Any]) -> Shape | None:
    """Raises ValueError or TypeError for keypoints or a segmentation that is malformed."""
    keypoints, outline = _numbers(annotation.get("keypoints") or ()), annotation.get("segmentation") or ()
    if len(keypoints) % 3:
        raise ValueError("`keypoints` should hold x, y and visibility for each point")
    if isinstance(outline, dict):
        return Shape(keypoints, run_lengths=_run_lengths(outline))
    # Some exporters leave out the list around a lone polygon. One with under three corners has no area.
    polygons = [outline] if outline and not isinstance(outline[0], list) else outline
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("a polygon of `segmentation` should hold x and y for each corner")
    kept = tuple(_numbers(polygon) for polygon in polygons if len(polygon) >= 6)
    return Shape(keypoints, kept) if keypoints or kept else None


def yolo_shape(values: Sequence[float]) -> Shape | None:
    """From what follows the class: a polygon, or else a box and perhaps a score or keypoints."""
    if len(values) > 6 and (len(values) - 4) % 3 == 0 and set(values[6::3]) <= {0, 1, 2}:
        return Shape(keypoints=tuple(values[4:]))
    return Shape(polygons=(tuple(values),)) if len(values) >= 6 and len(values) % 2 == 0 else None


def _run_lengths(stored: dict[str, Any]) -> RunLengths:
    """The runs are checked here, since pycocotools trusts them to fill the mask exactly."""
    height, width = map(int, stored["size"])
    counts = stored["counts"]
    runs = _unpacked(counts) if isinstance(counts, str) else tuple(map(int, counts))
    if min(height, width, *runs) < 0 or not 0 < sum(runs) == height * width <= MAX_MASK_PIXELS:
        raise ValueError("the `counts` of a `segmentation` do not add up to its `size`")
    return RunLengths(height, width, runs)


def _unpacked(text: str) -> tuple[int, ...]:
    """Each character holds five bits of a signed number, which from the fourth on is relative to the last but one."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - ord("0")
        if not 0 <= bits < 64 or shift > 30:
            raise ValueError("the `counts` of a `segmentation` are not in COCO's encoding")
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            value -= 1 << shift if bits & 16 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return tuple(runs)


def _numbers(values: Sequence[Any]) -> tuple[float, ...]:
    numbers = tuple(map(float, values))
    if not all(map(math.isfinite, numbers)):
        raise ValueError("a keypoint or a polygon's corner is not finite")
    return numbers
