"""COCO's average precision. pycocotools matches the boxes and computes the figures; the interval is ours.

Each picture is matched as it comes, and only whether each box was right is kept: some thirty bytes for a box.
"""

import io
from collections import defaultdict
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np

from edgetpu_pipeline.evaluate.intervals import BUCKETS

AREAS = {"all": [0, 1e10], "small": [0, 32**2]}
MAX_BOXES = 100


class Matches(NamedTuple):
    """Of one class, within one range of areas. `right` and `ignored` have a row for each of the ten IoU thresholds."""

    scores: np.ndarray
    right: np.ndarray
    ignored: np.ndarray
    box_buckets: np.ndarray  # The bootstrap's bucket of each box's picture.
    truth_buckets: np.ndarray  # Likewise, of each true box that counts.


class CocoMatches:
    """One model's boxes, matched with the truth. Boxes and truth are COCO's own dicts, less their ids.

    `kind` says what is matched: "bbox", "segm" for masks, or so many "keypoints".
    """

    def __init__(self, kind: str = "bbox", keypoints: int = 0) -> None:
        self._kind, self._keypoints = kind, keypoints
        self.pictures = 0
        self._matches: dict[tuple[int, str], list[Matches]] = defaultdict(list)

    def add(self, truth: list[dict[str, Any]], boxes: list[dict[str, Any]]) -> None:
        bucket = self.pictures % BUCKETS
        self.pictures += 1
        evaluator = _evaluator(_indexed(truth), _indexed(boxes), self._kind)
        if self._keypoints and self._keypoints != len(evaluator.params.kpt_oks_sigmas):
            evaluator.params.kpt_oks_sigmas = np.full(self._keypoints, 1 / self._keypoints)  # As Ultralytics has it.
        with redirect_stdout(io.StringIO()):
            evaluator.evaluate()
        for found in filter(None, evaluator.evalImgs):
            area = next(name for name, bounds in AREAS.items() if bounds == found["aRng"])
            pieces = self._matches[int(found["category_id"]), area]
            pieces.append(
                Matches(
                    np.array(found["dtScores"], np.float32),
                    found["dtMatches"] > 0,
                    found["dtIgnore"].astype(bool),
                    np.full(len(found["dtScores"]), bucket, np.int16),
                    np.full(np.count_nonzero(found["gtIgnore"] == 0), bucket, np.int16),
                )
            )
            if len(pieces) > 32:
                pieces[:] = [_joined(pieces)]

    def average_precision(self, area: str) -> np.ndarray:
        """In percent, for each threshold; NaN where no true box is in range. The set goes in as one large picture."""
        classes = self._by_class(area)
        if not classes:
            return np.full(10, np.nan)
        evaluator = _evaluator(None, None)
        settings = evaluator.params
        settings.catIds, settings.imgIds = list(range(len(classes))), [0]
        settings.areaRng, settings.maxDets = [AREAS[area]], [max(len(each.scores) for each in classes)]
        evaluator._paramsEval = settings
        evaluator.evalImgs = [
            {
                "dtScores": m.scores,
                "dtMatches": m.right,
                "dtIgnore": m.ignored,
                "gtIgnore": np.zeros_like(m.truth_buckets),
            }
            for m in classes
        ]
        with redirect_stdout(io.StringIO()):
            evaluator.accumulate()
        return 100 * evaluator.eval["precision"].reshape(10, -1).mean(axis=1)

    def counts(self) -> tuple[int, int]:
        """How many boxes are right at an IoU of 0.5, and how many are false."""
        pieces = [each for (_, area), pieces in self._matches.items() if area == "all" for each in pieces]
        right = sum(np.count_nonzero(each.right[0] & ~each.ignored[0]) for each in pieces)
        return int(right), int(sum(np.count_nonzero(~each.ignored[0]) for each in pieces) - right)

    def resampled(self, area: str, weights: np.ndarray) -> np.ndarray:
        """The same, as (rounds, thresholds), with each bucket of pictures counted as often as `weights` says.

        It takes the whole area under the curve, not COCO's 101 points of it, so that all rounds are done at once.
        """
        total, present = np.zeros((len(weights), 10)), np.zeros((len(weights), 1))
        by_bucket = weights.T.astype(np.float32)
        for matches in self._by_class(area):
            truths = by_bucket[matches.truth_buckets].sum(axis=0)
            total += (_areas_under_curves(matches, by_bucket) / np.maximum(truths, 1)).T
            present[:, 0] += truths > 0
        return np.where(present > 0, 100 * total / np.maximum(present, 1), np.nan)

    def _by_class(self, area: str) -> list[Matches]:
        joined = (_joined(pieces) for (_, name), pieces in sorted(self._matches.items()) if name == area)
        return [matches for matches in joined if len(matches.truth_buckets)]


def _areas_under_curves(matches: Matches, by_bucket: np.ndarray) -> np.ndarray:
    """For each threshold and round: the sum, over right boxes, of the best precision from there on."""
    order = np.argsort(-matches.scores, kind="stable")
    areas = np.zeros((10, by_bucket.shape[1]))
    for threshold, (right, ignored) in enumerate(zip(matches.right, matches.ignored, strict=True)):
        counted = order[~ignored[order]]
        if (hits := np.flatnonzero(right[counted])).size:
            weights = by_bucket[matches.box_buckets[counted[: hits[-1] + 1]]]
            precision = weights[hits].cumsum(axis=0) / np.maximum(weights.cumsum(axis=0)[hits], 1)
            areas[threshold] = (np.maximum.accumulate(precision[::-1], axis=0)[::-1] * weights[hits]).sum(axis=0)
    return areas


def _joined(pieces: list[Matches]) -> Matches:
    return Matches(*(np.concatenate(arrays, axis=-1) for arrays in zip(*pieces, strict=True)))


def _indexed(boxes: list[dict[str, Any]]) -> Any:
    from pycocotools.coco import COCO

    index = COCO()
    annotations = [box | {"id": number, "image_id": 0} for number, box in enumerate(boxes, start=1)]
    index.dataset = {"images": [{"id": 0, "height": 0, "width": 0}], "annotations": annotations, "categories": []}
    with redirect_stdout(io.StringIO()):
        index.createIndex()
    return index


def _evaluator(truth: Any, boxes: Any, kind: str = "bbox") -> Any:
    from pycocotools.cocoeval import COCOeval

    evaluator = COCOeval(truth, boxes, kind)
    if truth is not None:
        used = {box["category_id"] for index in (truth, boxes) for box in index.anns.values()}
        evaluator.params.catIds = sorted(used)
        evaluator.params.maxDets = evaluator.params.maxDets[-1:]  # COCO counts 100 boxes or masks, or 20 poses.
        evaluator.params.areaRng = list(AREAS.values())
    return evaluator
