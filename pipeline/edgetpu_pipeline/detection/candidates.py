"""Each layout's decoding as float operators. `runtime/boxes.py` has the same arithmetic in NumPy."""

from collections.abc import Callable, Sequence

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Tensor
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.runtime.boxes import MAX_LOG_SIZE, anchors, score_columns

Pair = tuple[Tensor, Tensor]


def candidates(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Pair:
    """Each candidate's centre and size in 0 to 1, and its score for each class."""
    places, scores = _LAYOUTS[boxes.layout](builder, graph, boxes)
    return normalized(builder, places, boxes), scores


def real(builder: Builder, x: Tensor) -> Tensor:
    return builder.unary("DEQUANTIZE", x, Tensor(builder.name("real"), x.shape)) if x.is_quantized else x


def rows_of(builder: Builder, graph: Graph, boxes: BoxDecoder, level: int = 0) -> Tensor:
    """An output in float, as (1, candidates, fields)."""
    x = real(builder, graph.outputs[boxes.outputs[level]])
    x = builder.reshape(x, (1, x.shape[1], x.shape[3])) if x.rank == 4 else x
    return builder.transpose(x, (0, 2, 1)) if boxes.fields_first else x


def normalized(builder: Builder, places: Tensor, boxes: BoxDecoder) -> Tensor:
    if boxes.units == "normalized":
        return places
    return builder.binary("MUL", places, [1 / boxes.width, 1 / boxes.height] * 2)


def columns(builder: Builder, rows: Tensor, order: Sequence[int], out: Tensor | None = None) -> Tensor:
    return builder.concat([builder.slice(rows, 2, column, column + 1) for column in order], 2, out)


def _between(builder: Builder, rows: Tensor, start: int, stop: int) -> Tensor:
    return rows if (start, stop) == (0, rows.shape[2]) else builder.slice(rows, 2, start, stop)


def _halves(builder: Builder, places: Tensor) -> Pair:
    return builder.slice(places, 2, 0, 2), builder.slice(places, 2, 2, 4)


def _anchors_of(boxes: BoxDecoder) -> list[np.ndarray]:
    """The centres and the sizes, each (1, candidates, 2)."""
    return np.split(anchors(boxes.model_dump())[np.newaxis], 2, axis=2)


def _from_corners(builder: Builder, low: Tensor, high: Tensor) -> Tensor:
    centres = builder.binary("MUL", builder.binary("ADD", low, high), 0.5)
    return builder.concat([centres, builder.binary("SUB", high, low)], 2)


def _from_logarithms(builder: Builder, places: Tensor, boxes: BoxDecoder, variances: tuple[float, float]) -> Tensor:
    (offsets, logarithms), (centres, sizes) = _halves(builder, places), _anchors_of(boxes)
    moved = builder.binary("ADD", builder.binary("MUL", offsets, variances[0] * sizes), centres)
    limited = builder.binary("MINIMUM", builder.binary("MUL", logarithms, variances[1]), MAX_LOG_SIZE)
    return builder.concat([moved, builder.binary("MUL", builder.unary("EXP", limited), sizes)], 2)


def _places_and_scores(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Pair:
    """The fields that place each candidate, and its probability for each class, from one output or from several."""
    count, levels = score_columns(boxes.model_dump()), len(boxes.outputs) // 2
    if levels:
        parts = [rows_of(builder, graph, boxes, level) for level in range(levels)]
        tables = [real(builder, graph.outputs[position]) for position in boxes.outputs[levels:]]
        tables = [
            table if table.shape[1] == part.shape[1] else builder.transpose(table, (0, 2, 1))
            for table, part in zip(tables, parts, strict=True)
        ]
        places, scores = (builder.concat(each, 1) if levels > 1 else each[0] for each in (parts, tables))
    else:
        rows, at = rows_of(builder, graph, boxes), 4 if boxes.layout == "anchors" else count
        before, after = builder.slice(rows, 2, 0, at), builder.slice(rows, 2, at, rows.shape[2])
        places, scores = (before, after) if boxes.layout == "anchors" else (after, before)
    scores = _between(builder, scores, 0, count)
    if boxes.score_activation == "sigmoid":
        scores = builder.unary("LOGISTIC", scores)
    elif boxes.score_activation == "softmax":
        scores = builder.unary("SOFTMAX", scores, beta=1.0)
    first = int(boxes.background == "first")
    return places, _between(builder, scores, first, first + boxes.classes)


def _x_first(builder: Builder, places: Tensor, boxes: BoxDecoder) -> Tensor:
    return columns(builder, places, (1, 0, 3, 2)) if boxes.box_format[0] == "y" else _between(builder, places, 0, 4)


def _yolov8(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Pair:
    rows = rows_of(builder, graph, boxes)
    return builder.slice(rows, 2, 0, 4), builder.slice(rows, 2, 4, 4 + boxes.classes)


def _yolov5(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Pair:
    rows = rows_of(builder, graph, boxes)
    scores = builder.binary("MUL", builder.slice(rows, 2, 5, 5 + boxes.classes), builder.slice(rows, 2, 4, 5))
    return builder.slice(rows, 2, 0, 4), scores


def _yolox(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Pair:
    places, scores = _yolov5(builder, graph, boxes)
    return _from_logarithms(builder, places, boxes, (1, 1)), scores


def _nanodet(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Pair:
    (logits, scores), (centres, strides) = _places_and_scores(builder, graph, boxes), _anchors_of(boxes)
    count, bins = logits.shape[1], logits.shape[2] // 4
    chances = builder.unary("SOFTMAX", builder.reshape(logits, (4 * count, bins)), beta=1.0)
    in_cells = builder.reshape(builder.dense(chances, np.arange(bins)[np.newaxis]), (1, count, 4))
    before, after = _halves(builder, builder.binary("MUL", in_cells, np.tile(strides, 2)))
    return _from_corners(builder, builder.binary("SUB", centres, before), builder.binary("ADD", after, centres)), scores


def _boxes_scores(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Pair:
    places, scores = _places_and_scores(builder, graph, boxes)
    places = _x_first(builder, places, boxes)
    return _from_corners(builder, *_halves(builder, places)) if boxes.box_format in ("xyxy", "yxyx") else places, scores


def _anchors(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Pair:
    places, scores = _places_and_scores(builder, graph, boxes)
    places = _x_first(builder, places, boxes)
    if boxes.variances:
        return _from_logarithms(builder, places, boxes, boxes.variances), scores
    centres, _ = _anchors_of(boxes)
    return builder.binary("ADD", places, np.concatenate([centres, np.zeros_like(centres)], axis=2)), scores


def _fastestdet(builder: Builder, graph: Graph, boxes: BoxDecoder) -> Pair:
    grid = real(builder, graph.outputs[boxes.outputs[0]])
    if grid.shape[3] != 5 + boxes.classes:
        grid = builder.transpose(grid, (0, 2, 3, 1))
    _, height, width, fields = grid.shape
    rows = builder.reshape(grid, (1, height * width, fields))
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(1, -1, 2)
    in_cells = builder.binary("ADD", builder.unary("TANH", builder.slice(rows, 2, 1, 3)), cells)
    centres = builder.binary("MUL", in_cells, [1 / width, 1 / height])
    sizes = builder.unary("LOGISTIC", builder.slice(rows, 2, 3, 5))
    objectness = builder.binary("POW", builder.slice(rows, 2, 0, 1), 0.6)
    classes = builder.binary("POW", builder.slice(rows, 2, 5, fields), 0.4)
    return builder.concat([centres, sizes], 2), builder.binary("MUL", classes, objectness)


_LAYOUTS: dict[str, Callable[[Builder, Graph, BoxDecoder], Pair]] = {
    "yolov8": _yolov8,
    "yolov5": _yolov5,
    "yolox": _yolox,
    "nanodet": _nanodet,
    "nanodet_plus": _nanodet,
    "boxes_scores": _boxes_scores,
    "anchors": _anchors,
    "fastestdet": _fastestdet,
}
