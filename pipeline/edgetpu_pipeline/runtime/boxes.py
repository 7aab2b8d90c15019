"""Turns a detector's outputs into boxes, keypoints and masks. It needs only NumPy, and runs on Python 3.7."""

import math
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

Decoder = Dict[str, Any]
Detections = Tuple[np.ndarray, np.ndarray, np.ndarray]
# Each candidate's corners, its score for each class, and the values that follow them.
Candidates = Tuple[np.ndarray, np.ndarray, np.ndarray]
# Each box's corners, score and class, and the values that follow them.
Chosen = Tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

MAX_CANDIDATES = 30000
MAX_LOG_SIZE = 10.0  # No box is 22,000 times as large as its anchor, and exp() must not overflow.


class Instances(NamedTuple):
    """A row for each object, best first. Positions are in pixels of the model's input."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    keypoints: Optional[np.ndarray]  # (objects, keypoints, 3): x, y and a score, which is 1 if the model gives none.
    masks: Optional[np.ndarray]  # (objects, height, width) of bool, over the model's input.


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
    return _choose(outputs, decoder, min_score, max_overlap, max_boxes, every_class)[:3]


def decode_instances(
    outputs: Sequence[np.ndarray],
    decoder: Decoder,
    min_score: float = 0.25,
    max_overlap: float = 0.7,
    max_boxes: int = 300,
    every_class: bool = False,
) -> Instances:
    """As `decode`, with each object's keypoints and mask. Either is None if the model does not give it."""
    boxes, scores, classes, extras = _choose(outputs, decoder, min_score, max_overlap, max_boxes, every_class)
    keypoints = _keypoints(extras, decoder) if decoder.get("keypoints") else None
    masks = None if decoder.get("prototypes") is None else _masks(boxes, extras, outputs, decoder)
    return Instances(boxes, scores, classes, keypoints, masks)


def _choose(
    outputs: Sequence[np.ndarray],
    decoder: Decoder,
    min_score: float,
    max_overlap: float,
    max_boxes: int,
    every_class: bool,
) -> Chosen:
    arrays = [np.asarray(outputs[position], np.float32) for position in decoder["outputs"]]
    is_final = decoder["layout"] in _FINAL
    if is_final:
        boxes, scores, classes, extras = _FINAL[decoder["layout"]](arrays, decoder)
        rows = np.arange(len(boxes))
    else:
        boxes, table, extras = _DENSE[decoder["layout"]](arrays, decoder)
        rows, classes = np.nonzero(table >= min_score) if every_class else (np.arange(len(table)), table.argmax(axis=1))
        boxes, scores = boxes[rows], table[rows, classes]
    if decoder["units"] == "normalized":
        boxes = boxes * np.array([decoder["width"], decoder["height"]] * 2, np.float32)
    order = np.flatnonzero((scores >= min_score) & np.isfinite(boxes).all(axis=1))
    order = order[np.argsort(-scores[order], kind="mergesort")][:MAX_CANDIDATES]
    if not is_final and max_overlap < 1:
        order = order[suppress(boxes[order], classes[order], max_overlap, max_boxes)]
    order = order[:max_boxes]
    return boxes[order], scores[order], classes[order], extras[rows[order]]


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


def grid_shape(decoder: Decoder, stride: float) -> Tuple[int, int]:
    """The rows and columns of the feature map at a stride."""
    return math.ceil(decoder["height"] / stride), math.ceil(decoder["width"] / stride)


def anchors(decoder: Decoder) -> np.ndarray:
    """Each candidate's anchor as x, y, width and height in pixels: level by level, row by row, and then by size.

    A head without anchor sizes has one for each cell, as large as the cell.
    """
    offset = 0.0 if decoder["layout"] in ("yolox", "nanodet_plus") else 0.5  # These count from a cell's corner.
    levels = []
    for level, stride in enumerate(decoder["strides"]):
        sizes = decoder["anchor_sizes"][level] if decoder.get("anchor_sizes") else [(stride, stride)]
        points = (_cells(*grid_shape(decoder, stride)) + offset) * stride
        levels.append(np.hstack([points.repeat(len(sizes), axis=0), np.tile(sizes, (len(points), 1))]))
    return np.concatenate(levels).astype(np.float32)


