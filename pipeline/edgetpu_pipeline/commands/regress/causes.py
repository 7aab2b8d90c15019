"""Why a build differs from its baseline: what went in differently, and where that first shows."""

from collections.abc import Iterator, Sequence

from edgetpu_pipeline.commands.regress import diff as partings
from edgetpu_pipeline.commands.regress.baseline import Baseline
from edgetpu_pipeline.commands.regress.results import Check
from edgetpu_pipeline.support.wording import listed

_INPUT_WORDS = {
    "model": "The source model (its weights or its graph)",
    "calibration": "The calibration data",
    "evaluation": "The evaluation data or its labels",
}


def causes(baseline: Baseline, current: Baseline, failures: Sequence[Check]) -> tuple[str, ...]:
    changes = tuple(changed_inputs(baseline, current))
    places = tuple(filter(None, _differences(baseline, current)))
    if changes or not (places or any(check.status == "failed" for check in failures)):
        return (*changes, *places)
    unchanged = "The model, the data, the recipe and the tools' versions are the same"
    if places:
        return f"{unchanged}, which leaves the machine, or unreleased changes to the pipeline.", *places
    if all(check.baseline and check.baseline.device for check in failures):
        return (f"{unchanged}, and so is every layer. Look at the board: its load, heat, clock and USB link.",)
    return (f"{unchanged}, and so is every layer. Was the baseline edited, or made on another kind of machine?",)


def changed_inputs(baseline: Baseline, current: Baseline) -> Iterator[str]:
    for name, words in _INPUT_WORDS.items():
        if baseline.hashes.get(name) != current.hashes.get(name):
            yield f"{words} changed."
    yield from _changed_settings(baseline, current)
    for tool, old in baseline.tools.items():
        if (new := current.tools.get(tool, old)) != old:
            yield f"The version of {tool} went from {old} to {new}."


def _differences(baseline: Baseline, current: Baseline) -> Iterator[str | None]:
    in_source = partings.first_changed_in_source(baseline.source_layers, current.source_layers)
    yield in_source
    yield _changed_methods(baseline.methods, current.methods)
    # Other methods alter a built model from its first layer on, which would point away from the source's change.
    if not in_source or baseline.methods == current.methods:
        yield partings.first_difference(baseline.operators, current.operators)
    yield partings.first_new_on_cpu(baseline.operators, current.operators)
    yield partings.first_noisier(baseline.operators, current.operators)


def _changed_methods(old: Sequence[str], new: Sequence[str]) -> str | None:
    added, dropped = [name for name in new if name not in old], [name for name in old if name not in new]
    changes = [
        f"{verb} {listed(names, 6)}" for verb, names in (("now uses", added), ("no longer uses", dropped)) if names
    ]
    return f"Quantization {'; it '.join(changes)}." if changes else None


def _changed_settings(baseline: Baseline, current: Baseline) -> Iterator[str]:
    old, new = baseline.settings, current.settings
    for key in sorted(old | new):
        if old.get(key) != new.get(key):
            yield f"The recipe's {key} went from {old.get(key, 'its default')} to {new.get(key, 'its default')}."
    if old == new and baseline.hashes.get("recipe") != current.hashes.get("recipe"):
        yield "The recipe changed, in a file that it names or in a default."
