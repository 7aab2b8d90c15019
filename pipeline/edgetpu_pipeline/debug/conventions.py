"""Tries the common ways of preparing an image, and of numbering classes, on the float model.

A model that is fed wrongly scores badly in float and in int8 alike, so no gate on the drop can show it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.presets import PRESETS
from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.metrics.classification import label_offset_remedy
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel
from edgetpu_pipeline.graph import Graph, write_graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.accuracy import Metric
from edgetpu_pipeline.records.base import Notice, Task
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.diagnosis import ConventionScore
from edgetpu_pipeline.support.progress import listening, track

# Every convention is screened on a few samples. The best are then compared with the stated one on more.
_SCREENING_SAMPLES, _FINALISTS, _FINAL_SAMPLES = 48, 2, 400
_LEAST_GAIN = 2.0  # Points.
_POOR_SCORE = 25.0
_COMMON = ("unit", "mobilenet", "imagenet", "raw", "caffe")


@dataclass(frozen=True)
class Convention:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool

    @property
    def flags(self) -> str:
        mean, std = (",".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        return f"--mean {mean} --std {std}{' --bgr' if self.bgr else ''}"


@dataclass(frozen=True)
class _Trials:
    model: Graph
    built: Built
    dataset: Dataset
    recipe: Recipe

    def shifted(self, shift: int) -> "_Trials":
        samples = self.dataset.evaluation
        assert samples
        entries = tuple(replace(e, label=e.label + shift) if isinstance(e.label, int) else e for e in samples.entries)
        return replace(self, dataset=replace(self.dataset, evaluation=replace(samples, entries=entries)))

    def score(self, convention: Convention, count: int, against: Convention | None = None) -> Metric | None:
        tried = self._under(convention, count)
        with listening(None):
            if against is None:
                metrics = evaluate(self.built, None, tried, self.recipe).accuracy.metrics
            else:
                metrics = self._compared(tried, self._under(against, count))
        return metrics[0] if metrics else None

    def _compared(self, tried: Dataset, stated: Dataset) -> tuple[Metric, ...]:
        """As if the model under `tried` were a build, and the model under `stated` its source."""
        samples = tried.evaluation
        assert samples
        model = BuiltModel(self.built, tried.inputs)
        return evaluate(self.built, self.model, stated, self.recipe, lambda _: map(model, samples)).accuracy.metrics

    def _under(self, convention: Convention, count: int) -> Dataset:
        samples = self.dataset.evaluation
        assert samples
        inputs = tuple(
            replace(spec, image=spec.image and spec.image.model_copy(update=vars(convention)))
            for spec in self.dataset.inputs
        )
        return replace(self.dataset, inputs=inputs, evaluation=samples.spread(count))


def try_conventions(
    model: Graph, boxes: BoxDecoder | None, dataset: Dataset, recipe: Recipe
) -> tuple[tuple[ConventionScore, ...], tuple[Notice, ...]]:
    """The scores, best first, and what they show. This takes labels, and one image input."""
    images = [spec.image for spec in dataset.inputs if spec.image]
    if len(images) != 1 or not (dataset.evaluation and dataset.evaluation.labelled) or dataset.task == Task.REGRESSION:
        return (), ()
    stated = Convention(images[0].mean, images[0].std, images[0].bgr)
    conventions = list(dict.fromkeys(_conventions(stated, images[0].channels)))
    plain = recipe.model_copy(update={"evaluate": recipe.evaluate.model_copy(update={"metric": None})})
    trials = _Trials(model, Built(write_graph(model), boxes=boxes, takes_pixels=False), dataset, plain)

    shift, scores = _with_best_shift(trials, conventions)
    if stated not in scores:
        return (), ()
    count = min(_SCREENING_SAMPLES, len(dataset.evaluation))
    table = tuple(
        ConventionScore(flags=each.flags, metric=metric.name, score=metric.built, samples=count, stated=each == stated)
        for each, metric in scores.items()
    )
    findings = [_offset_finding(shift, dataset, recipe)] if shift else []
    rivals = [each for each in scores if each != stated][:_FINALISTS]
    return table, (*findings, _verdict(trials.shifted(shift), stated, scores[stated], rivals))


def _conventions(stated: Convention, channels: int) -> Iterator[Convention]:
    for keys in (vars(stated), *(PRESETS[name] for name in _COMMON)):
        if len(keys["mean"]) <= channels:
            natural = Convention(keys["mean"], keys["std"], keys.get("bgr", False))
            yield natural
            if channels == 3:
                yield Convention(natural.mean[::-1], natural.std[::-1], not natural.bgr)


def _screen(trials: _Trials, conventions: list[Convention]) -> dict[Convention, Metric]:
    scored = track(conventions, "Trying preprocessing conventions on the float model", len(conventions))
    scores = {each: metric for each in scored if (metric := trials.score(each, _SCREENING_SAMPLES))}
    return dict(sorted(scores.items(), key=lambda item: -item[1].built.value))


def _with_best_shift(trials: _Trials, conventions: list[Convention]) -> tuple[int, dict[Convention, Metric]]:
    def best(scores: dict[Convention, Metric]) -> float:
        return max((metric.built.value for metric in scores.values()), default=0.0)

    unshifted = _screen(trials, conventions)
    if trials.dataset.task == Task.CLASSIFICATION and best(unshifted) < _POOR_SCORE:
        screened = {shift: _screen(trials.shifted(shift), conventions) for shift in (1, -1)}
        shift = max(screened, key=lambda shift: best(screened[shift]))
        if best(screened[shift]) >= max(_POOR_SCORE, 2 * best(unshifted)):
            return shift, screened[shift]
    return 0, unshifted


def _offset_finding(shift: int, dataset: Dataset, recipe: Recipe) -> Notice:
    message = f"There is a label offset: the float model's classes match the labels only once {shift:+d} is added."
    return Notice(code="label_offset", message=message, remedy=label_offset_remedy(dataset, recipe, shift))


def _verdict(trials: _Trials, stated: Convention, first_score: Metric, rivals: list[Convention]) -> Notice:
    finals = track(rivals, "Confirming the best conventions", len(rivals))
    results = [(rival, metric) for rival in finals if (metric := trials.score(rival, _FINAL_SAMPLES, stated))]
    if better := [(rival, metric) for rival, metric in results if _is_clearly_better(metric)]:
        return _mismatch_finding(stated, *max(better, key=lambda pair: pair[1].built.value))
    if first_score.built.value < _POOR_SCORE:
        message = f"The float model's {first_score.name} is low under every common preprocessing convention."
        return Notice(code="float_model_poor", message=message, remedy="Check the labels, their order and --resize.")
    message = f"The preprocessing fits: no common convention is clearly better than {stated.flags}."
    return Notice(code="preprocessing_fits", message=message, level="info")


def _is_clearly_better(metric: Metric) -> bool:
    return bool(metric.drop and metric.drop.value <= -_LEAST_GAIN and (metric.drop_interval or (0, 0))[1] < 0)


def _mismatch_finding(stated: Convention, better: Convention, metric: Metric) -> Notice:
    assert metric.reference
    orders = {True: "BGR", False: "RGB"}
    swapped = better.bgr != stated.bgr
    cause = "The preprocessing does not fit"
    if swapped:
        cause = f"The channel order is mixed up: the model expects {orders[better.bgr]}, not {orders[stated.bgr]}"
    message = (
        f"{cause}. The float model's {metric.name} is {metric.reference.value:.1f} with {stated.flags}, "
        f"and {metric.built.value:.1f} with {better.flags} (measured on the CPU)."
    )
    remedy = f"Build with {better.flags}{', and without --bgr' if stated.bgr and swapped else ''}."
    return Notice(code="channel_order" if swapped else "preprocessing", message=message, remedy=remedy)
