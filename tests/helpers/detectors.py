"""Tiny detectors with random weights, whose heads are laid out as the real exporters lay them out."""

import numpy as np
from flatbuffers import flexbuffers

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.detection.recognition import find_decoder
from edgetpu_pipeline.graph import Builder, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.preprocessing import Preprocessing
from tests.helpers.samples import samples_of

HEIGHT, WIDTH = 64, 96
STRIDES = (8, 16, 32)
CELLS = sum(HEIGHT * WIDTH // stride**2 for stride in STRIDES)
INPUTS = (
    InputSpec(
        "image", (1, HEIGHT, WIDTH, 3), Preprocessing(height=HEIGHT, width=WIDTH, channels=3, std=(255,)), declared=True
    ),
)


def pictures(count, seed=0):
    """Blocks of colour, so that cells differ."""
    blocks = np.random.default_rng(seed).integers(0, 256, (count, 1, HEIGHT // 8, WIDTH // 8, 3), np.uint8)
    return list(blocks.repeat(8, axis=2).repeat(8, axis=3))


def feeds(count=4, seed=0):
    return [(INPUTS[0].normalized(picture),) for picture in pictures(count, seed)]


def samples(count=24):
    return samples_of(INPUTS, pictures(count))


def recipe_with(**keys):
    return Recipe.from_keys({"model": "tiny.tflite"} | {key.replace("__", "."): value for key, value in keys.items()})


def decoder_of(graph, **keys):
    return find_decoder(graph, Dataset(INPUTS, samples(3)), recipe_with(**keys))


class Net(Builder):
    """A backbone with swish, and its feature maps at the three strides."""

    def __init__(self):
        super().__init__("net")
        self.random = np.random.default_rng(7)
        self.image = x = Tensor("image", (1, HEIGHT, WIDTH, 3))
        self.levels = []
        for step in (8, 2, 2):
            x = self.swish(self.head(self.pool("AVERAGE_POOL_2D", x, (step, step), (step, step)), 8, bias=1.0))
            self.levels.append(x)

    def swish(self, x):
        return self.binary("MUL", x, self.unary("LOGISTIC", x))

    def head(self, x, channels, spread=1.0, bias=0.0):
        """A convolution whose channels have the mean `bias` and the deviation `spread`."""
        model = Interpreter(self.graph([self.image], [x]), "builtin")
        seen = np.concatenate([model(feed)[0] for feed in feeds(8)]).reshape(-1, x.shape[3])
        weights = self.random.normal(size=(channels, x.shape[3]))
        weights *= np.reshape(spread / (seen @ weights.T).std(axis=0), (-1, 1))
        return self.conv(x, weights[:, None, None], bias - weights @ seen.mean(axis=0))

    def logits(self, x, classes):
        return self.head(x, classes, spread=2.5, bias=-3.5 - np.log(classes) / 2)

    def fields_first(self, maps):
        flat = [self.reshape(self.transpose(y, (0, 3, 1, 2)), (1, y.shape[3], y.size // y.shape[3])) for y in maps]
        return self.concat(flat, 2)

    def fields_last(self, maps, fields):
        return self.concat([self.reshape(y, (1, y.size // fields, fields)) for y in maps], 1)

    def sigmoid(self, x):
        return self.unary("LOGISTIC", x)

    def softmax(self, x):
        return self.unary("SOFTMAX", x, beta=1.0)

    def finished(self, **outputs):
        graph = self.graph([self.image], list(outputs.values()))
        return graph.substitute({y: y.but(name=name) for name, y in outputs.items()}).pruned()


def _cells(stride):
    return np.stack(np.meshgrid(np.arange(WIDTH // stride), np.arange(HEIGHT // stride)), -1).reshape(-1, 2)


def _anchors(pixels):
    """Each cell's centre in cells, and what turns cells into the output's units. Both are (1, 2, N)."""
    centres = np.concatenate([_cells(stride) + 0.5 for stride in STRIDES])
    units = np.concatenate([np.full(_cells(stride).shape, stride) for stride in STRIDES])
    return centres.T[None], (units if pixels else units / (WIDTH, HEIGHT)).T[None]


def _corners_and_scores(net, classes, pixels, one_convolution=False):
    if one_convolution:
        maps = [
            net.head(x, 64 + classes, [1.5] * 64 + [2.5] * classes, [0] * 64 + [-4.5] * classes) for x in net.levels
        ]
    else:
        maps = [net.concat([net.head(x, 64, 1.5), net.logits(x, classes)], 3) for x in net.levels]
    flat = net.fields_first(maps)
    bins = net.transpose(net.reshape(net.slice(flat, 1, 0, 64), (1, 4, 16, CELLS)), (0, 1, 3, 2))
    sides = net.reshape(net.conv(net.softmax(bins), np.arange(16).reshape(1, 1, 1, 16)), (1, 4, CELLS))
    centres, units = _anchors(pixels)
    low = net.binary("MUL", net.binary("SUB", centres, net.slice(sides, 1, 0, 2)), units)
    high = net.binary("MUL", net.binary("ADD", net.slice(sides, 1, 2, 4), centres), units)
    return low, high, net.sigmoid(net.slice(flat, 1, 64, 64 + classes))


def yolov8(classes=5, pixels=False, extras=None, one_convolution=False):
    net = Net()
    low, high, scores = _corners_and_scores(net, classes, pixels, one_convolution)
    parts = [net.binary("MUL", net.binary("ADD", low, high), 0.5), net.binary("SUB", high, low), scores]
    others = {}
    if extras == "masks":
        parts.append(net.fields_first([net.head(x, 4) for x in net.levels]))
        others["prototypes"] = net.swish(net.head(net.levels[0], 4))
    if extras == "pose":
        raw = net.fields_first([net.head(x, 3, 0.1) for x in net.levels])
        centres, units = _anchors(pixels)
        parts.append(net.binary("MUL", net.binary("ADD", net.slice(raw, 1, 0, 2), centres), units))
        parts.append(net.sigmoid(net.slice(raw, 1, 2, 3)))
    return net.finished(detections=net.concat(parts, 1), **others)


def nms_free(classes=5, kept=20):
    net = Net()
    low, high, scores = _corners_and_scores(net, classes, pixels=True)
    best, places = Tensor("best", (kept,)), Tensor("places", (kept,), "int32")
    scores = net.reshape(net.transpose(scores, (0, 2, 1)), (CELLS, classes))
    net.append("TOPK_V2", [net.reduce("REDUCE_MAX", scores, [1], False), net.constant(kept, "int32")], [best, places])
    cells = net.constant([CELLS], "int64")
    wide = net.unary("CAST", places, places.but(dtype="int64"))
    rows = net.binary("FLOOR_MOD", net.binary("ADD", wide, cells), cells)  # As converters write an index.
    chosen = net.emit("GATHER", [scores, rows], (kept, classes))
    labels = net.emit("ARG_MAX", [chosen, net.constant(1, "int32")], (kept,), places.but(), output_type="int32")
    corners = net.emit("GATHER", [net.transpose(net.concat([low, high], 1), (0, 2, 1)), rows], (1, kept, 4), axis=1)
    columns = [net.reshape(column, (1, kept, 1)) for column in (best, net.unary("CAST", labels, best.but()))]
    return net.finished(detections=net.concat([corners, *columns], 2))


def yolov5(classes=5, rank=4):
    """Boxes in pixels, beside scores. From PyTorch, the cells keep their two axes."""
    net, fields, rows, last = Net(), 5 + classes, [], rank - 1
    spread, bias = [0.5] * 4 + [2.2] * (1 + classes), [0] * 4 + [-4.2] + [0] * classes
    for x, stride in zip(net.levels, STRIDES, strict=True):
        cells = x.shape[1:3] if rank == 5 else (len(_cells(stride)),)
        raw = net.reshape(net.head(x, 3 * fields, spread * 3, bias * 3), (1, *cells, 3, fields))
        y = net.sigmoid(net.transpose(raw, (0, last - 1, *range(1, last - 1), last)))
        shifts = net.binary("MUL", net.slice(y, last, 0, 2), 2)
        centres = net.binary("MUL", net.binary("ADD", shifts, _cells(stride).reshape(1, 1, *cells, 2) - 0.5), stride)
        sizes = net.slice(y, last, 2, 4)
        anchors = stride * np.array([[4, 6], [8, 6], [12, 14]]).reshape(1, 3, *[1] * len(cells), 2)
        sizes = net.binary("MUL", net.binary("MUL", sizes, sizes), anchors)
        rows.append(net.concat([centres, sizes, net.slice(y, last, 4, fields)], last))
    return net.finished(detections=net.fields_last(rows, fields))


def retinanet(classes=5):
    net = Net()
    boxes = net.fields_last([net.head(x, 8) for x in net.levels], 4)
    logits = net.fields_last([net.logits(x, 2 * classes) for x in net.levels], classes)
    return net.finished(predictions=net.concat([boxes, logits], 2))


def ssd(tensorflow=1, classes=5):
    net = Net()
    encodings = net.fields_last([net.head(x, 4) for x in net.levels], 4)
    scores = net.sigmoid(net.fields_last([net.logits(x, classes + 1) for x in net.levels], classes + 1))
    centres, units = _anchors(pixels=False)
    anchors = net.constant(np.concatenate([(centres * units)[0, ::-1], 2 * units[0, ::-1]]).T)
    options = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"nms_score_threshold": 1e-8, "nms_iou_threshold": 0.6}
    options |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    outputs = {name: Tensor(name, ()) for name in ("boxes", "classes", "scores", "count")}
    op = Operator("CUSTOM", (encodings, scores, anchors), tuple(outputs.values()))
    net.operators.append(
        op.but(custom_code="TFLite_Detection_PostProcess", custom_options=bytes(flexbuffers.Dumps(options)))
    )
    order = outputs if tensorflow == 1 else ("scores", "boxes", "count", "classes")
    return net.finished(**{name: outputs[name] for name in order})


def fastestdet(classes=5):
    net = Net()
    x = net.levels[0]
    parts = [net.sigmoid(net.logits(x, 1)), net.head(x, 4), net.softmax(net.head(x, classes, 2))]
    return net.finished(grid=net.concat(parts, 3))


def pixel_boxes_and_scores(form):
    """Boxes of up to some hundreds beside scores, with no grid to give the head away."""
    net = Net()
    x = net.levels[0]
    if form == "sigmoid":
        y = net.concat([net.head(x, 4, 30, 150), net.sigmoid(net.head(x, 2))], 3)
    elif form == "scaled":
        y = net.binary("MUL", net.sigmoid(net.head(x, 6)), [320] * 4 + [1] * 2)
    elif form == "linear":
        y = net.concat([net.head(x, 4, 30, 150), net.head(x, 2, 0.1, 0.5)], 3)
    else:
        y = net.head(x, 6, [30] * 4 + [0.1] * 2, [150] * 4 + [0.5] * 2)
    return net.finished(detections=y)
