"""The first stages: a recipe's model and samples are opened, hashed and audited. Other tasks share `open_inputs`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from edgetpu_pipeline.consumers.registry import consumer_for
from edgetpu_pipeline.consumers.segments import check_segments
from edgetpu_pipeline.data.audit import audit as audit_samples
from edgetpu_pipeline.data.dataset import Dataset, check_data, open_dataset
from edgetpu_pipeline.data.downloads import fetch_downloads
from edgetpu_pipeline.data.labels.classes import Classes
from edgetpu_pipeline.data.presets import stated_keys
from edgetpu_pipeline.detection.recognition import find_decoder
from edgetpu_pipeline.edgetpu.compiler.compiling import check_co_compiled
from edgetpu_pipeline.edgetpu.compiler.run import find_compiler
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.feeding import one_class_notices
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.importers.batch import check_takes_one_image
from edgetpu_pipeline.importers.formats import identify
from edgetpu_pipeline.importers.identity import model_hash
from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.importers.source import RUN_USERS_CODE, TENSORFLOW_FORMATS, Source
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.invalidation import Stage, settings_for, shaping_settings
from edgetpu_pipeline.recipe.model import section_hashes
from edgetpu_pipeline.records.report import Definitions, InputHashes
from edgetpu_pipeline.stages.classes import keep_classes
from edgetpu_pipeline.stages.publish import check_writable
from edgetpu_pipeline.stages.size import at_size
from edgetpu_pipeline.stages.state import Build, Inputs
from edgetpu_pipeline.support.cache import StageCache, fingerprint, new_log
from edgetpu_pipeline.support.files import sha256
from edgetpu_pipeline.support.isolation import isolated, logging_to
from edgetpu_pipeline.support.progress import warn
from edgetpu_pipeline.support.scratch import scratch_folder


def load(build: Build) -> None:
    """What is quick to check comes first, so that a mistake is reported before the model is read."""
    recipe = build.recipe
    check_writable(recipe.out)
    build.compiler = find_compiler(recipe.compiler.path)
    build.target = Target.of(recipe.compiler, build.compiler.version if build.compiler else None)
    check_segments(recipe)
    check_co_compiled(f"{recipe.name}_quant", recipe.compiler)
    if recipe.data.calibration is None and not recipe.downloads and identify(recipe.model) in TENSORFLOW_FORMATS:
        raise no_data_error()
    build.inputs = build.resources.enter_context(open_inputs(recipe, build.cache))
    check_takes_one_image(build.inputs.dataset.inputs)


def audit(build: Build) -> None:
    source, dataset = build.inputs.source.reference, build.inputs.dataset
    build.warnings = build.cache.get(
        "audit",
        build.inputs.key(Stage.EVALUATE),
        lambda: (*audit_samples(dataset), *isolated("Running the source", one_class_notices, source, dataset)),
    )
    for notice in build.warnings:
        warn(notice.message)


def no_data_error() -> InputError:
    return InputError(
        "There is no representative data, and a model calibrated without it would be wrong.",
        "Give --data FOLDER, with a hundred or so real samples like those that the model will see.",
    )


@contextmanager
def open_inputs(recipe: Recipe, cache: StageCache | None = None) -> Iterator[Inputs]:
    """The samples can be read inside the block, where the noise of child processes goes to a log."""
    cache = cache or StageCache()
    fetch_downloads(recipe)
    source_hash = model_hash(recipe, cache.watch)
    check_data(recipe)
    log = new_log(f"{recipe.name}-{fingerprint(recipe.out)[:8]}")  # A failure leaves the build folder as it was.
    with scratch_folder() as scratch, logging_to(log or scratch / "build.log"):
        source, made_by_code = _imported(recipe, source_hash, cache)
        recipe = _with_the_sources_preprocessing(recipe, source)
        dataset = open_dataset(recipe, source.graph, scratch, cache.watch, Classes(None, source.class_names))
        dataset = replace(dataset, class_names=dataset.class_names or source.class_names)
        hashes = _hashes(recipe, source_hash, dataset)
        contents = (source_hash, made_by_code, hashes.calibration, dataset.inputs, dataset.task, dataset.class_names)
        boxes = cache.get(
            "boxes",
            fingerprint(contents, hashes.evaluation, settings_for(Stage.EVALUATE, recipe)),
            lambda: isolated("Running the source model", find_decoder, source.reference, dataset, recipe),
        )
        if boxes and not dataset.fits_detector(boxes.classes):
            counted = Classes(boxes.classes, source.class_names)
            dataset = open_dataset(recipe, source.graph, scratch, cache.watch, counted)
            hashes = _hashes(recipe, source_hash, dataset)
        kept, dataset, boxes = keep_classes(recipe.output.classes, source, dataset, boxes)
        consumer = consumer_for(recipe, kept.graph, dataset.inputs, dataset.class_names, boxes)
        adapted = replace(kept, graph=consumer.adapt(kept.graph), reference=consumer.adapt(kept.reference))
        definitions = Definitions(recipe_sections=section_hashes(recipe), made_by_code=made_by_code)
        yield Inputs(
            recipe,
            adapted,
            source,
            dataset,
            consumer,
            hashes,
            definitions,
            fingerprint(contents, boxes, dataset.class_names),
        )


def _imported(recipe: Recipe, source_hash: str, cache: StageCache) -> tuple[Source, str | None]:
    """The model, and its hash if a user's code made it: that code may read anything, so only its result can tell."""

    def is_made_by_code(source: Source) -> bool:
        return source.format in RUN_USERS_CODE or recipe.source.custom_objects is not None

    source = cache.get(
        "import",
        fingerprint(source_hash, settings_for(Stage.IMPORT, recipe)),
        lambda: isolated(f"Reading {recipe.model.name}", import_model, recipe),
        keep=lambda source: source.format != "tflite" and not is_made_by_code(source),  # A .tflite is as quick to read.
    )
    source = at_size(source, recipe)
    return source, sha256(write_graph(source.reference)) if is_made_by_code(source) else None


def _with_the_sources_preprocessing(recipe: Recipe, source: Source) -> Recipe:
    """A user who states a normalization has the last word."""
    stated = stated_keys(recipe.preprocess)
    if stated.keys() & {"mean", "std"}:
        return recipe
    return recipe.overridden({f"preprocess.{key}": value for key, value in source.preprocess if key not in stated})


def _hashes(recipe: Recipe, source_hash: str, dataset: Dataset) -> InputHashes:
    return InputHashes(
        model=source_hash,
        recipe=fingerprint(shaping_settings(recipe)),
        calibration=dataset.calibration.digest if dataset.calibration else None,
        evaluation=dataset.evaluation.digest if dataset.evaluation else None,
    )
