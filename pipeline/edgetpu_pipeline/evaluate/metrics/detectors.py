"""Chooses the scorer for a detector."""

from edgetpu_pipeline.evaluate.metrics.base import Scoring
from edgetpu_pipeline.evaluate.metrics.detection import DetectionScorer
from edgetpu_pipeline.evaluate.metrics.frigate import FrigateScorer
from edgetpu_pipeline.evaluate.metrics.instances import InstanceScorer
from edgetpu_pipeline.records.detection import BoxDecoder


def detector_scorer(scoring: Scoring, decoder: BoxDecoder) -> DetectionScorer:
    if scoring.recipe.output.consumer == "frigate":
        return FrigateScorer(scoring, decoder)
    if decoder.keypoints or decoder.prototypes is not None:
        return InstanceScorer(scoring, decoder)
    return DetectionScorer(scoring, decoder)
