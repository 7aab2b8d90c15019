"""Turns one detector's outputs into another's, with float operators that end up in the tail."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from edgetpu_pipeline.detection.candidates import candidates, columns, normalized, rows_of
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
        outputs = _ssd_from_chosen(builder, rows_of(builder, graph, boxes), boxes)
    else:
        outputs = _ssd_from_candidates(builder, *candidates(builder, graph, boxes))
    # With a signature, pycoral would look the outputs up under TensorFlow 2's names.
    return _extended(graph.but(envelope=replace(graph.envelope, signatures=())), builder, outputs)


def ultralytics_decoder(boxes: BoxDecoder) -> BoxDecoder:
    """Its own layouts keep their keypoints or masks. Of the others, only the boxes are passed on."""
    if boxes.layout not in ("yolov8", "nms_free"):
        height, width = boxes.height, boxes.width
        return BoxDecoder(layout="yolov8", classes=boxes.classes, fields_first=True, height=height, width=width)
    keypoints = {"keypoint_fields": 3, "keypoint_units": "normalized"} if boxes.keypoints else {}
    fields = {"units": "normalized", "fields_first": boxes.layout == "yolov8", "prototypes_first": False}
    return boxes.model_copy(update=fields | keypoints)


def with_ultralytics_outputs(graph: Graph, boxes: BoxDecoder) -> Graph:
    """(1, 4 + classes, candidates), or (1, boxes, 6) from an NMS-free head, with positions in 0 to 1."""
    wanted = ultralytics_decoder(boxes)
    if wanted == boxes:
        return graph
    builder = Builder("detections")
    if wanted.layout == boxes.layout:
        rows, kept = _normalized_rows(builder, rows_of(builder, graph, boxes), boxes), graph.outputs
    else:
        rows, kept = builder.concat(candidates(builder, graph, boxes), 2), (graph.outputs[boxes.outputs[0]],)
    new = {graph.outputs[boxes.outputs[0]]: builder.transpose(rows, (0, 2, 1)) if wanted.fields_first else rows}
    if wanted.prototypes is not None and boxes.prototypes_first:
        new[graph.outputs[wanted.prototypes]] = builder.transpose(graph.outputs[wanted.prototypes], (0, 2, 3, 1))
    graph = _extended(graph, builder, [new.get(tensor, tensor) for tensor in kept])
    names = {tensor: tensor.but(name=old.name) for old, tensor in new.items()}
    return graph.substitute(names | {old: old.but(name=f"{old.name}/source") for old in new})


def _normalized_rows(builder: Builder, rows: Tensor, boxes: BoxDecoder) -> Tensor:
    """Ultralytics scales every third value after the scores, so keypoints without a score are given one."""
    start = rows.shape[2] - boxes.keypoints * boxes.keypoint_fields
    if boxes.keypoints and boxes.keypoint_fields == 2:
        points = builder.reshape(builder.slice(rows, 2, start, rows.shape[2]), (1, rows.shape[1], boxes.keypoints, 2))
        scored = builder.binary("ADD", builder.pad(points, [(0, 0)] * 3 + [(0, 1)]), [0, 0, 1])
        flat = builder.reshape(scored, (1, rows.shape[1], 3 * boxes.keypoints))
        rows = builder.concat([builder.slice(rows, 2, 0, start), flat], 2)
    factors = np.ones(rows.shape[2])
    if boxes.units == "pixels":
        factors[:4] = [1 / boxes.width, 1 / boxes.height] * 2
    if boxes.keypoint_units == "pixels":
        factors[start:] = [1 / boxes.width, 1 / boxes.height, 1] * boxes.keypoints
    return rows if np.all(factors == 1) else builder.binary("MUL", rows, factors)


def _extended(graph: Graph, builder: Builder, outputs: Sequence[Tensor]) -> Graph:
    whole = graph.but(outputs=tuple(outputs), operators=(*graph.operators, *builder.operators))
    return set_versions(whole.pruned().with_unique_names())


def _ssd_outputs(count: int) -> list[Tensor]:
    shapes = {"boxes": (1, count, 4), "classes": (1, count), "scores": (1, count), "count": (1,)}
    return [Tensor(f"detection_{role}", shape) for role, shape in shapes.items()]


def _ssd_from_chosen(builder: Builder, rows: Tensor, boxes: BoxDecoder) -> list[Tensor]:
    corners, classes, scores, count = outputs = _ssd_outputs(rows.shape[1])
    columns(builder, normalized(builder, builder.slice(rows, 2, 0, 4), boxes), (1, 0, 3, 2), corners)
    builder.reshape(builder.slice(rows, 2, 5, 6), classes.shape, classes)
    builder.reshape(builder.slice(rows, 2, 4, 5), scores.shape, scores)
    found = builder.binary("GREATER", scores, MIN_SCORE, Tensor(builder.name("found"), scores.shape, "bool"))
    ones = builder.unary("CAST", found, found.but(dtype="float32"), in_data_type="bool", out_data_type="float32")
    builder.reduce("SUM", ones, [1], keep_dims=False, out=count)
    return outputs


def _ssd_from_candidates(builder: Builder, places: Tensor, scores: Tensor) -> list[Tensor]:
    """Against a unit anchor at the origin, SSD's encoding of a box is its centre and the logarithm of its size."""
    sizes = builder.binary("MAXIMUM", columns(builder, places, (3, 2)), _SMALLEST_SIDE)
    encodings = builder.concat([columns(builder, places, (1, 0)), builder.unary("LOG", sizes)], 2)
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
