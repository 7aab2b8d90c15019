"""Turns one detector's outputs into another's, with float operators that end up in the tail."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.rewrites.versions import set_versions

MAX_BOXES = 100
MIN_SCORE = 0.01
MAX_OVERLAP = 0.6
_SMALLEST_SIDE = 1e-4  # SSD's operator fails on an empty box.


def ssd_decoder(boxes: BoxDecoder) -> BoxDecoder:
    return BoxDecoder(layout="ssd", outputs=(0, 1, 2, 3), height=boxes.height, width=boxes.width)


def with_ssd_outputs(graph: Graph, boxes: BoxDecoder) -> Graph:
    """Boxes as y1, x1, y2, x2 in 0 to 1, classes, falling scores, and their count: TensorFlow 1's order."""
    builder = Builder("detections")
    if boxes.layout == "ssd":
        outputs = [graph.outputs[position] for position in boxes.outputs]
    elif boxes.layout == "nms_free":
        outputs = _ssd_from_chosen(builder, _rows(builder, graph, boxes), boxes)
    else:
        outputs = _ssd_from_candidates(builder, *_candidates(builder, graph, boxes))
    # With a signature, pycoral would look the outputs up under TensorFlow 2's names.
    return _extended(graph.but(envelope=replace(graph.envelope, signatures=())), builder, outputs)


def ultralytics_decoder(boxes: BoxDecoder) -> BoxDecoder:
    if boxes.layout in ("yolov8", "nms_free"):
        return boxes.model_copy(update={"units": "normalized", "fields_first": boxes.layout == "yolov8"})
    return BoxDecoder(layout="yolov8", classes=boxes.classes, fields_first=True, height=boxes.height, width=boxes.width)


def with_ultralytics_outputs(graph: Graph, boxes: BoxDecoder, has_keypoints: bool) -> Graph:
    """(1, 4 + classes, candidates), or (1, boxes, 6) from an NMS-free head, with positions in 0 to 1."""
    wanted = ultralytics_decoder(boxes)
    if wanted == boxes:
        return graph
    builder = Builder("detections")
    old = graph.outputs[boxes.outputs[0]]
    if wanted.layout == boxes.layout:
        rows = _rows(builder, graph, boxes)
        keypoints_at = (4 + boxes.classes if boxes.layout == "yolov8" else 6) if has_keypoints else rows.shape[2]
        rows, kept = _normalized(builder, rows, boxes, keypoints_at), graph.outputs
    else:
        rows, kept = builder.concat(_candidates(builder, graph, boxes), 2), (old,)
    new = builder.transpose(rows, (0, 2, 1)) if wanted.fields_first else rows
    graph = _extended(graph, builder, [new if tensor is old else tensor for tensor in kept])
    return graph.substitute({new: new.but(name=old.name), old: old.but(name=f"{old.name}/source")})


def _extended(graph: Graph, builder: Builder, outputs: Sequence[Tensor]) -> Graph:
    whole = graph.but(outputs=tuple(outputs), operators=(*graph.operators, *builder.operators))
    return set_versions(whole.pruned().with_unique_names())


