"""The first stages, which several tasks share: a recipe's model and samples, opened and hashed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.cache import StageCache, fingerprint
from edgetpu_pipeline.consumers.base import Consumer
from edgetpu_pipeline.consumers.registry import consumer_for
from edgetpu_pipeline.data.dataset import Dataset, check_data, open_dataset
from edgetpu_pipeline.downloads import fetch_downloads
from edgetpu_pipeline.evaluate.boxes import find_decoder
from edgetpu_pipeline.files import cache_folder, sha256_of_path
from edgetpu_pipeline.importers.formats import identify
from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.isolation import isolated, logging_to
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.report import InputHashes


@dataclass(frozen=True)
class Inputs:
    """`source` has the outputs that the consumer reads. `key` covers all that decides it and the calibration set."""

    source: Source
    dataset: Dataset
    consumer: Consumer
    hashes: InputHashes
    key: str


@contextmanager
def open_inputs(recipe: Recipe, cache: StageCache | None = None) -> Iterator[Inputs]:
    """The samples can be read inside the block, where the noise of child processes goes to a log."""
    cache = cache or StageCache()
    fetch_downloads(recipe)
    source_hash = model_hash(recipe.model)
    check_data(recipe)
    with tempfile.TemporaryDirectory(prefix="edgetpu-pipeline-") as scratch, logging_to(_new_log(recipe, scratch)):
        custom_code = recipe.source.custom_objects and sha256_of_path(recipe.source.custom_objects)
        key = fingerprint(source_hash, recipe.source, custom_code)
        source = cache.get(
            "import",
            key,
            lambda: isolated(f"Reading {recipe.model.name}", import_model, recipe),
            keep=lambda source: source.format != "tflite",  # As quick to read again as to unpickle.
        )
        dataset = open_dataset(recipe, source.graph, Path(scratch))
        hashes = _hashes(recipe, source_hash, dataset)
        key = fingerprint(key, hashes.recipe, hashes.calibration, dataset.inputs, dataset.task, dataset.class_names)
        boxes = cache.get(
            "boxes",
            fingerprint(key, hashes.evaluation, recipe.evaluate),
            lambda: isolated("Running the source model", find_decoder, source.reference, dataset, recipe),
        )
        consumer = consumer_for(recipe, source.graph, dataset.inputs, dataset.class_names, boxes)
        adapted = replace(source, graph=consumer.adapt(source.graph), reference=consumer.adapt(source.reference))
        yield Inputs(adapted, dataset, consumer, hashes, fingerprint(key, boxes))


def _new_log(recipe: Recipe, scratch: str) -> Path:
    """Outside the build's folder, which a failed build leaves as it was."""
    log = cache_folder() / "logs" / f"{recipe.name}-{fingerprint(recipe.out)[:8]}.log"
    with suppress(OSError):
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
        return log
    return Path(scratch, log.name)


def model_hash(model: Path) -> str:
    """Anything that is not a model is an error here."""
    if identify(model) != "saved_model":
        return sha256_of_path(model)
    # Only the model's own parts: samples, and the build itself, may lie in its folder too.
    folder = model if model.is_dir() else model.parent
    parts = (folder / name for name in ("saved_model.pb", "saved_model.pbtxt", "variables", "assets"))
    return fingerprint([(part.name, sha256_of_path(part)) for part in parts if part.exists()])


def _hashes(recipe: Recipe, source_hash: str, dataset: Dataset) -> InputHashes:
    shaping = {
        "task": True,
        "source": {"signature", "input_shapes", "inputs", "outputs"},
        "preprocess": True,
        "quantize": True,
        "output": {"input_type", "output_type", "tail", "consumer"},
        "compiler": {"version", "multiple_subgraphs", "min_runtime_version", "segments"},
    }
    # Defaults are left out, so that a key added by a later release does not change the hash.
    stated = recipe.model_dump(mode="json", include=shaping, exclude_defaults=True)  # type: ignore[arg-type]
    return InputHashes(
        model=source_hash,
        recipe=fingerprint({key: value for key, value in stated.items() if value}),
        calibration=dataset.calibration.digest if dataset.calibration else None,
        evaluation=dataset.evaluation.digest if dataset.evaluation else None,
    )
