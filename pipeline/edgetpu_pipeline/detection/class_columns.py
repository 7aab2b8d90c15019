"""Where each box layout holds its class scores, so that some classes can be kept."""

from collections.abc import Mapping, Sequence

from flatbuffers import flexbuffers

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.rewrites.selection import Reader, Selection

_FIELDS_BEFORE_CLASSES = {"yolov8": 4, "anchors": 4, "yolov5": 5, "yolox": 5, "fastestdet": 5}


def class_count(graph: Graph, boxes: BoxDecoder) -> int:
    if op := _post_process(graph):
        return _options(op)["num_classes"]
    if boxes.layout in ("ssd", "nms_free"):
        raise InputError(
            "--classes cannot trace this detector's classes to its weights: it chooses its best boxes itself, "
            "and gives class numbers in place of scores.",
            "Export it without NMS or top-k (in Ultralytics: nms=False, end2end=False), or leave out --classes.",
        )
    return boxes.classes


def class_selections(graph: Graph, boxes: BoxDecoder, kept: Sequence[int]) -> Mapping[Reader, Selection]:
    """The kept classes' scores, together with all that is no class."""
    count, first = class_count(graph, boxes), int(boxes.background == "first")

    def columns(tensor: Tensor, axis: int, start: int) -> Selection:
        return Selection(axis, (*range(start), *(start + at for at in kept), *range(start + count, tensor.shape[axis])))

    if op := _post_process(graph):
        return {(op, 1): columns(op.input(1), 2, op.input(1).shape[2] - count)}
    if levels := len(boxes.outputs) // 2:
        selections: dict[Reader, Selection] = {}
        for places, at in zip(boxes.outputs[:levels], boxes.outputs[levels:], strict=True):
            y, rows = graph.outputs[at], graph.outputs[places].size // _fields(graph.outputs[places], boxes)
            selections[None, at] = columns(y, 2 if y.shape[1] == rows else 1, first)
        return selections
    y = graph.outputs[boxes.outputs[0]]
    fields_first = y.shape[3] != 5 + count if boxes.layout == "fastestdet" else boxes.fields_first
    start = _FIELDS_BEFORE_CLASSES.get(boxes.layout, 0) + first
    return {(None, boxes.outputs[0]): columns(y, 1 if fields_first else y.rank - 1, start)}


def with_class_count(graph: Graph, count: int) -> Graph:
    """SSD's post-process is told how many classes its scores hold."""
    if (op := _post_process(graph)) is None:
        return graph
    options = _options(op) | {"num_classes": count}
    options["max_classes_per_detection"] = min(options["max_classes_per_detection"], count)
    return graph.splice({op: [op.but(custom_options=bytes(flexbuffers.Dumps(options)))]})


def _fields(tensor: Tensor, boxes: BoxDecoder) -> int:
    return tensor.shape[1 if boxes.fields_first else -1]


def _post_process(graph: Graph) -> Operator | None:
    return next((op for op in graph.operators if op.custom_code == DETECTION_POSTPROCESS), None)


def _options(op: Operator) -> dict[str, int]:
    return flexbuffers.Loads(op.custom_options)