def _rows(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Tensor:
    """The output in float, with its fields on the last axis."""
    x = graph.outputs[boxes.outputs[0]]
    if x.is_quantized:
        x = builder.unary("DEQUANTIZE", x, Tensor(builder.name("real"), x.shape))
    if x.rank == 4 and x.shape[3] != 5 + boxes.classes:
        return builder.transpose(x, (0, 2, 3, 1))
    return builder.transpose(x, (0, 2, 1)) if boxes.fields_first else x


def _normalized(builder: Builder, rows: Tensor, boxes: BoxDecoder, keypoints_at: int) -> Tensor:
    if boxes.units == "normalized":
        return rows
    factors = np.ones(rows.shape[2])
    factors[0:4:2] = factors[keypoints_at::3] = 1 / boxes.width
    factors[1:4:2] = factors[keypoints_at + 1 :: 3] = 1 / boxes.height
    return builder.binary("MUL", rows, factors)


def _candidates(builder: Builder, graph: Graph, boxes: BoxDecoder) -> tuple[Tensor, Tensor]:
    """Each candidate's centre and size in 0 to 1, and its score for each class."""
    rows = _rows(builder, graph, boxes)
    if boxes.layout == "fastestdet":
        return _grid_candidates(builder, rows)
    places = _normalized(builder, builder.slice(rows, 2, 0, 4), boxes, keypoints_at=4)
    if boxes.layout == "yolov8":
        return places, builder.slice(rows, 2, 4, 4 + boxes.classes)
    return places, builder.binary("MUL", builder.slice(rows, 2, 5, 5 + boxes.classes), builder.slice(rows, 2, 4, 5))


def _grid_candidates(builder: Builder, grid: Tensor) -> tuple[Tensor, Tensor]:
    _, height, width, fields = grid.shape
    rows = builder.reshape(grid, (1, height * width, fields))
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(1, -1, 2)
    in_cells = builder.binary("ADD", builder.unary("TANH", builder.slice(rows, 2, 1, 3)), cells)
    centres = builder.binary("MUL", in_cells, [1 / width, 1 / height])
    sizes = builder.unary("LOGISTIC", builder.slice(rows, 2, 3, 5))
    objectness = builder.binary("POW", builder.slice(rows, 2, 0, 1), 0.6)
    classes = builder.binary("POW", builder.slice(rows, 2, 5, fields), 0.4)
    return builder.concat([centres, sizes], 2), builder.binary("MUL", classes, objectness)


def _columns(builder: Builder, rows: Tensor, order: Sequence[int], out: Tensor | None = None) -> Tensor:
    return builder.concat([builder.slice(rows, 2, column, column + 1) for column in order], 2, out)


def _ssd_outputs(count: int) -> list[Tensor]:
    shapes = {"boxes": (1, count, 4), "classes": (1, count), "scores": (1, count), "count": (1,)}
    return [Tensor(f"detection_{role}", shape) for role, shape in shapes.items()]


def _ssd_from_chosen(builder: Builder, rows: Tensor, boxes: BoxDecoder) -> list[Tensor]:
    corners, classes, scores, count = outputs = _ssd_outputs(rows.shape[1])
    _columns(builder, _normalized(builder, builder.slice(rows, 2, 0, 4), boxes, keypoints_at=4), (1, 0, 3, 2), corners)
    builder.reshape(builder.slice(rows, 2, 5, 6), classes.shape, classes)
    builder.reshape(builder.slice(rows, 2, 4, 5), scores.shape, scores)
    found = builder.binary("GREATER", scores, MIN_SCORE, Tensor(builder.name("found"), scores.shape, "bool"))
    ones = builder.unary("CAST", found, found.but(dtype="float32"), in_data_type="bool", out_data_type="float32")
    builder.reduce("SUM", ones, [1], keep_dims=False, out=count)
    return outputs


def _ssd_from_candidates(builder: Builder, places: Tensor, scores: Tensor) -> list[Tensor]:
    """Against a unit anchor at the origin, SSD's encoding of a box is its centre and the logarithm of its size."""
    sizes = builder.binary("MAXIMUM", _columns(builder, places, (3, 2)), _SMALLEST_SIDE)
    encodings = builder.concat([_columns(builder, places, (1, 0)), builder.unary("LOG", sizes)], 2)
    anchors = builder.constant(np.tile([0, 0, 1, 1], (places.shape[1], 1)))
    options = {
        "max_detections": MAX_BOXES,
        "detections_per_class": MAX_BOXES,
        "max_classes_per_detection": 1,
        "use_regular_nms": True,
        "nms_score_threshold": MIN_SCORE,
        "nms_iou_threshold": MAX_OVERLAP,
        "num_classes": scores.shape[2],
        **dict.fromkeys(("x_scale", "y_scale", "w_scale", "h_scale"), 1.0),
    }
    outputs = _ssd_outputs(MAX_BOXES)
    custom = {"custom_code": DETECTION_POSTPROCESS, "custom_options": bytes(flexbuffers.Dumps(options))}
    op = Operator("CUSTOM", (encodings, scores, anchors), tuple(outputs), origin=builder.origin)
    builder.operators.append(op.but(**custom))
    return outputs
