"""Scores any .tflite file: on labels, against a source model, or both."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgetpu_pipeline.data.dataset import Dataset, open_dataset
from edgetpu_pipeline.data.inputs import describe_inputs, quantized_input
from edgetpu_pipeline.data.labels.classes import Classes
from edgetpu_pipeline.detection.recognition import find_decoder
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.gates import accuracy_gates
from edgetpu_pipeline.evaluate.model_file import ModelFile
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.consent import code_settings, stored_recipe
from edgetpu_pipeline.records.accuracy import FileScore
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.stages.load import open_inputs
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.scratch import scratch_folder


@dataclass(frozen=True)
class _Job:
    file: ModelFile
    takes_pixels: bool
    recipe: Recipe
    dataset: Dataset
    source: Graph | None
    boxes: BoxDecoder | None


def score_file(path: Path, recipe_path: Path | None, keys: Mapping[str, Any], feed: str | None = None) -> FileScore:
    """`keys` override the recipe's. `feed` is "pixels" or "normalized", for a file whose maker we would mistake."""
    if feed not in (None, "pixels", "normalized"):
        raise InputError(f"--feed is {feed!r}.", "Give pixels or normalized.")
    file = ModelFile.open(path)
    takes_pixels = feed == "pixels" if feed else file.is_ours
    recipe = _recipe(file, recipe_path, dict(keys))
    if recipe.model.resolve() != path.resolve():
        with open_inputs(recipe) as inputs:
            source, boxes = inputs.source.reference, inputs.consumer.boxes
            return _score(_Job(file, takes_pixels, recipe, inputs.dataset, source, boxes))
    with scratch_folder() as scratch:
        dataset = open_dataset(recipe, file.whole, scratch)
        boxes = file.report.interface.boxes if file.report else _find_boxes(file, dataset, recipe, takes_pixels)
        if boxes and not dataset.fits_detector(boxes.classes):
            dataset = open_dataset(recipe, file.whole, scratch, own=Classes(boxes.classes))
        return _score(_Job(file, takes_pixels, recipe, dataset, None, boxes))


def _recipe(file: ModelFile, recipe_path: Path | None, keys: dict[str, Any]) -> Recipe:
    if recipe_path:
        recipe = Recipe.load(recipe_path, keys)
    else:
        if "data.calibration" in keys and "model" not in keys:  # With no source, nothing need be set aside.
            keys.setdefault("data.evaluation", keys.pop("data.calibration"))
        recipe = Recipe.from_keys({"model": file.path, **_keys_of_its_build(file, keys), **keys})
    if not (recipe.data.calibration or recipe.data.evaluation):
        raise InputError("There are no samples to score on.", "Give --eval, or a --recipe that names its data.")
    # A consumer may have changed the outputs, but only those of a file that we built.
    consumer: str | None = recipe.output.consumer if file.is_ours else None
    if file.report:
        consumer = file.report.interface.consumer
    return recipe.overridden({"output.consumer": consumer, **_classes_and_size(file, recipe)})


def _classes_and_size(file: ModelFile, recipe: Recipe) -> dict[str, Any]:
    """The source has to lose the classes that the file lost, and take the file's size."""
    stored = file.report.recipe if file.report else {}
    keys = {
        "output.classes": stored.get("output", {}).get("classes"),
        "source.size": stored.get("source", {}).get("size"),
    }
    if keys["output.classes"] and recipe.model.resolve() == file.path.resolve():
        raise InputError(
            f"{file.path.name} was built with --classes, so it numbers its classes unlike the labels.",
            "Give its source as --model, or its --recipe, and the labels are renumbered.",
        )
    return {key: value for key, value in keys.items() if value}


def _keys_of_its_build(file: ModelFile, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the data and preprocessing keys of the file's build. Keys that would run code are left out."""
    if file.report is None:
        return {}
    stored = file.report.recipe
    code = code_settings(stored_recipe(stored, file.path.parent))
    keys = {
        f"{section}.{key}": value
        for section in ("preprocess", "data", "evaluate")
        for key, value in stored.get(section, {}).items()
        if f"{section}.{key}" not in code
    }
    if "data.evaluation" in given:
        keys = {key: value for key, value in keys.items() if key not in ("data.calibration", "data.labels")}
    if "model" not in given:
        if state := file.report.interface.state:
            whole = file.whole
            keys["data.state"] = [
                f"{whole.public_name(whole.inputs[x])}={whole.public_name(whole.outputs[y])}" for x, y in state
            ]
        keys.pop("preprocess.layout", None)  # That was the source's.
        if labels := file.report.files_of("labels"):
            keys.setdefault("data.class_names", file.path.with_name(labels[0].name))
    return keys | {"task": stored.get("task")}


def _find_boxes(file: ModelFile, dataset: Dataset, recipe: Recipe, takes_pixels: bool) -> BoxDecoder | None:
    if takes_pixels:  # With no normalization stated, the bytes that it is fed are the pixels.
        dataset = replace(dataset, inputs=describe_inputs(Recipe(model=file.path), file.whole))
    return isolated("Running the model", find_decoder, file.whole, dataset, recipe)


def _score(job: _Job) -> FileScore:
    file, dataset = job.file, job.dataset
    if job.source is None and not (dataset.evaluation and dataset.evaluation.labelled):
        reasons = "".join(f" {notice.message}" for notice in dataset.notices if notice.code == "labels_not_used")
        raise InputError(
            f"The samples have no labels that suit this model, and there is no source to compare it with.{reasons}",
            "Give --labels or --class-names, or the float model as --model. docs/data.md lists the forms of labels.",
        )
    built = file.as_built(job.source, job.boxes, job.takes_pixels)
    evaluation = isolated("Measuring accuracy", evaluate, built, job.source, dataset, job.recipe)
    return FileScore(
        file=str(file.path),
        front=str(file.front_path) if file.front_path else None,
        tail=str(file.tail_path) if file.tail_path else None,
        source=str(job.recipe.model) if job.source else None,
        task=Task.DETECTION if job.boxes else dataset.task,
        quantized=any(tensor.is_quantized and not tensor.is_constant for tensor in file.body.tensors),
        fed="pixels" if job.takes_pixels else "normalized",
        explanation=" ".join(_explanation(job)),
        accuracy=evaluation.accuracy.model_copy(update={"worst_samples": ()}),
        gates=accuracy_gates(evaluation.accuracy, job.recipe.gates) if job.source else (),
        notices=(*dataset.notices, *evaluation.notices),
    )


def _explanation(job: _Job) -> Iterator[str]:
    """Say what was assumed of each image input, since a wrong assumption only shows as a poor score."""
    body = job.file.body
    for spec in job.dataset.inputs:
        if spec.image is None:
            continue
        if job.takes_pixels:
            reason = ", since this tool built the file" if job.file.is_ours else ""
            yield f"{spec.name} is given raw pixels{reason}."
            continue
        mean, std = (",".join(f"{value:g}" for value in values) for values in (spec.image.mean, spec.image.std))
        quantized = any(quantized_input(body, tensor) for tensor in body.inputs)
        order = ", in BGR" if spec.image.bgr else ""
        through = ", through the file's own scale and zero point" if quantized else ""
        yield f"{spec.name} is given (pixel - {mean}) / {std}{order}{through}."
        if quantized and not spec.declared and job.source is None:
            yield "No --mean and --std were stated, so these are the values under which its bytes are the pixels."
