"""Finds a source that does not work on these samples. It fails both models alike, so no drop would show it."""

from collections.abc import Collection, Sequence

from edgetpu_pipeline.evaluate.box_counts import BoxCounter
from edgetpu_pipeline.evaluate.metrics.base import Scores, Scoring
from edgetpu_pipeline.records.accuracy import Metric
from edgetpu_pipeline.records.base import Notice

_NEAR_CHANCE = 0.1  # Of the way from guessing to a full score.
_LEAST_SAMPLES = 10  # On fewer, a good model may score as low as guessing does.
_NOTHING = 0.05  # A score that shows as 0.0.
_GUESSED_MAE = 80.0  # Always answering the mean gives this relative MAE, on normally distributed labels.
LARGE_GAIN = 10.0
_LEAST_BOXES, _MALFORMED_SHARE = 5, 0.3
_SUSPICIONS = ("label_offset_suspected", "class_numbering_suspected")


def poor_source(scoring: Scoring, scores: Scores, boxes: BoxCounter | None, is_quantized: bool) -> Notice | None:
    """What is wrong and its likely cause, if anything is."""
    if boxes and boxes.of_source >= _LEAST_BOXES and boxes.malformed > _MALFORMED_SHARE * boxes.of_source:
        symptom = f"Of the source's own {boxes.of_source} boxes, {boxes.malformed} have an impossible size or place."
        cause, remedy = _likely_cause(scoring, ())
        return Notice(code="boxes_malformed", message=f"{symptom} {cause}", remedy=remedy)
    labelled = [metric for metric in scores.metrics if metric.against == "labels" and metric.reference]
    requantized = is_quantized and scoring.recipe.quantize.requantize
    if labelled and (score := _symptom(labelled, scores.chance, len(scoring.dataset.evaluation or ()), requantized)):
        if is_quantized and labelled[0].drop and labelled[0].drop.value < -LARGE_GAIN:
            return ruined_by_its_scales(labelled[0].name, -labelled[0].drop.value)
        cause, remedy = _likely_cause(scoring, scores.notices)
        return Notice(code="source_is_poor", message=f"{score} {cause}", remedy=remedy)
    return None


def ruined_by_its_scales(metric: str, gain: float) -> Notice:
    return Notice(
        code="source_is_poor",
        message=f"The source's own {metric} is {gain:.0f} points below the build's, so it is no reference to judge by. "
        "The likely cause is its activation scales, most of which the build has kept.",
        remedy="Build with --requantize, or from the float model.",
    )


def _symptom(metrics: Sequence[Metric], chance: float, samples: int, requantized: bool) -> str | None:
    main = metrics[0]
    # A weak detector places its boxes loosely, but a broken one does not find the objects at all.
    judged = next((metric for metric in metrics if metric.name == "mAP50"), main)
    assert main.reference and main.drop and judged.reference
    # Requantizing can mend a source that its own scales had ruined.
    mended = requantized and not _is_guessing(judged, judged.built.value, chance, samples)
    if _is_guessing(judged, judged.reference.value, chance, samples) and not mended:
        return f"The source model's own {judged.name} is {judged.reference.value:.1f} %, little better than guessing."
    is_sure = main.drop_interval is not None and main.drop_interval[1] < 0
    if main.drop.value < -LARGE_GAIN and is_sure and not requantized:
        return (
            f"The source model's own {main.name} is {main.reference.value:.1f} %, far worse than the build's "
            f"{main.built.value:.1f} %, which quantization cannot explain."
        )
    return None


def _is_guessing(metric: Metric, score: float, chance: float, samples: int) -> bool:
    if not metric.higher_is_better:
        return samples >= _LEAST_SAMPLES and metric.name == "relative MAE" and score >= _GUESSED_MAE
    return score < _NOTHING or (samples >= _LEAST_SAMPLES and score - chance < _NEAR_CHANCE * (100 - chance))


def _likely_cause(scoring: Scoring, notices: Collection[Notice]) -> tuple[str, str]:
    if suspicion := next((notice for notice in notices if notice.code in _SUSPICIONS), None):
        return suspicion.message, suspicion.remedy
    image = next((spec.image for spec in scoring.dataset.inputs if spec.image), None)
    if image is None:
        cause = "The likely cause is samples that are scaled unlike those in training, or labels in another order."
        return cause, "Check both, and the model's weights."
    mean, std = (",".join(f"{value:g}" for value in dict.fromkeys(values)) for values in (image.mean, image.std))
    given = f"(pixel - {mean}) / {std}"
    remedy = "Check --mean, --std, --bgr and the labels; `diagnose` tries the usual conventions."
    if layout := scoring.recipe.evaluate.box_layout:
        cause = f"Its boxes are probably not laid out as {layout}, or {given} is the wrong preprocessing."
        return cause, f"Try leaving `box_layout` out. {remedy}"
    return f"The likely cause is the preprocessing: it is given {given}.", remedy
