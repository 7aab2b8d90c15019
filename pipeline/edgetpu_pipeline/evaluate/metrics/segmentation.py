"""Intersection over union, summed over the whole set and measured at the masks' own size."""

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.data.label_kinds import Mask
from edgetpu_pipeline.data.labels.masks import IGNORED, MaskCoding
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.intervals import Formula, PairedTotals
from edgetpu_pipeline.evaluate.metrics.base import Scorer, Scores, Scoring, Size, picture_size
from edgetpu_pipeline.evaluate.metrics.worst import mask_png
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.records.accuracy import Answer
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.runtime.decisions import decide
from edgetpu_pipeline.runtime.resize import mask_on_picture

_CLASSES_IF_UNKNOWN = 256


class SegmentationScorer(Scorer):
    """A sample contributes, for each class, its intersection, its union and its pixels in the truth."""

    def __init__(self, scoring: Scoring, head: Head) -> None:
        self._scoring, self._head, self._resizing = scoring, head, scoring.resizing
        self._classes = head.classes or _CLASSES_IF_UNKNOWN
        data, samples = scoring.recipe.data, scoring.dataset.evaluation
        masks = [entry.label for entry in (samples.entries if samples else ()) if isinstance(entry.label, Mask)]
        self._coding = MaskCoding.of(masks, self._classes, data.ignore_value, data.label_offset or 0)
        self._totals = PairedTotals()

    def add(self, sample: Sample, reference: Outputs | None, built: Outputs) -> float:
        labelled = self._coding.read(sample.label) if isinstance(sample.label, Mask) else None
        shape = self._mask_shape(sample, labelled, built)
        chosen = self._on_picture(sample, built, shape)
        wanted = self._on_picture(sample, reference, shape) if reference else chosen
        truth = wanted if labelled is None else labelled
        scored = (truth != IGNORED) & (chosen != IGNORED)
        truth, wanted, chosen = truth[scored], wanted[scored], chosen[scored]
        self._totals.add(self._counts(truth, wanted), self._counts(truth, chosen))
        return np.count_nonzero(wanted != chosen) / max(chosen.size, 1)

    def scores(self) -> Scores:
        scores, compare, metrics = Scores(), self._totals.compare, self._scoring.metrics
        if self._classes == 2:  # The background is most of the picture, and would hide what the foreground loses.
            scores.metrics += metrics("IoU", compare(self._class_iou(1)))
        scores.metrics += metrics("mIoU", compare(self._mean_iou))
        for number in range(self._classes):
            scores.classes += metrics(self._class_name(number), compare(self._class_iou(number)))
        scores.chance = compare(self._chance)[0]
        if self._scoring.labelled and len(scores.classes) < 2:
            message = "The masks show only one class, besides what is ignored, so the IoU says little."
            remedy = "Check that the masks hold this model's class numbers."
            scores.notices.append(Notice(code="masks_show_one_class", message=message, remedy=remedy))
        return scores

    def answer(self, sample: Sample, outputs: Outputs, picture: Size) -> Answer:
        return Answer(mask_png=mask_png(self._on_picture(sample, outputs, picture[::-1]), picture))

    def truth(self, sample: Sample, picture: Size) -> Answer | None:
        if not isinstance(sample.label, Mask):
            return None
        return Answer(mask_png=mask_png(self._coding.read(sample.label), picture))

    def _mask_shape(self, sample: Sample, labelled: np.ndarray | None, built: Outputs) -> tuple[int, ...]:
        """The mask's shape; without one, the output's own."""
        if labelled is None:
            return decide(built[self._head.index], self._head).shape
        (height, width), (picture_width, picture_height) = labelled.shape, picture_size(sample)
        if (height, width) == (picture_width, picture_height) and height != width:
            raise InputError(
                f"{sample.name} is {picture_width} wide and {picture_height} high, and its mask the other way round.",
                "The image is turned as its EXIF data say. Turn the mask likewise.",
            )
        return labelled.shape

    def _on_picture(self, sample: Sample, outputs: Outputs, shape: tuple[int, ...]) -> np.ndarray:
        return mask_on_picture(
            decide(outputs[self._head.index], self._head), picture_size(sample), self._resizing, shape
        )

    def _counts(self, truth: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        right, in_truth, in_chosen = (
            np.bincount(numbers, minlength=self._classes)[: self._classes]
            for numbers in (truth[truth == chosen], truth, chosen)
        )
        return np.stack([right, in_truth + in_chosen - right, in_truth], axis=-1).ravel()

    def _ious(self, totals: np.ndarray) -> np.ndarray:
        """NaN for a class that the truth lacks. Counting it would let one stray pixel change the mean by points."""
        right, union, in_truth = totals[..., 0::3], totals[..., 1::3], totals[..., 2::3]
        return np.where(in_truth > 0, 100 * right / union, np.nan)

    def _class_iou(self, number: int) -> Formula:
        return lambda totals: self._ious(totals[..., 3 * number : 3 * number + 3])[..., 0]

    def _mean_iou(self, totals: np.ndarray) -> np.ndarray:
        ious = self._ious(totals)
        return np.nansum(ious, axis=-1) / np.isfinite(ious).sum(axis=-1)

    def _chance(self, totals: np.ndarray) -> np.ndarray:
        """The first metric, if the chosen pixels were shuffled. With one class in the truth, nothing can be told."""
        right, union, in_truth = totals[..., 0::3], totals[..., 1::3], totals[..., 2::3]
        chosen = union + right - in_truth
        shared = in_truth * chosen / in_truth.sum(axis=-1, keepdims=True)
        shuffled = np.stack([shared, in_truth + chosen - shared, in_truth], axis=-1).reshape(totals.shape)
        chance = self._class_iou(1)(shuffled) if self._classes == 2 else self._mean_iou(shuffled)
        return np.where((in_truth > 0).sum(axis=-1) > 1, chance, 0.0)

    def _class_name(self, number: int) -> str:
        if self._classes == 2 and not self._scoring.dataset.class_names:
            return ("background", "foreground")[number]
        return self._scoring.class_name(number)
