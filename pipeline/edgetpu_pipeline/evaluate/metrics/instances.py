"""COCO's mAP of keypoints (by OKS) and of instance masks, beside that of the boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from edgetpu_pipeline.data.label_kinds import Boxes, Shape
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.losses.boxes import Found
from edgetpu_pipeline.evaluate.metrics.base import Scores, Scoring, Size, picture_size
from edgetpu_pipeline.evaluate.metrics.coco import MAX_BOXES, CocoMatches
from edgetpu_pipeline.evaluate.metrics.detection import (
    CONFIDENT,
    MIN_SCORE,
    DetectionScorer,
    coco_boxes,
    coco_truth,
    compared,
)
from edgetpu_pipeline.evaluate.runners import Outputs
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.runtime.boxes import decode_instances
from edgetpu_pipeline.runtime.resize import boxes_on_picture, keypoints_on_picture, mask_on_picture

Annotation = dict[str, Any]

_VISIBLE = 0.5
_MOST_POSES = 20  # COCO scores no more in one picture.
_OBJECT_SHARE_OF_BOX = 0.53  # OKS needs the object's area. Where labels give only a box, this is the usual estimate.
_LARGEST_MASK_SIDE = 1024  # Larger pictures are compared at a reduced size, which keeps time and memory small.


class InstanceScorer(DetectionScorer):
    """For a detector that also gives keypoints or masks. Labels that lack them leave the reference as their truth."""

    def __init__(self, scoring: Scoring, decoder: BoxDecoder) -> None:
        super().__init__(scoring, decoder)
        self._keypoints = decoder.keypoints
        kind = "keypoints" if decoder.keypoints else "segm"
        self._by_labels = [CocoMatches(kind, decoder.keypoints) for _ in range(1 + scoring.has_reference)]
        self._by_reference = [CocoMatches(kind, decoder.keypoints) for _ in range(2)]
        self._with_shape = self._without_shape = 0

    def add(self, sample: Sample, reference: Outputs | None, built: Outputs) -> float:
        answers = [self._annotations(sample, outputs) for outputs in (reference, built) if outputs]
        if isinstance(sample.label, Boxes):
            truth = self._truth(sample, sample.label)
            for matches, answer in zip(self._by_labels, answers, strict=True):
                matches.add(truth, answer)
        if reference and not self._with_shape:
            truth = [self._as_truth(each) for each in answers[0] if each["score"] >= CONFIDENT]
            for matches, answer in zip(self._by_reference, answers, strict=True):
                matches.add(truth, answer)
        return super().add(sample, reference, built)

    def scores(self) -> Scores:
        scores, name = super().scores(), "keypoint" if self._keypoints else "mask"
        wanted = ((f"{name} mAP50-95", "all", slice(None)), (f"{name} mAP50", "all", slice(1)))
        if self._with_shape:
            scores.metrics += compared(self._scoring, self._by_labels, wanted)
        elif self._scoring.has_reference:
            metrics = compared(self._scoring, self._by_reference, wanted)
            scores.metrics += [each.model_copy(update={"against": "reference"}) for each in metrics]
        if self._without_shape:
            scores.notices.append(self._missing_notice(name))
        return scores

    def _missing_notice(self, name: str) -> Notice:
        if self._with_shape:
            message = f"{self._without_shape} labelled objects have no {name}s, so the {name} mAP ignores them."
        else:
            message = f"The labels have no {name}s, so the model's were not scored on labels, and are not gated."
        form = "x, y and visibility for each keypoint" if self._keypoints else "polygons"
        remedy = f"Give labels in COCO JSON or YOLO text, with {form}."
        return Notice(code="shapes_not_labelled", message=message, remedy=remedy)

    def _annotations(self, sample: Sample, outputs: Outputs) -> list[Annotation]:
        size = picture_size(sample)
        found = decode_instances(outputs, self._decoder, MIN_SCORE, max_boxes=MAX_BOXES, every_class=True)
        boxes = coco_boxes(Found(boxes_on_picture(found.boxes, size, self._resizing), found.scores, found.classes))
        if found.keypoints is not None:
            poses = zip(boxes[:_MOST_POSES], keypoints_on_picture(found.keypoints, size, self._resizing), strict=False)
            return [box | {"keypoints": points.ravel().tolist()} for box, points in poses]
        assert found.masks is not None
        masks = (mask_on_picture(mask, size, self._resizing, _mask_shape(size)) == 1 for mask in found.masks)
        return [box | {"segmentation": _encoded(mask)} for box, mask in zip(boxes, masks, strict=True)]

    def _as_truth(self, answer: Annotation) -> Annotation:
        if not self._keypoints:
            return answer
        points = np.reshape(answer["keypoints"], (-1, 3))
        points[:, 2] = points[:, 2] >= _VISIBLE
        return _with_keypoints(answer | {"area": _OBJECT_SHARE_OF_BOX * answer["area"]}, points)

    def _truth(self, sample: Sample, label: Boxes) -> list[Annotation]:
        size, truth = picture_size(sample), []
        scale = np.ones(2) if label.in_pixels else np.array(size)
        for described, box in zip(coco_truth(label, size), label.objects, strict=True):
            shape = box.shape or Shape()
            is_given = bool(shape.keypoints if self._keypoints else shape.polygons or shape.run_lengths)
            self._with_shape += is_given
            self._without_shape += not (is_given or box.crowd)
            if self._keypoints:
                area = described["area"] * (1 if box.area else _OBJECT_SHARE_OF_BOX)
                truth.append(_with_keypoints(described | {"area": area}, self._points(sample, shape) * (*scale, 1)))
            else:  # As a crowd, an object with no outline counts neither for the model nor against it.
                mask = _true_mask(shape, scale, size) if is_given else _filled(described["bbox"], size)
                truth.append(described | {"segmentation": mask, "iscrowd": int(box.crowd or not is_given)})
        return truth

    def _points(self, sample: Sample, shape: Shape) -> np.ndarray:
        points = np.reshape(shape.keypoints or np.zeros(3 * self._keypoints), (-1, 3))
        if len(points) != self._keypoints:
            raise InputError(
                f"An object in {sample.name} has {len(points)} keypoints, but the model gives {self._keypoints}.",
                "Check that these labels are this model's.",
            )
        return points


def _with_keypoints(annotation: Annotation, points: np.ndarray) -> Annotation:
    return annotation | {"keypoints": points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}


def _mask_shape(size: Size) -> tuple[int, int]:
    shrink = min(1, _LARGEST_MASK_SIDE / max(size))
    return max(1, round(size[1] * shrink)), max(1, round(size[0] * shrink))


def _encoded(mask: np.ndarray) -> Any:
    from pycocotools.mask import encode

    return encode(np.asfortranarray(mask, np.uint8))


def _filled(box: Sequence[float], size: Size) -> Any:
    left, top, right, bottom = box[0], box[1], box[0] + box[2], box[1] + box[3]
    return _true_mask(Shape(polygons=((left, top, right, top, right, bottom, left, bottom),)), np.ones(2), size)


def _true_mask(shape: Shape, scale: np.ndarray, size: Size) -> Any:
    from pycocotools.mask import frPyObjects, merge

    height, width = _mask_shape(size)
    if stored := shape.run_lengths:
        by_column = np.repeat(np.arange(len(stored.runs)) % 2 == 1, stored.runs).reshape(stored.width, stored.height)
        return _encoded(np.asarray(Image.fromarray(by_column.T).resize((width, height), Image.Resampling.NEAREST)))
    # pycocotools walks each edge pixel by pixel, so corners far outside the picture are pulled in.
    shares = (np.clip(np.reshape(polygon, (-1, 2)) * scale / size, -1, 2) for polygon in shape.polygons)
    return merge(frPyObjects([(each * (width, height)).ravel().tolist() for each in shares], height, width))
