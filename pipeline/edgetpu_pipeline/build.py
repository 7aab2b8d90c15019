"""The stages in order: import, rewrite and quantize, compile, evaluate, gate, report."""

from pathlib import Path

from edgetpu_pipeline.consumers.base import Delivery, File
from edgetpu_pipeline.data.audit import audit
from edgetpu_pipeline.edgetpu.compiler.compiling import Compiled, check_co_compiled, compile_model
from edgetpu_pipeline.edgetpu.compiler.run import Compiler, find_compiler
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.evaluate.accuracy import Evaluation
from edgetpu_pipeline.evaluate.feeding import one_class_notices
from edgetpu_pipeline.evaluate.rounded_sources import evaluate_build
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.importers.formats import identify
from edgetpu_pipeline.importers.source import READ_AS_ONNX, TENSORFLOW_FORMATS
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.rewrites.passes import COMPILER_REMEDIES
from edgetpu_pipeline.stages import publish as outputs
from edgetpu_pipeline.stages.fallback import Climbed, climb
from edgetpu_pipeline.stages.load import Inputs, open_inputs
from edgetpu_pipeline.stages.lower import Job
from edgetpu_pipeline.stages.source_parity import CheckedParity, check_parity
from edgetpu_pipeline.stages.summarize import Findings, compiler_is_missed, summarize
from edgetpu_pipeline.support.cache import StageCache, fingerprint
from edgetpu_pipeline.support.files import sha256, sha256_of_path
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.progress import announce, warn


class NotCompiledError(ToolError):
    """The compiler failed, or is required and missing. All else was written to `folder`."""

    def __init__(self, report: Report, folder: Path) -> None:
        super().__init__(report.compilation.cause, report.compilation.remedy)
        self.report, self.folder = report, folder


def build_edgetpu(recipe: Recipe | str | Path, *, use_cache: bool = True) -> Report:
    """Build a recipe, or the one at a path, into its output folder, and return the report.

    A failed gate is no exception: everything is written, and `passed` is False. Bad input raises `InputError`, and
    leaves the folder as it was. A tool that fails, or a required compiler that is missing, raises `ToolError`.
    """
    recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
    cache = StageCache(reuse=use_cache)
    outputs.check_writable(recipe.out)
    compiler = find_compiler(recipe.compiler.path)
    target = Target.of(recipe.compiler, compiler.version if compiler else None)
    check_co_compiled(f"{recipe.name}_quant", recipe.compiler)
    _check_that_data_is_given(recipe)

    with open_inputs(recipe, cache) as inputs:
        warnings = cache.get("audit", fingerprint(inputs.key, inputs.hashes.evaluation), lambda: _audit(inputs))
        for notice in warnings:
            warn(notice.message)
        climbed = cache.get(
            "quantize",
            fingerprint(inputs.key, target),
            lambda: quantize(recipe, inputs, target),
            keep=lambda result: not result.model.problems,  # A crash may not happen again.
        )
        delivery = inputs.consumer.deliver(climbed.model.body, climbed.model.tail)
        compiled = _compile(recipe, delivery, target, compiler, cache)
        built = Built(
            model=write_graph(compiled.graph),
            tail=write_graph(delivery.tail) if delivery.tail else None,
            transposed_outputs=climbed.model.transposed_outputs,
            boxes=inputs.consumer.boxes,
        )
        evaluation = _evaluate(recipe, inputs, built, cache)
        parity = _parity(recipe, inputs, climbed, built, cache)

    files = _files(recipe, inputs, built, delivery, compiled)
    report = summarize(recipe, Findings(inputs, warnings, climbed, delivery, compiled, evaluation, parity), files)
    folder = outputs.folder_for(recipe.out, compiler_is_missed=compiler_is_missed(recipe, compiled))
    outputs.publish(report, {name: content for _, name, content in files}, folder)
    if compiler_is_missed(recipe, compiled):
        raise NotCompiledError(report, folder)
    return report


def quantize(recipe: Recipe, inputs: Inputs, target: Target, *, keep_twin: bool = False) -> Climbed:
    dataset = inputs.dataset
    if dataset.calibration is None and (recipe.quantize.requantize or not inputs.source.quantized):
        raise _no_data_error()
    job = Job(dataset.inputs, dataset.calibration, target, inputs.consumer, recipe.quantize.effort, keep_twin)
    return climb(recipe, inputs.source, job)


def _check_that_data_is_given(recipe: Recipe) -> None:
    """A TensorFlow model always needs some, so it need not be loaded to say so."""
    if recipe.data.calibration is None and not recipe.downloads and identify(recipe.model) in TENSORFLOW_FORMATS:
        raise _no_data_error()


def _no_data_error() -> InputError:
    return InputError(
        "There is no representative data, and a model calibrated without it would be wrong.",
        "Give --data FOLDER, with a hundred or so real samples like those that the model will see.",
    )


def _audit(inputs: Inputs) -> tuple[Notice, ...]:
    of_the_files = audit(inputs.dataset)
    return (*of_the_files, *isolated("Running the source", one_class_notices, inputs.source.reference, inputs.dataset))


def _compile(
    recipe: Recipe, delivery: Delivery, target: Target, compiler: Compiler | None, cache: StageCache
) -> Compiled:
    mapping = predict(delivery.model, target, tail_operators=delivery.tail_operators)
    work = (delivery.model, f"{recipe.name}_quant", recipe.compiler, compiler, mapping, COMPILER_REMEDIES)
    if compiler is None:
        return compile_model(*work)
    announce("Compiling")
    others = [sha256_of_path(path) for path in recipe.compiler.co_compile]
    key = fingerprint(sha256(write_graph(delivery.model)), recipe.name, recipe.compiler, compiler, others, target)
    return cache.get("compile", key, lambda: compile_model(*work), keep=lambda done: done.record.status == "compiled")


def _evaluate(recipe: Recipe, inputs: Inputs, built: Built, cache: StageCache) -> Evaluation | None:
    if inputs.dataset.evaluation is None:
        return None
    return cache.get(
        "evaluate",
        _measurement_key(recipe, inputs, built),
        lambda: isolated("Measuring accuracy", evaluate_build, built, inputs.source, inputs.dataset, recipe),
        keep=lambda _: recipe.evaluate.metric is None,  # What a user's function depends on cannot be known.
    )


def _parity(recipe: Recipe, inputs: Inputs, climbed: Climbed, built: Built, cache: StageCache) -> CheckedParity | None:
    if inputs.source.format not in READ_AS_ONNX:
        return None
    return cache.get(
        "parity",
        _measurement_key(recipe, inputs, built),
        lambda: check_parity(recipe, inputs, climbed.model, built),
        keep=lambda checked: checked.parity is not None,  # The framework may run next time.
    )


def _measurement_key(recipe: Recipe, inputs: Inputs, built: Built) -> str:
    models = [sha256(content or b"") for content in (built.model, built.tail)]
    return fingerprint(inputs.key, inputs.hashes.evaluation, models, recipe.data, recipe.evaluate, recipe.gates)


def _files(recipe: Recipe, inputs: Inputs, built: Built, delivery: Delivery, compiled: Compiled) -> list[File]:
    files: list[File] = [("quantized", f"{recipe.name}_quant.tflite", built.model)]
    if built.tail:
        files.append(("tail", f"{recipe.name}_tail.tflite", built.tail))
    for role, name, content in compiled.files:
        files.append((role, name, inputs.consumer.finish(content) if role == "compiled" else content))
    return [*files, *delivery.files]
