"""The `lower` stage tries the strategies in order. The first that passes the form check wins.

At the best effort all are tried, and the most accurate wins.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs, feed
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError, PipelineError, ToolError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kernels import UnsupportedOperatorError
from edgetpu_pipeline.quantize.search import split_holdout
from edgetpu_pipeline.recipe.invalidation import Stage
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.quantization import Attempt
from edgetpu_pipeline.rewrites.front.join import bind_front, inline_front
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from edgetpu_pipeline.rewrites.tail.join import bind_tail, inline_tail
from edgetpu_pipeline.stages.load import no_data_error
from edgetpu_pipeline.stages.lower import OURS, PREPARE, PREQUANTIZED, TF_QUANTIZER, Pass, run_passes
from edgetpu_pipeline.stages.state import Build, Context, Inputs, LoweredModel
from edgetpu_pipeline.support.cache import StageCache
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.progress import track
from edgetpu_pipeline.support.sqnr import energy, sqnr_db

# A later strategy has to lead by more than a small held-out set gives by chance.
_CLEAR_LEAD_DB = 0.5


@dataclass(frozen=True)
class _Tried:
    strategy: str
    result: LoweredModel | PipelineError
    sqnr: Figure | None = None

    @property
    def problems(self) -> tuple[str, ...]:
        return self.result.problems if isinstance(self.result, LoweredModel) else (self.result.cause,)


def lower(build: Build) -> None:
    build.model, build.attempts = build.cache.get(
        "quantize",
        build.inputs.key(Stage.QUANTIZE, build.target),
        lambda: try_strategies(build.inputs, build.target, build.cache),
        keep=lambda result: not result[0].problems,  # A crash may not happen again.
    )


def try_strategies(
    inputs: Inputs, target: Target, cache: StageCache, *, keep_float_reference: bool = False
) -> tuple[LoweredModel, tuple[Attempt, ...]]:
    """If no strategy passes, the model is the one that came nearest, and has its `problems`."""
    effort = inputs.recipe.quantize.effort
    context = Context(inputs.dataset.calibration, target, inputs.consumer, effort, keep_float_reference)
    tried = []
    for attempt in _strategies(inputs, context, cache):
        tried.append(attempt)
        if not attempt.problems and effort != "best":
            break
    if sum(not attempt.problems for attempt in tried) > 1:
        tried = [_measured(attempt, inputs.source.reference, context) for attempt in tried]
    winner, model = _winner(tried, target)
    return model, tuple(Attempt(rung=t.strategy, chosen=t is winner, problems=t.problems, sqnr=t.sqnr) for t in tried)


def _strategies(inputs: Inputs, context: Context, cache: StageCache) -> Iterator[_Tried]:
    recipe, source, specs = inputs.recipe, inputs.source, inputs.dataset.inputs
    if source.quantized and not recipe.quantize.requantize:
        yield _try("the source's own scales", PREQUANTIZED, LoweredModel(source.graph, specs), context)
        return
    if not context.samples:
        raise no_data_error()
    prepared = _prepared(inputs, context, cache)
    yield _try("our quantizer", OURS, prepared, context)

    # Ours holds samples out by itself. The others must not see them either, if they are to be compared on them.
    samples = split_holdout(context.samples)[0] if context.effort == "best" else context.samples
    context = replace(context, samples=samples)
    yield _try("TensorFlow's quantizer", TF_QUANTIZER, prepared, context)
    if not recipe.quantize.requantize:
        from edgetpu_pipeline.quantize.tensorflow import converter_strategies

        feeds = Feeds(samples, ModelInputs.unquantized(specs, source_layout=True))
        for name, graph in converter_strategies(recipe, source, feeds):
            model = LoweredModel(inputs.consumer.adapt(graph), specs) if isinstance(graph, Graph) else graph
            yield _try(name, PREQUANTIZED, model, context)


def _prepared(inputs: Inputs, context: Context, cache: StageCache) -> LoweredModel | PipelineError:
    """A crash here still leaves TFLiteConverter, which starts from the source itself."""

    def prepare() -> LoweredModel:
        graph = dequantize(inputs.source.graph) if inputs.recipe.quantize.requantize else inputs.source.graph
        return isolated("Rewriting the graph", run_passes, PREPARE, LoweredModel(graph, inputs.dataset.inputs), context)

    try:
        return cache.get("prepare", inputs.key(Stage.PREPARE, context.target), prepare)
    except ToolError as error:
        return error


def _try(strategy: str, passes: Sequence[Pass], model: LoweredModel | PipelineError, context: Context) -> _Tried:
    """Another strategy may get past an operator or a crash. It cannot get past bad input, which is raised."""
    if isinstance(model, PipelineError):
        return _Tried(strategy, model)
    try:
        return _Tried(strategy, isolated(f"Quantizing with {strategy}", run_passes, passes, model, context))
    except (ToolError, UnsupportedOperatorError) as error:
        return _Tried(strategy, error)


def _measured(attempt: _Tried, source: Graph, context: Context) -> _Tried:
    if attempt.problems or not context.samples:
        return attempt
    held_out = split_holdout(context.samples)[1]
    return replace(attempt, sqnr=isolated("Comparing the strategies", _mean_sqnr, attempt.result, source, held_out))


def _mean_sqnr(model: LoweredModel, source: Graph, samples: Samples) -> Figure:
    """The mean over the final outputs, so that a large output does not drown a small one."""
    whole = inline_tail(model.body, bind_tail(model.tail, model.body)) if model.tail else model.body
    whole = inline_front(bind_front(model.front, whole), whole) if model.front else whole
    run_source, run_whole = Interpreter(source), Interpreter(whole)
    signals, noises = np.zeros((2, len(source.outputs)))
    for sample in track(samples, "Comparing the strategies", len(samples)):
        wanted = run_source(feed(sample, ModelInputs(samples.inputs, source.inputs)))
        given = run_whole(feed(sample, ModelInputs(samples.inputs, whole.inputs, takes_pixels=True)))
        for index, (theirs, ours) in enumerate(zip(source.outputs, whole.outputs, strict=True)):
            right, actual = theirs.real(wanted[index]).astype(np.float32), ours.real(given[index])
            if index in model.transposed_outputs:
                right = np.moveaxis(right, 1, -1)
            signals[index] += energy(right)
            noises[index] += energy(actual - right)
    return Figure(value=round(float(np.mean(list(map(sqnr_db, signals, noises)))), 2), unit="dB", provenance="cpu")


def _winner(tried: list[_Tried], target: Target) -> tuple[_Tried, LoweredModel]:
    running = [(t, t.result) for t in tried if isinstance(t.result, LoweredModel) and t.result.runs]
    if not running:
        raise _failure(tried)
    if len(running) == 1:
        return running[0]

    def shortcomings(pair: tuple[_Tried, LoweredModel]) -> tuple[bool, int, float]:
        attempt, model = pair
        head_start = _CLEAR_LEAD_DB if attempt is running[0][0] else 0
        on_cpu = len(predict(model.body, target).cpu_op_indices)
        return bool(model.problems), on_cpu, -(attempt.sqnr.value + head_start) if attempt.sqnr else 0

    return min(running, key=shortcomings)


def _failure(tried: list[_Tried]) -> PipelineError:
    lines = [f"  {attempt.strategy}: {'; '.join(attempt.problems)}" for attempt in tried]
    cause = "\n".join(["No strategy gave a model that runs.", *lines])
    if isinstance(first := tried[0].result, PipelineError):
        return (ToolError if isinstance(first, ToolError) else InputError)(cause, first.remedy)
    return InputError(cause, "Replace the layer that is named, or end the model before it with --outputs.")
