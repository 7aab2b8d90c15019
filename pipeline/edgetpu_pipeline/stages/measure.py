"""The stages that run the shipped bytes on samples: against the imported source, and against its framework."""

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.evaluate.rounded_sources import evaluate_build, without_rounding
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.evaluate.source_parity import (
    compare_with_framework,
    parity_gate,
    parity_samples,
    unchecked_parity_gate,
)
from edgetpu_pipeline.importers.frameworks import run_in_framework
from edgetpu_pipeline.importers.source import READ_AS_ONNX
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.invalidation import Stage
from edgetpu_pipeline.records.accuracy import SourceParity
from edgetpu_pipeline.records.base import Gate
from edgetpu_pipeline.stages.size import at_input_sizes
from edgetpu_pipeline.stages.state import Build, Inputs, LoweredModel
from edgetpu_pipeline.support.files import sha256
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.progress import announce

_ROUNDINGS_WITHOUT_A_BOUND = ("dynamic_quantization", "grids_not_kept")


def evaluate(build: Build) -> None:
    recipe, inputs = build.recipe, build.inputs
    if inputs.dataset.evaluation is not None:
        build.evaluation = build.cache.get(
            "evaluate",
            _key(build),
            lambda: isolated("Measuring accuracy", evaluate_build, build.built, inputs.source, inputs.dataset, recipe),
            keep=lambda _: recipe.evaluate.metric is None,  # What a user's function depends on cannot be known.
        )


def source_parity(build: Build) -> None:
    if build.inputs.source.format in READ_AS_ONNX:
        build.parity_gate, build.parity = build.cache.get(
            "parity",
            _key(build),
            lambda: _compared(build.recipe, build.inputs, build.model, build.built),
            keep=lambda result: result[1] is not None,  # The framework may run next time.
        )


def _key(build: Build) -> str:
    parts = (build.built.front, build.built.model, build.built.tail)
    return build.inputs.key(Stage.EVALUATE, [sha256(part or b"") for part in parts])


def _compared(recipe: Recipe, inputs: Inputs, model: LoweredModel, built: Built) -> tuple[Gate, SourceParity | None]:
    source = inputs.imported.as_exported or inputs.imported
    dataset = at_input_sizes(inputs.dataset, source.graph) if inputs.imported.as_exported else inputs.dataset
    if (available := dataset.evaluation or dataset.calibration) is None:
        return unchecked_parity_gate("There were no samples to compare on.", "Give some with --data."), None
    announce("Comparing with the source's framework")
    samples = parity_samples(available, source.reference)
    try:
        feeds = list(Feeds(samples, ModelInputs(dataset.inputs, source.reference.inputs)))
        run = run_in_framework(recipe, source, feeds)
    except PipelineError as error:  # A file that we can read may still be one that its framework cannot run here.
        return unchecked_parity_gate(error.cause, error.remedy), None
    subject = built if _keeps_the_sources_arithmetic(recipe, inputs, model) else None
    work = (run, samples, dataset.inputs, source.reference, without_rounding(source), subject)
    parity = isolated("Comparing with the source's framework", compare_with_framework, *work)
    limit = recipe.gates.max_source_difference
    if limit is None and any(notice.code in _ROUNDINGS_WITHOUT_A_BOUND for notice in source.notices):
        reason = "The source rounds in a way that the Edge TPU cannot, so no bound holds for the difference."
        return unchecked_parity_gate(reason, "Set `max_source_difference` in [gates]."), parity
    return parity_gate(parity, limit), parity


def _keeps_the_sources_arithmetic(recipe: Recipe, inputs: Inputs, model: LoweredModel) -> bool:
    """Any other build differs from its source by design, and the accuracy gates judge by how much."""
    same_outputs = inputs.source.reference is inputs.imported.reference and not inputs.imported.as_exported
    exact = all(rewrite.exact for rewrite in model.rewrites)
    return inputs.source.quantized and not recipe.quantize.requantize and same_outputs and exact
