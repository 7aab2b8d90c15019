"""Recognizes the heads whose boxes and scores are apart: NanoDet's and PicoDet's bins, and finished boxes."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np

from edgetpu_pipeline.detection.evidence import (
    LEAST_CANDIDATES,
    LayoutMatch,
    OutputEvidence,
    are_scores,
    leading_scores,
    tables,
    units_of,
    unlike_scores,
)
from edgetpu_pipeline.records.detection import BoxFormat, BoxLayout

_BIN_FIELDS = range(16, 132, 4)  # Four sides, of 4 to 32 bins each.
_BACKGROUND_SCORE = 0.25  # Most candidates of a detector score less than this.
_BACKGROUND_LOGIT = -2.0


def describe_scores(evidence: OutputEvidence, scores: np.ndarray) -> tuple[dict[str, Any], str]:
    """The decoder's fields for a table of scores, and what contradicts the recipe's statement of them."""
    stated, columns = evidence.stated, scores.shape[2]
    typical = np.median(scores, axis=(0, 1))
    are_logits = stated.box_scores != "probabilities" if stated.box_scores else not are_scores(scores)
    # Nearly every candidate is background, so a column for it is the one that is typically high.
    is_high = typical > (0 if are_logits else 0.5)
    found = (
        "none" if columns == 1 or is_high.sum() != 1 else "first" if is_high[0] else "last" if is_high[-1] else "none"
    )
    background = stated.box_background or found
    activation = "none" if not are_logits else stated.box_scores or ("sigmoid" if found == "none" else "softmax")
    fields = {"classes": columns - (background != "none"), "background": background, "score_activation": activation}
    if not fields["classes"]:
        return fields, "there is only one score, so it cannot be the background's"
    if are_logits and are_scores(scores):
        return fields, "the scores lie between 0 and 1, so they are probabilities already"
    return fields, "" if are_logits else unlike_scores(scores)


def score_pairs(evidence: OutputEvidence) -> Iterator[tuple[dict[str, Any], np.ndarray, np.ndarray]]:
    """Each way to take one output as rows of boxes and another as their scores, with the decoder's fields for that."""
    for (boxes_at, boxes), (scores_at, scores) in permutations(enumerate(evidence.outputs), 2):
        boxes = boxes[:, :, 0] if boxes.ndim == 4 and boxes.shape[2] == 1 else boxes
        for fields_first, rows in tables(boxes):
            if scores.ndim == 3 and rows.shape[1] in scores.shape[1:] and rows.shape[1] >= LEAST_CANDIDATES:
                table = scores if scores.shape[1] == rows.shape[1] else scores.transpose(0, 2, 1)
                yield {"outputs": (boxes_at, scores_at), "fields_first": fields_first}, rows, table


def separate_matches(evidence: OutputEvidence) -> Iterator[LayoutMatch]:
    for given, boxes, scores in score_pairs(evidence) if len(evidence.outputs) == 2 else ():
        if boxes.shape[2] != 4:
            continue
        found, from_a_grid = _box_format(evidence, boxes)
        box_format, units = evidence.stated.box_format or found, evidence.stated.box_units or units_of(boxes)
        scoring, wrong = describe_scores(evidence, scores)
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2 if _has_corners(found) else boxes[..., :2]
        centres = centres[..., ::-1] if box_format.startswith("y") else centres
        if not _has_corners(found) and np.mean(boxes[..., 2:] < 0) > 0.1:
            wrong = "the boxes have negative sizes, so they are offsets from anchors"
        elif _has_corners(box_format) != _has_corners(found) or (from_a_grid and box_format != found):
            wrong = f"the boxes' values are in the format {found}"
        decoder = evidence.decoder("boxes_scores", box_format=box_format, units=units, **given, **scoring)
        is_plausible = from_a_grid and evidence.distance_from_the_middle(centres, units) < 0.25
        yield LayoutMatch(decoder, is_plausible, decoder.classes, wrong or evidence.misplaced(centres, units))


def _has_corners(box_format: BoxFormat) -> bool:
    return box_format in ("xyxy", "yxyx")


