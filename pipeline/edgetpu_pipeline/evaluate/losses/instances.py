"""Losses of what a detector says of each object beyond its box: keypoints and masks."""

from abc import abstractmethod

import numpy as np

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.losses.base import Answers, Measure, row_energies
from edgetpu_pipeline.evaluate.losses.boxes import OWN_MAP, SAME_OBJECT, Found, misfit, overlaps
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.estimate import LossKind
from edgetpu_pipeline.runtime.boxes import Instances, decode_instances

_MOST_OBJECTS, _MOST_CANDIDATES = 20, 100
_TOLERANCE = 0.134  # COCO's constant for a keypoint, averaged over its 17, as a share of the object's size.


class _InstanceLoss(Measure):
    """Only objects that both models find count here, since the loss in boxes covers the others.

    Each is compared with our candidate whose box is nearest, before NMS. In a healthy model, a near-tie often lets
    a neighbouring anchor win, and that anchor's shape differs as much in the source itself.
    """

    def __init__(self, head: Head, kind: LossKind, decoder: BoxDecoder) -> None:
        super().__init__(head, kind)
        self._decoder = decoder.model_dump()

    def tally(self, wanted: Answers, given: Answers) -> np.ndarray:
        own = decode_instances(wanted, self._decoder, max_boxes=_MOST_OBJECTS)
        ours = decode_instances(given, self._decoder, max_overlap=1.0, max_boxes=_MOST_CANDIDATES)
        shared = overlaps(Found(*own[:3]), Found(*ours[:3]))
        both = np.flatnonzero(shared.max(axis=1, initial=0) > SAME_OBJECT)
        if not both.size:
            return np.zeros((2, 1))
        losses = self._losses(own, both, ours, shared[both].argmax(axis=1))
        return np.array([[own.scores[both] @ losses], [own.scores[both].sum()]])

    @abstractmethod
    def _losses(self, own: Instances, rows: np.ndarray, ours: Instances, partners: np.ndarray) -> np.ndarray: ...


class KeypointLoss(_InstanceLoss):
    """One less the object keypoint similarity (OKS) with the source's keypoints."""

    def __init__(self, head: Head, decoder: BoxDecoder) -> None:
        super().__init__(head, "keypoints", decoder)

    def _losses(self, own: Instances, rows: np.ndarray, ours: Instances, partners: np.ndarray) -> np.ndarray:
        assert own.keypoints is not None and ours.keypoints is not None
        points, areas = own.keypoints[rows], (own.boxes[rows, 2:] - own.boxes[rows, :2]).prod(axis=1, keepdims=True)
        errors = row_energies(ours.keypoints[partners, :, :2] - points[..., :2]) / np.maximum(areas, 1)
        weights = np.clip(points[..., 2], 1e-6, 1)
        return (weights * -np.expm1(-errors / (2 * _TOLERANCE**2))).sum(axis=1) / weights.sum(axis=1)


class InstanceMaskLoss(_InstanceLoss):
    def __init__(self, head: Head, decoder: BoxDecoder) -> None:
        super().__init__(head, "outlines", decoder)

    def _losses(self, own: Instances, rows: np.ndarray, ours: Instances, partners: np.ndarray) -> np.ndarray:
        assert own.masks is not None and ours.masks is not None
        first, second = own.masks[rows], ours.masks[partners]
        differing = (first ^ second).sum(axis=(1, 2)) / np.maximum((first | second).sum(axis=(1, 2)), 1)
        return OWN_MAP * misfit(1 - differing)
