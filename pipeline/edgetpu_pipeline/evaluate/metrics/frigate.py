"""The accuracy of the boxes that Frigate's Edge TPU detector returns, by that detector's own arithmetic."""

from typing import Any

import numpy as np

from edgetpu_pipeline.data.label_kinds import Boxes
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.detection.operators import MAX_OVERLAP
from edgetpu_pipeline.evaluate.losses.boxes import Found
from edgetpu_pipeline.evaluate.metrics.base import Scores, Scoring, picture_size
from edgetpu_pipeline.evaluate.metrics.coco import CocoMatches
from edgetpu_pipeline.evaluate.metrics.detection import DetectionScorer, coco_boxes, coco_truth, compared
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.runtime.boxes import MAX_CANDIDATES, Decoder, Detections, decode, suppress
from edgetpu_pipeline.runtime.resize import boxes_on_picture

_MIN_SCORE = 0.4
_MAX_BOXES = 20
_YOLO_MAX_OVERLAP = 0.4
_METRICS = (("mAP50 in Frigate", "all", slice(1)),)


def as_ssd(outputs: Outputs, decoder: Decoder) -> Detections:
    """What Frigate keeps of the four SSD outputs, or would keep if this model were given them."""
    return decode(outputs, decoder, _MIN_SCORE, MAX_OVERLAP, _MAX_BOXES, every_class=True)


def as_yolo_generic(outputs: Outputs, decoder: Decoder) -> Detections:
    """Its NMS ignores classes. It also reads each box's far corner as a size, which makes boxes overlap more."""
    boxes, scores, classes = decode(outputs, decoder, _MIN_SCORE, max_overlap=1, max_boxes=MAX_CANDIDATES)
    misread = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    kept = suppress(misread, np.zeros_like(classes), _YOLO_MAX_OVERLAP, _MAX_BOXES)
    return boxes[kept], scores[kept], classes[kept]


class FrigateScorer(DetectionScorer):
    def __init__(self, scoring: Scoring, decoder: BoxDecoder) -> None:
        super().__init__(scoring, decoder)
        self._read = as_ssd if decoder.layout == "ssd" else as_yolo_generic
        self._in_frigate = [CocoMatches() for _ in range(1 + scoring.has_reference)]
        self._if_ssd = CocoMatches()

    def add(self, sample: Sample, reference: Outputs | None, built: Outputs) -> float:
        if isinstance(sample.label, Boxes):
            truth = coco_truth(sample.label, picture_size(sample))
        else:  # The source's boxes, suppressed properly, show what Frigate's NMS costs as well.
            truth = self._boxes(sample, as_ssd(reference or built, self._decoder))
        for matches, outputs in zip(self._in_frigate, filter(None, (reference, built)), strict=True):
            matches.add(truth, self._boxes(sample, self._read(outputs, self._decoder)))
        if self._read is as_yolo_generic:
            self._if_ssd.add(truth, self._boxes(sample, as_ssd(built, self._decoder)))
        return super().add(sample, reference, built)

    def scores(self) -> Scores:
        scores = super().scores()
        scores.metrics += compared(self._scoring, self._in_frigate, _METRICS)
        (found, false), (found_as_ssd, false_as_ssd) = self._in_frigate[-1].counts(), self._if_ssd.counts()
        if found_as_ssd > found:
            objects = "labelled objects" if self._scoring.labelled else "of the source's objects"
            message = (
                f"As yolo-generic, Frigate's detector would find {found} {objects}, with {false} false boxes, because "
                f"its NMS drops neighbours. As ssd it would find {found_as_ssd}, with {false_as_ssd} false boxes."
            )
            remedy = "To find them, build with --frigate-model-type ssd, which takes more of the host's CPU."
            scores.notices.append(Notice(code="frigate-nms-drops-objects", message=message, remedy=remedy))
        return scores

    def _boxes(self, sample: Sample, detections: Detections) -> list[dict[str, Any]]:
        corners, scores, classes = detections
        return coco_boxes(Found(boxes_on_picture(corners, picture_size(sample), self._resizing), scores, classes))
