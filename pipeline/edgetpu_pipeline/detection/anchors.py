"""Heads that give offsets from anchors. The anchors are outside the model, so the recipe has to state them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edgetpu_pipeline.detection.evidence import LayoutMatch, OutputEvidence, tables
from edgetpu_pipeline.detection.separate import describe_scores, score_pairs
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.rewrites.region import lineage, maker
from edgetpu_pipeline.runtime.boxes import decode, grid_shape, iou

Level = tuple[int, int, int]  # The rows and columns of a feature map, and its anchors for each cell.

_USUAL_VARIANCES = (0.1, 0.2)
_LEAST_CONFIDENT = 6


def anchor_matches(evidence: OutputEvidence) -> Iterator[LayoutMatch]:
    if evidence.stated.layout != "anchors":
        return
    pairs = [pair for pair in score_pairs(evidence) if pair[1].shape[2] >= 4 and pair[1].shape[2] % 2 == 0]
    if len(evidence.outputs) == 1:
        found = [(first, rows) for first, rows in tables(evidence.outputs[0]) if rows.shape[2] > 4]
        pairs = [({"fields_first": first}, rows[..., :4], rows[..., 4:]) for first, rows in found]
    # Where either output could hold the boxes, the scores are the lower: nearly all of them are for no object.
    for given, boxes, scores in sorted(pairs, key=lambda pair: (pair[1].shape[2] > 64, _score_level(pair[2])))[:1]:
        yield _match(evidence, given, boxes, scores)


def _score_level(values: np.ndarray) -> float:
    return -np.inf if values.min() >= 0 and values.max() <= 1 else float(np.median(values, axis=(0, 1)).min())


def _match(evidence: OutputEvidence, given: dict[str, Any], boxes: np.ndarray, scores: np.ndarray) -> LayoutMatch:
    stated = evidence.stated
    scoring, wrong = describe_scores(evidence, scores)
    decoder = evidence.decoder(
        "anchors",
        units="pixels",
        strides=stated.anchor_strides,
        anchor_sizes=stated.anchor_sizes or tuple(((1, 1),) * count for count in stated.anchors_per_cell),
        variances=(stated.anchor_variances or _USUAL_VARIANCES) if stated.anchor_sizes else None,
        box_format=stated.box_format or "xywh",
        keypoints=boxes.shape[2] // 2 - 2,
        keypoint_fields=2,
        **given,
        **scoring,
    )
    problem = _wrong_levels(evidence, decoder, boxes.shape[1]) or _wrong_encoding(decoder, boxes)
    if not (problem or wrong):
        problem = _wrong_order(evidence, decoder)
    return LayoutMatch(decoder, True, decoder.classes, *(problem or (wrong, "")))


def _wrong_levels(evidence: OutputEvidence, decoder: BoxDecoder, candidates: int) -> tuple[str, str] | None:
    sizes = zip(decoder.strides, decoder.anchor_sizes, strict=True)
    stated = [(*grid_shape(decoder.model_dump(), stride), len(each)) for stride, each in sizes]
    found = _levels_in(evidence.graph, evidence.graph.outputs[decoder.outputs[0]], candidates)
    remedy = "State `anchor_strides`, with `anchors_per_cell` or `anchor_sizes`, as docs/detectors.md shows."
    if found:
        strides = ", ".join(f"{np.ceil(100 * evidence.width / columns) / 100:g}" for _, columns, _ in found)
        remedy = f"The head's `anchor_strides` are [{strides}], and `anchors_per_cell` {[each for *_, each in found]}."
    if (count := sum(rows * columns * each for rows, columns, each in stated)) != candidates:
        return f"the recipe gives {count:,} anchors, and the model has {candidates:,}", remedy
    if found and found != stated:
        return "the recipe's anchors lie on other feature maps than the model's", remedy
    return None


def _levels_in(graph: Graph, output: Tensor, candidates: int) -> list[Level]:
    """The feature maps that were flattened and joined into an output. Empty if the graph does not show them."""
    join = maker(output, graph)
    parts = join.computed_inputs if join and join.kind == "CONCATENATION" else (output,)
    maps = [list(lineage(part, graph))[-1] for part in parts]
    if any(each.rank != 4 or each.size != part.size for each, part in zip(maps, parts, strict=True)):
        return []
    fields = output.size // candidates
    levels = [(each.shape[1], each.shape[2], each.shape[3] // fields) for each in maps]
    return levels if sum(rows * columns * each for rows, columns, each in levels) == candidates else []


def _wrong_encoding(decoder: BoxDecoder, boxes: np.ndarray) -> tuple[str, str] | None:
    sizes = boxes[..., 2:4]
    if decoder.box_format not in ("xywh", "yxhw"):
        return "offsets from anchors are a centre and a size", "Set `box_format` to xywh or yxhw."
    if decoder.variances is None and (np.mean(sizes < 0) > 0.25 or np.median(sizes) < 2):
        return "the boxes' sizes are not in pixels", "State `anchor_sizes` in place of `anchors_per_cell`."
    if decoder.variances and abs(np.median(sizes)) * decoder.variances[1] > 3:
        return "the boxes' sizes are too large to be logarithms", "State `anchors_per_cell` in place of `anchor_sizes`."
    return None


def _wrong_order(evidence: OutputEvidence, decoder: BoxDecoder) -> tuple[str, str] | None:
    """Neighbouring anchors find the same object, so their boxes coincide only if x and y are the right way round."""
    other = "yxhw" if decoder.box_format == "xywh" else "xywh"
    stated, swapped = (
        _scatter(evidence, decoder.model_dump() | {"box_format": each}) for each in (decoder.box_format, other)
    )
    if len(stated) >= _LEAST_CONFIDENT and np.mean(swapped) < 0.5 * np.mean(stated):
        return "neighbouring boxes coincide only with x and y swapped", f"Set `box_format` to {other}."
    return None


def _scatter(evidence: OutputEvidence, decoder: dict[str, Any]) -> list[float]:
    """How far from coinciding the closer half of all pairs of confident boxes are."""
    distances: list[float] = []
    for sample in range(len(evidence.outputs[0])):
        outputs = [values[sample : sample + 1] for values in evidence.outputs]
        boxes, _, _ = decode(outputs, decoder, min_score=0.4, max_overlap=1, max_boxes=30)
        overlaps = iou(boxes[:, None], boxes)[np.triu_indices(len(boxes), 1)]
        distances += (1 - np.sort(overlaps)[len(overlaps) // 2 :]).tolist()
    return distances
