"""From a recipe's [data] to the calibration and evaluation samples."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.data import choosing
from edgetpu_pipeline.data.heads import Head, describe_heads, head_for
from edgetpu_pipeline.data.inputs import InputSpec, byte_grid, describe_inputs
from edgetpu_pipeline.data.labels.labelling import label_samples
from edgetpu_pipeline.data.listing import capped_notice
from edgetpu_pipeline.data.presets import stated_keys
from edgetpu_pipeline.data.samples import Entry, Samples
from edgetpu_pipeline.data.sources import Source, check_source, list_samples
from edgetpu_pipeline.data.splits import parts_of
from edgetpu_pipeline.data.survey import settle_inputs, survey
from edgetpu_pipeline.data.text import few
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.progress import announce
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.recipe.data import DataSection
from edgetpu_pipeline.records.base import Notice


@dataclass(frozen=True, eq=False)
class Dataset:
    """`class_names` go by the model's class index. `head` is the output that the task's metric reads."""

    inputs: tuple[InputSpec, ...]
    calibration: Samples | None = None
    evaluation: Samples | None = None
    task: str = "other"
    class_names: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    head: Head | None = None


def check_data(recipe: Recipe) -> None:
    """Refuse, before the model is loaded, paths that cannot be right."""
    data = recipe.data
    for path in filter(None, (data.calibration, data.evaluation)):
        check_source(path)
    for path in filter(None, (data.labels, data.class_names)):
        if not path.exists():
            raise InputError(f"{path} does not exist.", "Check the path of the labels or the class names.")
    if metric := recipe.evaluate.metric:
        if not split_function(metric):
            raise InputError(f"`evaluate.metric` is {metric}, which names no function.", "Write file.py:function.")
        check_source(metric)


def open_dataset(recipe: Recipe, graph: Graph, scratch: Path) -> Dataset:
    """List, label and hash the samples. No image is decoded. They can be read for as long as `scratch` exists."""
    check_data(recipe)
    announce("Listing the samples")
    scratch.mkdir(parents=True, exist_ok=True)
    data = recipe.data
    hopeful = describe_inputs(recipe, graph, dict.fromkeys(range(len(graph.inputs)), True))
    heads = describe_heads(graph, hopeful, recipe.evaluate.output)
    sources, notices = _sources(data)
    limits = {"calibration": data.max_calibration_samples, "evaluation": data.max_evaluation_samples}
    if "evaluation" not in sources:
        limits["calibration"] *= 2  # As many again may be set aside.
    listings = {role: list_samples(source, hopeful, scratch, limits[role]) for role, source in sources.items()}
    entries: dict[str, Sequence[Entry]] = {role: listing.entries for role, listing in listings.items()}
    scored = "evaluation" if "evaluation" in listings else "calibration"
    labelling = label_samples(listings.get(scored), recipe, graph, heads, scratch)
    if labelling.labels:
        pairs = zip(entries[scored], labelling.labels, strict=True)
        entries[scored] = [replace(entry, label=label) for entry, label in pairs]
    surveys = [
        survey(listing.origin, choosing.at_most(entries[role], limits[role], data.seed), hopeful)
        for role, listing in listings.items()
    ]
    inputs, settled, assumed = settle_inputs(recipe, graph, hopeful, surveys)
    notices += [notice for listing in listings.values() for notice in listing.notices]
    notices += [*labelling.notices, *assumed, *_normalization_notices(recipe, graph, inputs)]
    totals = {role: len(listing.entries) for role, listing in listings.items()}
    calibration, evaluation = _divided(dict(zip(listings, settled, strict=True)), totals, data, notices)
    return Dataset(
        inputs,
        Samples(tuple(calibration), inputs, scratch / "decoded") if calibration else None,
        Samples(tuple(evaluation), inputs) if evaluation else None,
        labelling.task,
        labelling.class_names,
        tuple(notices),
        head_for(labelling.task, heads),
    )


def _sources(data: DataSection) -> tuple[dict[str, Source], list[Notice]]:
    """By role. A path that holds both parts of a data set gives the part for its role, and --data may give both."""
    sources, notices = {}, []
    if data.calibration:
        parts = _parts(data.calibration)
        sources["calibration"] = parts[0] if parts else Source(data.calibration, leave_out=data.evaluation)
        if parts and parts[0] != parts[1]:
            message = f"{data.calibration} holds a split: {parts[0].label} calibrates"
            if not data.evaluation:
                sources["evaluation"], message = parts[1], f"{message}, and {parts[1].label} evaluates"
            notices.append(Notice(code="split_found", message=f"{message}.", level="info"))
    if data.evaluation:
        parts = _parts(data.evaluation)
        sources["evaluation"] = parts[1] if parts else Source(data.evaluation, leave_out=data.calibration)
        if parts:
            message = f"{data.evaluation} holds a split: {parts[1].label} evaluates."
            notices.append(Notice(code="split_found", message=message, level="info"))
    return sources, notices


def _parts(path: Path) -> tuple[Source, Source] | None:
    if folders := parts_of(path):
        return Source(folders[0]), Source(folders[1])
    if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):  # x_train and x_test, as in Keras's data sets.
        with zipfile.ZipFile(path) as archive:
            suffixes = {"_" + name.removesuffix(".npy").rpartition("_")[2] for name in archive.namelist()}
        if "_train" in suffixes and (held := next((s for s in ("_val", "_valid", "_test") if s in suffixes), None)):
            return Source(path, suffix="_train"), Source(path, suffix=held)
    return None


def _divided(
    entries: dict[str, list[Entry]], totals: dict[str, int], data: DataSection, notices: list[Notice]
) -> tuple[list[Entry], list[Entry]]:
    """The calibration and the evaluation entries. What is done to them is added to `notices`."""
    calibration, evaluation = entries.get("calibration", []), entries.get("evaluation", [])
    if calibration and not evaluation:
        count = min(max(1, round(data.set_aside * totals["calibration"])), data.max_calibration_samples)
        calibration, evaluation = choosing.set_aside(calibration, count, data.seed)
        if evaluation:
            message = f"{len(evaluation)} of the {totals['calibration']} samples are set aside to measure accuracy."
            notices.append(
                Notice(code="set_aside", message=message, remedy="--eval names a set of its own.", level="info")
            )
    calibration = choosing.shuffled(calibration, data.seed)[: data.max_calibration_samples]
    if (used := len(calibration) + len(evaluation)) < sum(totals.values()):
        notices.append(capped_notice(f"A seeded choice of {used} of the {sum(totals.values())} samples is used."))
    unlabelled = [entry.name for entry in evaluation if entry.label is None]
    if 0 < len(unlabelled) < len(evaluation):
        message = (
            f"{len(unlabelled)} of {len(evaluation)} samples have no label, and are not scored: {few(unlabelled)}."
        )
        notices.append(Notice(code="labels_missing", message=message, remedy="Check their names in the labels."))
        evaluation = [entry for entry in evaluation if entry.label is not None]
    return calibration, evaluation


def _normalization_notices(recipe: Recipe, graph: Graph, inputs: Sequence[InputSpec]) -> list[Notice]:
    if stated_keys(recipe.preprocess).keys() & {"mean", "std"} and not any(spec.image for spec in inputs):
        raise InputError(
            f"A mean or std is stated, but no input is an image: {few(f'{s.name} {s.shape}' for s in inputs)}.",
            "Leave them out, and give arrays that hold the values the model takes.",
        )
    notices = []
    for spec, tensor in zip(inputs, graph.inputs, strict=True):
        if spec.image and not spec.declared and spec.dtype == "float32" and not byte_grid(graph, tensor):
            message = f"No normalization is stated, so the source's input {spec.name} is given pixels from 0 to 255."
            remedy = (
                "If it was trained on other values, state --mean and --std, or a --preset. `raw` confirms this one."
            )
            notices.append(Notice(code="normalization_assumed", message=message, remedy=remedy))
    return notices