def score_columns(decoder: Decoder) -> int:
    return decoder["classes"] + (decoder["background"] != "none")


def _cells(height: int, width: int) -> np.ndarray:
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 2)


def _rows(output: np.ndarray, decoder: Decoder) -> np.ndarray:
    """One row for each candidate."""
    return output[0].T if decoder["fields_first"] else output.reshape(-1, output.shape[-1])


def _corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _places_and_scores(arrays: List[np.ndarray], decoder: Decoder) -> Tuple[np.ndarray, np.ndarray]:
    """The fields that place each candidate, and its probability for each class, from one output or from several."""
    columns = score_columns(decoder)
    if len(arrays) > 1:
        levels = [_rows(array, decoder) for array in arrays[: len(arrays) // 2]]
        tables = [array[0] for array in arrays[len(levels) :]]
        places = np.concatenate(levels)
        scores = np.concatenate([table if len(table) == len(rows) else table.T for table, rows in zip(tables, levels)])
    elif decoder["layout"] == "anchors":
        places, scores = np.split(_rows(arrays[0], decoder), [4], axis=1)
    else:
        scores, places = np.split(_rows(arrays[0], decoder), [columns], axis=1)
    scores = scores[:, :columns]
    if decoder["score_activation"] != "none":
        scores = _sigmoid(scores) if decoder["score_activation"] == "sigmoid" else _softmax(scores)
    first = int(decoder["background"] == "first")
    return places, scores[:, first : first + decoder["classes"]]


def _pairs(places: np.ndarray, decoder: Decoder) -> np.ndarray:
    """(candidates, pairs, 2), with x before y."""
    pairs = places.reshape(len(places), -1, 2)
    return pairs[..., ::-1] if decoder["box_format"].startswith("y") else pairs


def _yolov8(arrays: List[np.ndarray], decoder: Decoder) -> Candidates:
    """Centre, size and a score for each class. Mask coefficients or keypoints may follow."""
    rows, end = _rows(arrays[0], decoder), 4 + decoder["classes"]
    return _corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:end], rows[:, end:]


def _yolov5(arrays: List[np.ndarray], decoder: Decoder) -> Candidates:
    """Centre, size, objectness and a score for each class."""
    rows, end = _rows(arrays[0], decoder), 5 + decoder["classes"]
    return _corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:5] * rows[:, 5:end], rows[:, end:]


def _yolox(arrays: List[np.ndarray], decoder: Decoder) -> Candidates:
    """As YOLOv5's, but the centre is an offset in cells, and the size is the logarithm of a number of cells."""
    rows, cells = _rows(arrays[0], decoder), anchors(decoder)
    sizes = np.exp(np.minimum(rows[:, 2:4], MAX_LOG_SIZE)) * cells[:, 2:]
    _, scores, extras = _yolov5(arrays, decoder)
    return _corners(cells[:, :2] + rows[:, :2] * cells[:, 2:], sizes), scores, extras


def _nanodet(arrays: List[np.ndarray], decoder: Decoder) -> Candidates:
    """Class scores, and for each side of the box the logits of its distance in cells (DFL)."""
    (bins, scores), cells = _places_and_scores(arrays, decoder), anchors(decoder)
    chances = _softmax(bins.reshape(len(bins), 4, -1))
    sides = chances.dot(np.arange(chances.shape[2], dtype=np.float32)) * cells[:, 2:3]
    return np.hstack([cells[:, :2] - sides[:, :2], cells[:, :2] + sides[:, 2:]]), scores, bins[:, :0]


def _boxes_scores(arrays: List[np.ndarray], decoder: Decoder) -> Candidates:
    """Finished boxes in one output, and class scores in another."""
    places, scores = _places_and_scores(arrays, decoder)
    pairs = _pairs(places, decoder)
    has_corners = decoder["box_format"] in ("xyxy", "yxyx")
    return pairs.reshape(-1, 4) if has_corners else _corners(pairs[:, 0], pairs[:, 1]), scores, places[:, :0]


