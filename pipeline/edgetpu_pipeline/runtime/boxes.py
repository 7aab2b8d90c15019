"""Turns a detector's outputs into boxes. It needs only NumPy, and runs on Python 3.7."""

from typing import Any, Dict, List, Sequence, Tuple

import numpy as np

Decoder = Dict[str, Any]
Detections = Tuple[np.ndarray, np.ndarray, np.ndarray]

MAX_CANDIDATES = 30000


def decode(
    outputs: Sequence[np.ndarray],
    decoder: Decoder,
    min_score: float = 0.25,
    max_overlap: float = 0.7,
    max_boxes: int = 300,
    every_class: bool = False,
) -> Detections:
    """The boxes (x1, y1, x2, y2, in pixels of the model's input), their scores and their classes, best first.

    `outputs` are the model's final outputs as real values, and `decoder` is `interface.boxes` in report.json.
    With `every_class` a box counts for each class that scores enough, as is usual for mAP; else for its best one.
    """
    arrays = [np.asarray(outputs[position], np.float32) for position in decoder["outputs"]]
    is_final = decoder["layout"] in _FINAL
    if is_final:
        boxes, scores, classes = _FINAL[decoder["layout"]](arrays, decoder)
    else:
        boxes, table = _DENSE[decoder["layout"]](arrays[0], decoder)
        rows, classes = np.nonzero(table >= min_score) if every_class else (np.arange(len(table)), table.argmax(axis=1))
        boxes, scores = boxes[rows], table[rows, classes]
    if decoder["units"] == "normalized":
        boxes = boxes * np.array([decoder["width"], decoder["height"]] * 2, np.float32)
    order = np.flatnonzero((scores >= min_score) & np.isfinite(boxes).all(axis=1))
    order = order[np.argsort(-scores[order], kind="mergesort")][:MAX_CANDIDATES]
    if not is_final:
        order = order[suppress(boxes[order], classes[order], max_overlap, max_boxes)]
    order = order[:max_boxes]
    return boxes[order], scores[order], classes[order]


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union (IoU) of boxes with x1, y1, x2, y2 on the last axis. Other axes are broadcast."""
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared = np.maximum(sides, 0).prod(axis=-1)
    both = (first[..., 2:] - first[..., :2]).prod(axis=-1) + (second[..., 2:] - second[..., :2]).prod(axis=-1)
    return shared / np.maximum(both - shared, 1e-9)


def suppress(boxes: np.ndarray, classes: np.ndarray, max_overlap: float, max_boxes: int) -> np.ndarray:
    """Non-maximum suppression (NMS) within each class. Takes the boxes best first, and gives the positions to keep."""
    alive = np.ones(len(boxes), bool)
    kept: List[int] = []
    while len(kept) < max_boxes and alive.any():
        best = int(alive.argmax())
        kept.append(best)
        alive[best] = False
        rivals = np.flatnonzero(alive & (classes == classes[best]))
        alive[rivals] = iou(boxes[rivals], boxes[best]) <= max_overlap
    return np.array(kept, int)


def _rows(output: np.ndarray, decoder: Decoder) -> np.ndarray:
    """One row for each candidate."""
    return output[0].T if decoder["fields_first"] else output[0]


def _corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)


def _yolov8(output: np.ndarray, decoder: Decoder) -> Tuple[np.ndarray, np.ndarray]:
    """Centre, size and a score for each class. Mask coefficients or keypoints may follow."""
    rows = _rows(output, decoder)
    return _corners(rows[:, :2], rows[:, 2:4]), rows[:, 4 : 4 + decoder["classes"]]


def _yolov5(output: np.ndarray, decoder: Decoder) -> Tuple[np.ndarray, np.ndarray]:
    """Centre, size, objectness and a score for each class."""
    rows = _rows(output, decoder)
    return _corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:5] * rows[:, 5 : 5 + decoder["classes"]]


def _fastestdet(output: np.ndarray, decoder: Decoder) -> Tuple[np.ndarray, np.ndarray]:
    """A feature map of objectness, the centre's offset from its cell, size, and class probabilities."""
    fields = 5 + decoder["classes"]
    grid = output[0] if output.shape[3] == fields else output[0].transpose(1, 2, 0)
    height, width = grid.shape[:2]
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 2)
    rows = grid.reshape(-1, fields)
    centres = ((cells + np.tanh(rows[:, 1:3])) / (width, height)).astype(np.float32)
    sizes = 1 / (1 + np.exp(-rows[:, 3:5]))
    chances = np.maximum(rows, 0)
    return _corners(centres, sizes), chances[:, :1] ** 0.6 * chances[:, 5:] ** 0.4


def _nms_free(arrays: List[np.ndarray], decoder: Decoder) -> Detections:
    """Corners, score and class number."""
    rows = _rows(arrays[0], decoder)
    return rows[:, :4], rows[:, 4], np.rint(rows[:, 5]).astype(int)


def _ssd(arrays: List[np.ndarray], decoder: Decoder) -> Detections:
    """The outputs of TFLite_Detection_PostProcess, whose boxes are y1, x1, y2, x2."""
    boxes, classes, scores, count = arrays
    found = round(float(count.ravel()[0]))
    corners = boxes.reshape(-1, 4)[:found][:, [1, 0, 3, 2]]
    return corners, scores.ravel()[:found], np.rint(classes.ravel()[:found]).astype(int)


# Dense layouts score every candidate. Final ones have chosen their boxes already.
_DENSE = {"yolov8": _yolov8, "yolov5": _yolov5, "fastestdet": _fastestdet}
_FINAL = {"nms_free": _nms_free, "ssd": _ssd}
