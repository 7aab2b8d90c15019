"""Names the calibration samples that are nearly black, all grey, blurred, or unlike those of the evaluation set."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.wording import few, number

# One sample's figures, by input name and measure.
Statistics = dict[tuple[str, str], float]

_NEARLY_BLACK = 32  # For all but the brightest 0.5 % of an image's values.
_GREY = 1.0  # The mean difference between channels, in pixel levels.
# The steepest steps between neighbouring pixels, as a share of an image's range. Sharp photos have 0.3 or more.
_BLURRED = 0.1
_MIN_BLURRED_SHARE = 0.9
_MAX_SIDE = 48
_MIN_COMPARED, _MAX_COMPARED = 10, 100
_MIN_UNLIKE_SHARE = 1 / 3  # Of like samples, a twentieth lie beyond each end of the usual range.
_MIN_RATIO = 1.5
_MIN_LEVELS = 3  # Images that differ by less look alike, whatever the ratio.
# What a sample is called when a measure is below the evaluation set's, and above it.
_WORDS = {
    "brightness": ("darker", "brighter"),
    "contrast": ("flatter", "harsher"),
    "saturation": ("greyer", "more colourful"),
    "detail": ("smoother", "grainier"),
    "magnitude": ("smaller in value", "larger in value"),
}


def statistics_of(sample: Sample, inputs: Sequence[InputSpec]) -> Statistics:
    return {
        (spec.name, measure): float(value)
        for array, spec in zip(sample.arrays, inputs, strict=True)
        for measure, value in _measures(array, spec).items()
    }


def dark_notices(calibration: Mapping[str, Statistics]) -> Iterator[Notice]:
    def is_dark(statistics: Statistics) -> bool:
        return any(measure == "peak" and value <= _NEARLY_BLACK for (_, measure), value in statistics.items())

    if dark := sorted(name for name, statistics in calibration.items() if is_dark(statistics)):
        message = f"{len(dark)} of {len(calibration)} calibration images are nearly black: {few(dark)}."
        remedy = "Unless the model will see such pictures, replace them. Check how they were exposed and saved."
        yield Notice(code="dark_samples", message=message, remedy=remedy)


def common_faults(calibration: Collection[Statistics], inputs: Sequence[InputSpec]) -> Iterator[Notice]:
    """Faults of nearly all the images. An evaluation set that was taken from them cannot show what those cost."""
    for spec in inputs:
        if not (spec.image and calibration):
            continue
        if spec.image.channels == 3 and all(each[spec.name, "saturation"] < _GREY for each in calibration):
            message = f"All the calibration images are grey, but {spec.name} takes colour. No sample tests colour."
            remedy = "If the model will see colour, calibrate on that. If not, give grey pictures with --eval."
            yield Notice(code="grey_samples", message=message, remedy=remedy)
        if np.mean([each[spec.name, "sharpness"] < _BLURRED for each in calibration]) >= _MIN_BLURRED_SHARE:
            message = (
                f"Nearly all the calibration images for {spec.name} are blurred, or were enlarged from small ones. "
                "The accuracy on sharp pictures may be far lower."
            )
            remedy = "If the model will see sharp pictures, calibrate on those. If not, give soft ones with --eval."
            yield Notice(code="blurred_samples", message=message, remedy=remedy)


def unlike_notices(calibration: Mapping[str, Statistics], evaluation: Samples) -> Iterator[Notice]:
    """Report the first measure by which many calibration samples lie well outside the evaluation set's usual range."""
    if min(len(calibration), len(evaluation)) < _MIN_COMPARED:
        return
    compared = [statistics_of(sample, evaluation.inputs) for sample in evaluation.spread(_MAX_COMPARED)]
    state = [evaluation.inputs[at].name for at, _ in evaluation.state]  # It is the model's doing, not the samples'.
    for key in (key for key in compared[0] if key[1] in _WORDS and key[0] not in state):
        low, usual, high = np.percentile([statistics[key] for statistics in compared], (5, 50, 95))
        values = {name: statistics[key] for name, statistics in calibration.items()}
        ends = [name for name in values if values[name] < low], [name for name in values if values[name] > high]
        for word, names in zip(_WORDS[key[1]], ends, strict=True):
            theirs = float(np.median([values[name] for name in names] or usual))
            if len(names) >= _MIN_UNLIKE_SHARE * len(values) and _differ(theirs, usual, key[1]):
                message = (
                    f"{len(names)} of {len(values)} calibration samples are unlike the evaluation set: "
                    f"{few(sorted(names))}. They are {word}, with a {key[1]} of {number(theirs)} "
                    f"against {number(float(usual))} for {key[0]}."
                )
                remedy = "Calibrate on samples like those that the model will see, or the ranges will not fit them."
                yield Notice(code="calibration_unlike_evaluation", message=message, remedy=remedy)
                return


def _differ(first: float, second: float, measure: str) -> bool:
    is_visible = measure == "magnitude" or abs(first - second) >= _MIN_LEVELS
    return is_visible and max(first, second) > _MIN_RATIO * min(first, second)


def _measures(array: np.ndarray, spec: InputSpec) -> dict[str, float]:
    if (image := spec.image) is None:
        return {"magnitude": np.sqrt(np.square(array, dtype=np.float64).mean())}
    pixels = array.reshape(-1, image.height, image.width, image.channels)[0]
    if image.resize == "letterbox" and (inside := (pixels != image.pad_value).any(axis=2)).any():
        pixels = pixels[inside.any(axis=1)][:, inside.any(axis=0)]
    rows = pixels[:: max(1, len(pixels) // _MAX_SIDE)].astype(np.float32)
    some = rows[:, :: max(1, rows.shape[1] // _MAX_SIDE)]
    steps = np.abs(np.diff(rows, axis=1)).ravel()
    return {
        "peak": _quantile(some, 0.995),
        "brightness": some.mean(),
        "contrast": some.std(),
        "saturation": np.abs(some - np.roll(some, 1, axis=2)).mean(),
        "detail": np.abs(rows - np.roll(rows, 1, axis=1)).mean(),
        "sharpness": _quantile(steps, 0.999) / np.ptp(rows) if steps.any() else 1,
    }


def _quantile(values: np.ndarray, share: float) -> float:
    """Several times as fast as `np.quantile` on so few values."""
    at = int(values.size * share)
    return np.partition(values.ravel(), at)[at]