def _anchors(arrays: List[np.ndarray], decoder: Decoder) -> Candidates:
    """The centre's offset from an anchor, the size, and the offsets of any keypoints."""
    (places, scores), priors = _places_and_scores(arrays, decoder), anchors(decoder)
    pairs = _pairs(places, decoder)
    sizes = pairs[:, 1]
    if decoder["variances"]:
        sizes = np.exp(np.minimum(sizes * decoder["variances"][1], MAX_LOG_SIZE)) * priors[:, 2:]
        pairs = pairs * decoder["variances"][0] * priors[:, None, 2:]
    points = pairs + priors[:, None, :2]
    return _corners(points[:, 0], sizes), scores, points.reshape(len(points), -1)[:, 4:]


def _fastestdet(arrays: List[np.ndarray], decoder: Decoder) -> Candidates:
    """A feature map of objectness, the centre's offset from its cell, size, and class probabilities."""
    output, fields = arrays[0], 5 + decoder["classes"]
    grid = output[0] if output.shape[3] == fields else output[0].transpose(1, 2, 0)
    height, width = grid.shape[:2]
    rows = grid.reshape(-1, fields)
    centres = ((_cells(height, width) + np.tanh(rows[:, 1:3])) / (width, height)).astype(np.float32)
    chances = np.maximum(rows, 0)
    return _corners(centres, _sigmoid(rows[:, 3:5])), chances[:, :1] ** 0.6 * chances[:, 5:] ** 0.4, rows[:, :0]


def _nms_free(arrays: List[np.ndarray], decoder: Decoder) -> Chosen:
    """Corners, score and class number. Mask coefficients or keypoints may follow."""
    rows = _rows(arrays[0], decoder)
    return rows[:, :4], rows[:, 4], np.rint(rows[:, 5]).astype(int), rows[:, 6:]


def _ssd(arrays: List[np.ndarray], decoder: Decoder) -> Chosen:
    """The outputs of TFLite_Detection_PostProcess, whose boxes are y1, x1, y2, x2."""
    boxes, classes, scores, count = arrays
    found = round(float(count.ravel()[0]))
    corners = boxes.reshape(-1, 4)[:found][:, [1, 0, 3, 2]]
    return corners, scores.ravel()[:found], np.rint(classes.ravel()[:found]).astype(int), corners[:, :0]


def _keypoints(extras: np.ndarray, decoder: Decoder) -> np.ndarray:
    count, fields = decoder["keypoints"], decoder["keypoint_fields"]
    keypoints = np.ones((len(extras), count, 3), np.float32)
    keypoints[..., :fields] = extras.reshape(len(extras), count, fields)
    if decoder["keypoint_units"] == "normalized":
        keypoints[..., :2] *= (decoder["width"], decoder["height"])
    return keypoints


def _masks(boxes: np.ndarray, weights: np.ndarray, outputs: Sequence[np.ndarray], decoder: Decoder) -> np.ndarray:
    """A mask is where a weighted sum of the prototypes is positive, enlarged bilinearly and cut to its box."""
    prototypes = np.asarray(outputs[decoder["prototypes"]], np.float32)[0]
    logits = np.tensordot(weights, prototypes, (1, 0 if decoder["prototypes_first"] else 2))
    height, width = decoder["height"], decoder["width"]
    down, across = _enlarging(logits.shape[1], height), _enlarging(logits.shape[2], width)
    masks = np.zeros((len(boxes), height, width), bool)
    edges = np.ceil(np.clip(boxes, 0, (width, height) * 2) - 0.5).astype(int)
    for mask, small, (left, top, right, bottom) in zip(masks, logits, edges):
        mask[top:bottom, left:right] = down[top:bottom].dot(small).dot(across[left:right].T) > 0
    return masks


def _enlarging(old: int, new: int) -> np.ndarray:
    """The (new, old) weights of a linear resize with half-pixel centres."""
    positions = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(old)), 0).astype(np.float32)


# Dense layouts score every candidate. Final ones have chosen their boxes already.
_DENSE = {
    "yolov8": _yolov8,
    "yolov5": _yolov5,
    "yolox": _yolox,
    "nanodet": _nanodet,
    "nanodet_plus": _nanodet,
    "boxes_scores": _boxes_scores,
    "anchors": _anchors,
    "fastestdet": _fastestdet,
}
_FINAL = {"nms_free": _nms_free, "ssd": _ssd}
