"""The `lower` stage tries the strategies in order. The first that passes the form check wins.

At the best effort all are tried, and the one with the least estimated loss wins.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.parallel import run_all
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError, PipelineError, ToolError
from edgetpu_pipeline.evaluate.losses import OutputFacts, loss_measures, sample_losses
from edgetpu_pipeline.evaluate.losses.logits import SATURATED
from edgetpu_pipeline.evaluate.runners import ReferenceModel
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.graph.kernels import UnsupportedOperatorError
from edgetpu_pipeline.quantize.saturation import EVERYTHING
from edgetpu_pipeline.quantize.scoring import Ending, Score
from edgetpu_pipeline.quantize.search import split_holdout
from edgetpu_pipeline.recipe.invalidation import Stage
from edgetpu_pipeline.records.base import Notice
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

# A later strategy has to lead by more than a small held-out set gives by chance.
_CLEAR_LEAD_DB = 0.5
_OURS = "our quantizer"


@dataclass(frozen=True)
class _Tried:
    strategy: str
    result: LoweredModel | PipelineError
    score: Score | None = None

    @property
    def problems(self) -> tuple[str, ...]:
        return self.result.problems if isinstance(self.result, LoweredModel) else (self.result.cause,)

    def record(self, chosen: bool) -> Attempt:
        sqnr, loss = (self.score.sqnr, self.score.loss) if self.score else (None, None)
        return Attempt(rung=self.strategy, chosen=chosen, problems=self.problems, sqnr=sqnr, loss=loss)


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
    stated, dataset = inputs.recipe.quantize, inputs.dataset
    facts = OutputFacts.of(inputs.source.reference, dataset, inputs.recipe, inputs.consumer.boxes)
    context = Context(dataset.calibration, target, inputs.consumer, stated.effort, keep_float_reference, facts, stated)
    tried = []
    for attempt in _strategies(inputs, context, cache):
        tried.append(attempt)
        if not attempt.problems and (stated.effort != "best" or stated.ranges):
            break
    if sum(not attempt.problems for attempt in tried) > 1:
        tried = [_measured(attempt, inputs.source.reference, context) for attempt in tried]
    winner, model = _winner(tried, target)
    if stated.ranges and winner.strategy != _OURS:
        model = replace(model, notices=(*model.notices, _ranges_not_applied(winner.strategy)))
    return model, tuple(attempt.record(chosen=attempt is winner) for attempt in tried)


def _strategies(inputs: Inputs, context: Context, cache: StageCache) -> Iterator[_Tried]:
    recipe, source, specs = inputs.recipe, inputs.source, inputs.dataset.inputs
    if source.quantized and not recipe.quantize.requantize:
        yield _try("the source's own scales", PREQUANTIZED, LoweredModel(source.graph, specs), context)
        return
    if not context.samples:
        raise no_data_error()
    prepared = _prepared(inputs, context, cache)
    yield _try(_OURS, OURS, prepared, context)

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
    if attempt.problems or not (context.samples and context.facts):
        return attempt
    held_out = split_holdout(context.samples)[1]
    score = isolated("Comparing the strategies", _score, attempt.result, source, held_out, context.facts)
    return replace(attempt, score=score)


def _score(model: LoweredModel, source: Graph, samples: Samples, facts: OutputFacts) -> Score:
    """Of the final outputs, against the source's."""
    whole = inline_tail(model.body, bind_tail(model.tail, model.body)) if model.tail else model.body
    whole = inline_front(bind_front(model.front, whole), whole) if model.front else whole
    run_source = ReferenceModel(source, samples.inputs)
    feeds = Feeds(samples, ModelInputs(samples.inputs, whole.inputs, takes_pixels=True))
    results = [tuple(map(Tensor.real, whole.outputs, outputs)) for outputs in run_all(whole, feeds)]
    wanted = [run_source(sample) for sample in track(samples, "Comparing the strategies", len(samples))]
    given = [
        [ours.reshape(own.shape) for own, ours in zip(*pair, strict=True)]
        for pair in zip(wanted, Ending(transposed=model.transposed_outputs)(results), strict=True)
    ]
    logits = facts.logits_in(wanted)
    limits = [(-SATURATED, SATURATED) if head.index in logits else EVERYTHING for head in facts.heads]
    return replace(Score.of(wanted, given, limits), losses=sample_losses(loss_measures(facts, wanted), wanted, given))


def _winner(tried: list[_Tried], target: Target) -> tuple[_Tried, LoweredModel]:
    running = [(t, t.result) for t in tried if isinstance(t.result, LoweredModel) and t.result.runs]
    if not running:
        raise _failure(tried)
    if len(running) == 1:
        return running[0]
    faults = [(bool(model.problems), len(predict(model.body, target).cpu_op_indices)) for _, model in running]
    best, *others = (pair for pair, each in zip(running, faults, strict=True) if each == min(faults))
    for other in others:
        best = other if _is_clearly_better(other[0].score, best[0].score) else best
    return best


def _is_clearly_better(later: Score | None, earlier: Score | None) -> bool:
    if not (later and earlier):
        return False
    change = later.loss_change_from(earlier)
    if change.is_clear:
        return change.points < 0
    return change.points <= 0 and later.sqnr_db > earlier.sqnr_db + _CLEAR_LEAD_DB


def _ranges_not_applied(strategy: str) -> Notice:
    return Notice(
        code="ranges_not_applied",
        message=f"`quantize.ranges` was not applied: only our quantizer reads it, and this build used {strategy}.",
        remedy="For a quantized source, add --requantize. Otherwise, see why our quantizer failed in the report.",
    )


def _failure(tried: list[_Tried]) -> PipelineError:
    lines = [f"  {attempt.strategy}: {'; '.join(attempt.problems)}" for attempt in tried]
    cause = "\n".join(["No strategy gave a model that runs.", *lines])
    if isinstance(first := tried[0].result, PipelineError):
        return (ToolError if isinstance(first, ToolError) else InputError)(cause, first.remedy)
    return InputError(cause, "Replace the layer that is named, or end the model before it with --outputs.")
