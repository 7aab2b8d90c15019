"""Tiny detectors whose heads leave the decoding of their boxes to the application."""

import numpy as np

from tests.helpers.detectors import STRIDES, Net, _corners_and_scores

BLAZEFACE = {"evaluate__anchor_strides": [8, 16], "evaluate__anchors_per_cell": [2, 6]}
RETINANET = {
    "evaluate__anchor_strides": STRIDES,
    "evaluate__anchor_sizes": [[[3 * stride, 4 * stride], [5 * stride, 3 * stride]] for stride in STRIDES],
}


def yolox(classes=5):
    net, maps = Net(), []
    for x in net.levels:
        scores = net.sigmoid(net.head(x, 1 + classes, [2.2] + [1] * classes, [-3.5] + [1] * classes))
        maps.append(net.concat([net.head(x, 4, [0.6, 0.6, 0.3, 0.3], [0.5, 0.5, 1.4, 1.4]), scores], 3))
    return net.finished(output=net.transpose(net.fields_first(maps), (0, 2, 1)))


def nanodet(classes=5, joined=False, logits=False):
    net = Net()
    bins = [net.head(x, 32, 1.5) for x in net.levels]
    scores = [net.logits(x, classes) if logits else net.sigmoid(net.logits(x, classes)) for x in net.levels]
    if joined:
        maps = [net.concat(pair, 3) for pair in zip(scores, bins, strict=True)]
        return net.finished(output=net.fields_last(maps, classes + 32))
    flat = [net.reshape(y, (1, y.size // y.shape[3], y.shape[3])) for y in (*scores, *bins)]
    return net.finished(**{f"output_{position}": y for position, y in enumerate(flat)})


def boxes_and_scores(classes=5, box_format="xyxy", pixels=False, background=False):
    """With a background as UltraFace has it; else with classes first, as PaddleDetection exports them."""
    net = Net()
    low, high, scores = _corners_and_scores(net, classes, pixels)
    if box_format in ("xywh", "yxhw"):
        low, high = net.binary("MUL", net.binary("ADD", low, high), 0.5), net.binary("SUB", high, low)
    fields = [net.slice(pair, 1, at, at + 1) for pair in (low, high) for at in ((0, 1), (1, 0))[box_format[0] == "y"]]
    if background:
        maps = [net.head(x, 1 + classes, 1.8, [4] + [0] * classes) for x in net.levels]
        scores = net.softmax(net.fields_last(maps, 1 + classes))
    return net.finished(scores=scores, boxes=net.transpose(net.concat(fields, 1), (0, 2, 1)))


def blazeface():
    """Each anchor has an offset and a size in pixels, two keypoints, and a logit."""
    net = Net()
    levels = list(zip(net.levels, (2, 6), strict=False))
    bias = np.array([0, 0, 30, 30, 0, 0, 0, 0])
    boxes = [net.head(x, 8 * count, 3, np.tile(bias, count)) for x, count in levels]
    logits = [net.logits(x, count) for x, count in levels]
    return net.finished(regressors=net.fields_last(boxes, 8), classificators=net.fields_last(logits, 1))
