"""Recognizes what follows each candidate's box and scores: keypoints, or the coefficients of a mask."""

import numpy as np

from edgetpu_pipeline.detection.evidence import OutputEvidence, are_scores, units_of
from edgetpu_pipeline.records.detection import BoxDecoder


def fields_before_extras(decoder: BoxDecoder) -> int | None:
    """None for a layout in which nothing follows the box and the scores."""
    return {"yolov8": 4 + decoder.classes, "yolov5": 5 + decoder.classes, "nms_free": 6}.get(decoder.layout)


def with_keypoints_or_masks(decoder: BoxDecoder, evidence: OutputEvidence) -> BoxDecoder:
    if (start := fields_before_extras(decoder)) is None:
        return decoder
    values = evidence.outputs[decoder.outputs[0]]
    rows = values.transpose(0, 2, 1) if decoder.fields_first else values
    if rows.shape[2] - start < 2:
        return decoder
    found = _prototypes(evidence, rows.shape[2] - start) or _keypoints(rows, start)
    return decoder.model_copy(update=found)


def _prototypes(evidence: OutputEvidence, count: int) -> dict[str, object]:
    """The output that is a feature map of the image, with a channel for each coefficient."""
    for position, values in enumerate(evidence.outputs):
        if values.ndim != 4:
            continue
        # Where the shape fits both orders, a final TRANSPOSE shows that the channels come first.
        last = evidence.graph.producer(evidence.graph.outputs[position])
        for first in (True, False) if last and last.kind == "TRANSPOSE" else (False, True):
            channels, height, width = values.shape[1:] if first else np.roll(values.shape[1:], 1)
            if channels == count and abs(width - height * evidence.width / evidence.height) < 1:
                return {"prototypes": position, "prototypes_first": first}
    return {}


def _keypoints(rows: np.ndarray, start: int) -> dict[str, object]:
    """Keypoints lie about their boxes, so they move across the image as the boxes do."""
    extras = rows[..., start:]
    for fields in (3, 2):
        if extras.shape[2] % fields:
            continue
        points = extras.reshape(*extras.shape[:2], -1, fields)
        if are_scores(points[..., 2:]) and all(_move_together(points[..., axis], rows[..., axis]) for axis in (0, 1)):
            units = units_of(points[..., :2])
            return {"keypoints": points.shape[2], "keypoint_fields": fields, "keypoint_units": units}
    return {}


def _move_together(points: np.ndarray, boxes: np.ndarray) -> bool:
    """Whether one coordinate of nearly every keypoint correlates with that of the box."""
    points, boxes = points.reshape(boxes.size, -1), boxes.reshape(-1, 1)
    covariance = ((points - points.mean(axis=0)) * (boxes - boxes.mean())).mean(axis=0)
    return bool(np.mean(covariance > 0.3 * points.std(axis=0) * boxes.std()) > 0.75)
