"""Tries the rungs in order. The first whose model passes the checks wins; at the best effort, the most accurate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from edgetpu_pipeline.data.feeds import Feeds
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.errors import InputError, PipelineError, ToolError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.quantize.kernels import UnsupportedOperatorError
from edgetpu_pipeline.quantize.search import split_holdout
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.quantization import Attempt
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from edgetpu_pipeline.stages.closeness import closeness_to_source
from edgetpu_pipeline.stages.lower import Candidate, Job, by_our_quantizer, by_tensorflows_quantizer, from_quantized
from edgetpu_pipeline.support.isolation import isolated

# A later rung has to lead by more than a small held-out set gives by chance.
_CLEAR_LEAD_DB = 0.5


@dataclass(frozen=True)
class Climbed:
    """If no rung passed, `model` is the one that came nearest, and has its `problems`."""

    model: Candidate
    attempts: tuple[Attempt, ...]


@dataclass(frozen=True)
class _Tried:
    rung: str
    result: Candidate | PipelineError
    sqnr: Figure | None = None

    @property
    def problems(self) -> tuple[str, ...]:
        return self.result.problems if isinstance(self.result, Candidate) else (self.result.cause,)


def climb(recipe: Recipe, source: Source, job: Job) -> Climbed:
    tried = []
    for attempt in _rungs(recipe, source, job):
        tried.append(attempt)
        if not attempt.problems and job.effort != "best":
            break
    if sum(not attempt.problems for attempt in tried) > 1:
        tried = [_measured(attempt, source, job) for attempt in tried]
    winner, model = _winner(tried, job)
    attempts = (Attempt(rung=t.rung, chosen=t is winner, problems=t.problems, sqnr=t.sqnr) for t in tried)
    return Climbed(model, tuple(attempts))


def _rungs(recipe: Recipe, source: Source, job: Job) -> Iterator[_Tried]:
    if source.quantized and not recipe.quantize.requantize:
        yield _try("the source's own scales", from_quantized, source.graph, job)
        return
    assert job.samples
    graph = dequantize(source.graph) if recipe.quantize.requantize else source.graph
    yield _try("our quantizer", by_our_quantizer, graph, job)

    # Ours holds samples out by itself. The others must not see them either, if they are to be compared on them.
    samples = split_holdout(job.samples)[0] if job.effort == "best" else job.samples
    job = replace(job, samples=samples)
    yield _try("TensorFlow's quantizer", by_tensorflows_quantizer, graph, job)
    if not recipe.quantize.requantize:
        yield from _converter_rungs(recipe, source, job, Feeds(samples, job.inputs))


def _converter_rungs(recipe: Recipe, source: Source, job: Job, feeds: Feeds) -> Iterator[_Tried]:
    from edgetpu_pipeline.quantize.tensorflow import converter_strategies as converter_rungs

    for rung, result in converter_rungs(recipe, source, feeds):
        if isinstance(result, PipelineError):
            yield _Tried(rung, result)
        else:
            yield _try(rung, from_quantized, job.consumer.adapt(result), job)


def _try(rung: str, method: Callable[[Graph, Job], Candidate], graph: Graph, job: Job) -> _Tried:
    """Another rung may get past an operator or a crash. It cannot get past bad input, which is raised."""
    try:
        return _Tried(rung, isolated(f"Quantizing with {rung}", method, graph, job))
    except (ToolError, UnsupportedOperatorError) as error:
        return _Tried(rung, error)


def _measured(attempt: _Tried, source: Source, job: Job) -> _Tried:
    if attempt.problems or not job.samples:
        return attempt
    work = (attempt.result, source.reference, job.inputs, split_holdout(job.samples)[1])
    return replace(attempt, sqnr=isolated("Comparing the rungs", closeness_to_source, *work))


def _winner(tried: list[_Tried], job: Job) -> tuple[_Tried, Candidate]:
    running = [(t, t.result) for t in tried if isinstance(t.result, Candidate) and t.result.runs]
    if not running:
        raise _failure(tried)
    if len(running) == 1:
        return running[0]

    def shortcomings(pair: tuple[_Tried, Candidate]) -> tuple[bool, int, float]:
        attempt, model = pair
        head_start = _CLEAR_LEAD_DB if attempt is running[0][0] else 0
        on_cpu = len(predict(model.body, job.target).cpu_op_indices)
        return bool(model.problems), on_cpu, -(attempt.sqnr.value + head_start) if attempt.sqnr else 0

    return min(running, key=shortcomings)


def _failure(tried: list[_Tried]) -> PipelineError:
    lines = [f"  {attempt.rung}: {'; '.join(attempt.problems)}" for attempt in tried]
    cause = "\n".join(["No rung gave a model that runs.", *lines])
    if isinstance(first := tried[0].result, PipelineError):
        return (ToolError if isinstance(first, ToolError) else InputError)(cause, first.remedy)
    return InputError(cause, "Replace the layer that is named, or end the model before it with --outputs.")