def _box_format(evidence: OutputEvidence, boxes: np.ndarray) -> tuple[BoxFormat, bool]:
    """The format, and whether a grid shows its order: there x runs back and forth, while y only creeps on."""
    firsts, middles = boxes[..., :2], (boxes[..., :2] + boxes[..., 2:]) / 2
    as_centre, as_corner = (evidence.distance_from_the_middle(each, units_of(boxes)) for each in (firsts, middles))
    has_corners = np.mean(boxes[..., 2:] >= firsts) > 0.95 and as_corner < as_centre + 0.15
    centres = (middles if has_corners else firsts).mean(axis=0)
    runs = np.array_split(centres, min(len(centres) // 4, int(np.sqrt(len(centres)))))  # Each is about a row long.
    within = np.median([run.std(axis=0) for run in runs], axis=0) / np.maximum(centres.std(axis=0), 1e-9)
    from_a_grid = bool(within.min() < 0.6 * within.max())
    if from_a_grid and within[0] < within[1]:
        return "yxyx" if has_corners else "yxhw", True
    return "xyxy" if has_corners else "xywh", from_a_grid


def binned_matches(evidence: OutputEvidence) -> Iterator[LayoutMatch]:
    if any(values.ndim != 3 for values in evidence.outputs):
        return
    if len(evidence.outputs) == 1:
        yield from _joined_bins(evidence)
    elif evidence.outputs:
        yield from _bins_by_level(evidence)


def _joined_bins(evidence: OutputEvidence) -> Iterator[LayoutMatch]:
    """One output, of class scores and then bins. NanoDet-Plus has a fourth level, and NanoDet has not."""
    for fields_first, rows in tables(evidence.outputs[0]):
        strides, classes = evidence.strides(rows.shape[1]), evidence.stated.box_classes or leading_scores(rows)
        if strides and classes and rows.shape[2] - classes in _BIN_FIELDS:
            given = {"strides": strides, "fields_first": fields_first}
            layout: BoxLayout = "nanodet_plus" if len(strides) > 3 else "nanodet"
            yield _binned(evidence, layout, rows[..., classes:], rows[..., :classes], given)


def _bins_by_level(evidence: OutputEvidence) -> Iterator[LayoutMatch]:
    """Bins and scores for each level, or for all levels together, in any order."""
    outputs = evidence.outputs
    counts = sorted({values.shape[1] for values in outputs}, reverse=True)
    levels = [[at for at, values in enumerate(outputs) if values.shape[1] == count] for count in counts]
    strides = evidence.strides(sum(counts))
    if not strides or any(len(level) != 2 for level in levels):
        return
    # Scores are probabilities, or else logits far below those of bins.
    pairs = [sorted(level, key=lambda at: (are_scores(outputs[at]), -np.median(outputs[at]))) for level in levels]
    bins_at, scores_at = zip(*pairs, strict=True)
    widths = [{outputs[at].shape[2] for at in positions} for positions in (bins_at, scores_at)]
    is_by_level = len(counts) == 1 or counts == [evidence.cells(stride) for stride in strides]
    if is_by_level and all(len(found) == 1 for found in widths) and min(widths[0]) in _BIN_FIELDS:
        bins, scores = (np.concatenate([outputs[at] for at in part], axis=1) for part in (bins_at, scores_at))
        yield _binned(evidence, "nanodet", bins, scores, {"strides": strides, "outputs": bins_at + scores_at})


def _binned(
    evidence: OutputEvidence, layout: BoxLayout, bins: np.ndarray, scores: np.ndarray, given: dict[str, Any]
) -> LayoutMatch:
    if evidence.stated.layout in ("nanodet", "nanodet_plus"):
        layout = evidence.stated.layout
    scoring, wrong = describe_scores(evidence, scores)
    decoder = evidence.decoder(layout, units="pixels", **given, **scoring)
    ceiling = _BACKGROUND_SCORE if decoder.score_activation == "none" else _BACKGROUND_LOGIT
    are_rare = np.median(scores, axis=(0, 1)).max() < ceiling
    if np.median(scores[..., 0]) > max(ceiling, 0) and len(decoder.outputs) == 1:
        wrong = wrong or "the first values of each candidate are too high to be class scores"
    # Offsets and keypoints in pixels can have as many fields as bins do, but are far larger than logits.
    are_logits = not are_scores(bins) and np.abs(np.median(bins, axis=(0, 1))).max() < 12
    return LayoutMatch(decoder, bool(are_rare and are_logits), decoder.classes, wrong)
