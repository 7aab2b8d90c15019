"""Reads a model's outputs as Frigate's documentation and source say that it does, in the tensors' own types."""

import numpy as np

LEAST_SCORE = 0.4


def yolo_candidates(model, outputs):
    """Rows of class, score, y1, x1, y2, x2 in 0 to 1, before suppression."""
    _, height, width, _ = model.inputs[0].shape
    (bins_at,) = [at for at, y in enumerate(model.outputs) if y.shape[2] == 64][:1]
    (logits_at,) = [at for at, y in enumerate(model.outputs) if at != bins_at and y.shape[2] > 1]
    grid = model.outputs[logits_at].quantization
    cells = [(y, x, step) for step in (8, 16, 32) for y in range(height // step) for x in range(width // step)]
    found = []
    for (y, x, step), bins, logits in zip(cells, outputs[bins_at][0], outputs[logits_at][0], strict=True):
        steps = logits.max(keepdims=True) - np.array([grid.zero_point], logits.dtype)  # This can wrap around.
        if (int(logits.max()) - grid.zero_point) * grid.scale < np.log(LEAST_SCORE / (1 - LEAST_SCORE)):
            continue
        chances = np.exp(model.outputs[bins_at].real(bins).reshape(4, 16).astype(float))
        left, top, right, bottom = chances @ np.arange(16) / chances.sum(axis=1)
        corners = np.array([y - top, x - left, y + bottom, x + right]) + 0.5
        score = 1 / (1 + np.exp(-steps.item() * grid.scale))
        found.append([logits.argmax(), score, *corners * step / [height, width, height, width]])
    return np.reshape(found, (-1, 6))


def ssd_detections(outputs):
    """The same rows, from four float outputs that are read by position until a score is too low."""
    boxes, classes, scores, count = (output[0] for output in outputs)
    found = []
    for index in range(int(count)):
        if scores[index] < LEAST_SCORE:
            break
        found.append([classes[index], scores[index], *boxes[index]])
    return np.reshape(found, (-1, 6))


def matches(detections, expected, size, score_error, least_overlap):
    """For each of our decoder's detections, whether Frigate's rows hold its like."""
    corners = detections[:, [3, 2, 5, 4]] * np.tile(size[::-1], 2)
    hits = []
    for box, score, label in zip(*expected, strict=True):
        shared = np.prod(np.clip(np.minimum(corners[:, 2:], box[2:]) - np.maximum(corners[:, :2], box[:2]), 0, None), 1)
        union = np.prod(corners[:, 2:] - corners[:, :2], 1) + np.prod(box[2:] - box[:2]) - shared
        is_alike = (detections[:, 0] == label) & (np.abs(detections[:, 1] - score) < score_error)
        hits.append(np.any(is_alike & (shared > least_overlap * union)))
    return hits
