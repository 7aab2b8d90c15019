"""Recognizes the heads that give each candidate's box and scores in one output: the YOLOs and FastestDet."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edgetpu_pipeline.detection.chosen_classes import CHOOSING, chosen_classes
from edgetpu_pipeline.detection.evidence import (
    LEAST_CANDIDATES,
    RARE_SCORE,
    SLACK,
    LayoutMatch,
    OutputEvidence,
    are_scores,
    are_whole,
    leading_scores,
    tables,
    units_of,
    unlike_scores,
)
from edgetpu_pipeline.runtime.boxes import anchors

_ANCHORS_PER_CELL = 3
_OFFSETS = "the boxes are offsets from their cells, and not places in the image"


def yolo_matches(evidence: OutputEvidence) -> Iterator[LayoutMatch]:
    for position, values in enumerate(evidence.outputs):
        if values.ndim == 4:
            yield from _grids(evidence, values, position)
        for fields_first, rows in tables(values):
            if rows.shape[2] >= 5:
                yield from _table(evidence, rows, {"outputs": (position,), "fields_first": fields_first})


def _table(evidence: OutputEvidence, rows: np.ndarray, given: dict[str, Any]) -> Iterator[LayoutMatch]:
    candidates, fields = rows.shape[1:]
    units = evidence.stated.box_units or units_of(rows[..., :4])
    given = given | {"units": units}
    is_scored = candidates >= LEAST_CANDIDATES and are_scores(rows[..., 4])
    is_centred = evidence.distance_from_the_middle(rows[..., :2], units) < 0.25
    has_boxes = is_scored and rows[..., 2:4].min() >= -SLACK and is_centred
    wrong = unlike_scores(rows[..., 4]) or (_OFFSETS if _are_offsets(evidence, rows) else "")
    misplaced = wrong or evidence.misplaced(rows[..., :2], units)
    if fields >= 6:
        yield from _yolox(evidence, rows, given, is_scored)
        was_chosen = any(op.kind in CHOOSING for op in evidence.graph.operators) or _are_ranked(rows)
        decoder = evidence.decoder("nms_free", classes=chosen_classes(evidence, rows), **given)
        yield LayoutMatch(decoder, are_scores(rows[..., 4]) and was_chosen, contradiction=wrong or _unlike_chosen(rows))
        classes = leading_scores(rows[..., 5:])
        has_objectness = classes > 0 and _has_objectness(evidence, rows[..., : 5 + classes], given["fields_first"])
        lacking = "" if has_objectness else _lacks_objectness(rows[..., : 5 + classes], given["fields_first"])
        decoder = evidence.decoder("yolov5", classes=classes or fields - 5, **given)
        yield LayoutMatch(decoder, has_boxes and has_objectness, fields - 5, misplaced or lacking)
    if fields >= 6 and _has_anchors(evidence, rows):
        misplaced = misplaced or "the head has three anchors for each cell, so its fifth value is objectness"
    classes = leading_scores(rows[..., 4:], are_rare=True) or leading_scores(rows[..., 4:])
    decoder = evidence.decoder("yolov8", classes=classes or fields - 4, **given)
    yield LayoutMatch(decoder, has_boxes, fields - 4, misplaced)


def _yolox(evidence: OutputEvidence, rows: np.ndarray, given: dict[str, Any], is_scored: bool) -> Iterator[LayoutMatch]:
    if strides := evidence.strides(rows.shape[1]):
        classes, most = leading_scores(rows[..., 5:]), rows.shape[2] - 5
        decoder = evidence.decoder("yolox", classes=classes or most, strides=strides, **given | {"units": "pixels"})
        wrong = unlike_scores(rows[..., 4])
        if _follow_the_grid(evidence, rows) or units_of(rows[..., :2]) == "pixels":
            wrong = "the boxes are places in the image already, and not offsets from their cells"
        # Offsets are spread around the cell's middle, and the logarithms of sizes are not probabilities.
        is_plausible = is_scored and classes == most and abs(np.median(rows[..., :2]) - 0.5) < 1
        yield LayoutMatch(decoder, is_plausible and _are_offsets(evidence, rows), most, wrong)


def _grids(evidence: OutputEvidence, values: np.ndarray, position: int) -> Iterator[LayoutMatch]:
    for cells in (values, values.transpose(0, 2, 3, 1)):
        if (classes := cells.shape[3] - 5) > 0:
            is_softmax = are_scores(cells[..., 5:]) and abs(np.median(cells[..., 5:].sum(axis=3)) - 1) < 0.25
            is_plausible = are_scores(cells[..., 0]) and is_softmax and not are_scores(cells[..., 1:5])
            decoder = evidence.decoder("fastestdet", classes=classes, outputs=(position,))
            yield LayoutMatch(decoder, is_plausible, classes, unlike_scores(cells[..., 0]))


def _follow_the_grid(evidence: OutputEvidence, rows: np.ndarray) -> bool:
    """Whether the first field grows from cell to cell along a row, as a place in the image does."""
    decoder = evidence.decoder("yolox", strides=evidence.strides(rows.shape[1])[:1])
    columns = anchors(decoder.model_dump())[:, 0]
    firsts = rows[:, : len(columns), 0].mean(axis=0)
    return bool(np.mean((firsts - firsts.mean()) * (columns - columns.mean())) > 0.5 * firsts.std() * columns.std())


def _are_offsets(evidence: OutputEvidence, rows: np.ndarray) -> bool:
    """Whether there is a box for each cell, which is neither in pixels nor in shares of the image."""
    if not evidence.strides(rows.shape[1]) or units_of(rows[..., :2]) == "pixels" or _follow_the_grid(evidence, rows):
        return False
    return bool(np.mean(np.abs(rows[..., :4] - 0.5) > 0.5 + SLACK) > 0.2)


def _are_ranked(rows: np.ndarray) -> bool:
    return bool(np.all(np.diff(rows[..., 4]) <= 0)) and are_whole(rows[..., 5]) and bool(rows[..., 4].any())


def _unlike_chosen(rows: np.ndarray) -> str:
    scored = rows[rows[..., 4] > 0]
    if len(scored) and np.mean((scored[:, 2:4] < scored[:, :2]).any(axis=1)) > 0.5:
        return "the first four values are not corners: most boxes would end before they begin"
    return ""


def _has_anchors(evidence: OutputEvidence, rows: np.ndarray) -> bool:
    return bool(evidence.strides(rows.shape[1] / _ANCHORS_PER_CELL)) and not evidence.strides(rows.shape[1])


def _has_objectness(evidence: OutputEvidence, rows: np.ndarray, fields_first: bool) -> bool:
    """Heads with anchors have objectness. So does any head whose class scores are high even on the background."""
    if _has_anchors(evidence, rows) or rows[..., 4].min() > 1 - SLACK:  # YOLOv6 fills the column with ones.
        return True
    return not fields_first and bool(np.median(rows[..., 4]) < RARE_SCORE < np.median(rows[..., 5:].max(axis=2)))


def _lacks_objectness(rows: np.ndarray, fields_first: bool) -> str:
    """An untrained head with objectness starts its class scores near 0.01, so those have to be rarer still."""
    if rows.shape[2] > 5 and np.median(rows[..., 4:], axis=(0, 1)).max() < (RARE_SCORE if fields_first else 0.002):
        return "the class scores are near 0 on the background, as in a head that has no objectness"
    return ""
