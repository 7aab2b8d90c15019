"""The ways from a source to a finished int8 model. All end in the same repairs and the same checks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgetpu_pipeline.consumers.base import Consumer
from edgetpu_pipeline.data.feeds import Feed, Feeds, built_feed
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.debug.comparison import Comparison
from edgetpu_pipeline.debug.layers import layer_errors
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.evaluate.model_file import OUR_MARK
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.quantize.islands import close_islands
from edgetpu_pipeline.quantize.quantizer import quantize_graph
from edgetpu_pipeline.recipe.model import Effort
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.quantization import LayerError, MethodChoice
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.engine import Rewritten
from edgetpu_pipeline.rewrites.input.affine import strip_input_affine
from edgetpu_pipeline.rewrites.input.normalization import fold_normalization
from edgetpu_pipeline.rewrites.input.pixels import take_pixels
from edgetpu_pipeline.rewrites.passes import legalize, simplify
from edgetpu_pipeline.rewrites.pool_to_mean import pool_to_mean
from edgetpu_pipeline.rewrites.qdq.passes import FUSED, fuse_qdq
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from edgetpu_pipeline.rewrites.repairs.io_types import with_io_types
from edgetpu_pipeline.rewrites.repairs.passes import repair
from edgetpu_pipeline.rewrites.tail.split import Split, split_tail
from edgetpu_pipeline.rewrites.versions import set_versions
from edgetpu_pipeline.stages.verify import form_problems, run_problem
from edgetpu_pipeline.support.progress import announce

_SAMPLES_FOR_REWRITES = 8
_SAMPLES_FOR_LAYER_ERRORS = 4


@dataclass(frozen=True)
class Job:
    """What every rung is given. With `keep_twin`, a candidate keeps the float graph that it approximates."""

    inputs: tuple[InputSpec, ...]
    samples: Samples | None
    target: Target
    consumer: Consumer
    effort: Effort
    keep_twin: bool = False

    def few_feeds(self) -> Feeds:
        return Feeds(self.samples[:_SAMPLES_FOR_REWRITES] if self.samples else (), self.inputs)


@dataclass(frozen=True)
class Candidate:
    """A model on its way, with all that was done to it. `tail` is float. `problems` is why it does not count."""

    body: Graph
    tail: Graph | None = None
    transposed_outputs: tuple[int, ...] = ()
    rewrites: tuple[AppliedRewrite, ...] = ()
    notices: tuple[Notice, ...] = ()
    choices: tuple[MethodChoice, ...] = ()
    layers: tuple[LayerError, ...] = ()
    twin: Graph | None = None
    problems: tuple[str, ...] = ()
    runs: bool = True

    def after(self, step: Rewritten) -> "Candidate":
        return replace(
            self,
            body=step.graph,
            transposed_outputs=self.transposed_outputs or step.transposed_outputs,
            rewrites=(*self.rewrites, *step.applied),
            notices=(*self.notices, *step.notices),
        )


def by_our_quantizer(graph: Graph, job: Job) -> Candidate:
    assert job.samples
    ready = _made_legal(_simplified(Candidate(graph), job), job)
    ready = ready.after(fold_normalization(ready.body, job.inputs))
    ready = ready.after(pool_to_mean(ready.body))
    result = quantize_graph(ready.body, ready.tail, job.inputs, job.samples, job.effort)
    notices = (*ready.notices, *result.notices)
    return _finished(replace(ready, body=result.graph, twin=result.twin, choices=result.choices, notices=notices), job)


def by_tensorflows_quantizer(graph: Graph, job: Job) -> Candidate:
    from edgetpu_pipeline.quantize.tensorflow import quantize_with_tensorflow

    assert job.samples
    ready = _made_legal(_simplified(Candidate(graph), job), job)
    model = replace(ready, body=quantize_with_tensorflow(ready.body, Feeds(job.samples, job.inputs)))
    model = model.after(repair(model.body, job.few_feeds()))
    return _finished(_closed(model.after(legalize(model.body, job.target, job.few_feeds())), job), job)


def from_quantized(graph: Graph, job: Job) -> Candidate:
    """For a model that someone else has quantized: the user, or TensorFlow's converter."""
    stripped, inputs = strip_input_affine(graph, job.inputs)
    job = replace(job, inputs=inputs)
    announce("Rewriting the graph for the Edge TPU")
    model = Candidate(graph).after(stripped).after(fuse_qdq(stripped.graph, job.target, channels_first(job.inputs)))
    model = _made_legal(model.after(repair(model.body, job.few_feeds())), job)
    return _finished(_closed(model, job), job)


def channels_first(inputs: Sequence[InputSpec]) -> list[int]:
    """The positions of the inputs that the source takes as NCHW."""
    return [position for position, spec in enumerate(inputs) if spec.channels_first]


def real_feeds(body: Graph, inputs: tuple[InputSpec, ...], samples: Samples) -> list[Feed]:
    """The real values that a finished model reads in these samples, which its twin takes too."""
    feeds = (built_feed(sample, inputs, body.inputs) for sample in samples)
    return [tuple(tensor.real(array) for tensor, array in zip(body.inputs, feed, strict=True)) for feed in feeds]


def _simplified(model: Candidate, job: Job) -> Candidate:
    announce("Rewriting the graph for the Edge TPU")
    return model.after(simplify(model.body, job.target, channels_first(job.inputs)))


def _made_legal(model: Candidate, job: Job) -> Candidate:
    whole = job.consumer.settings.tail == "none"
    closes = bool(job.samples)
    split = Split(model.body) if whole else split_tail(model.body, job.target, job.few_feeds(), closes_floats=closes)
    split = job.consumer.shape(split)
    model = replace(model.after(Rewritten(split.body, split.applied, notices=split.notices)), tail=split.tail)
    return model.after(legalize(model.body, job.target, job.few_feeds()))


def _closed(model: Candidate, job: Job) -> Candidate:
    """A model that others have quantized, with nothing left in float that has an 8-bit kernel, and taking pixels."""
    closed = close_islands(model.body, job.inputs, job.samples, job.effort)
    model = replace(model.after(closed.step), choices=closed.choices)
    if closed.step.applied:
        model = model.after(fuse_qdq(model.body, job.target))
    inputs = [replace(spec, image=None) if at in closed.pixel_inputs else spec for at, spec in enumerate(job.inputs)]
    # A model that comes in integers is used to bytes that are a step off. One that we fused has its own rounding.
    exactly = any(applied.name == FUSED for applied in model.rewrites)
    return model.after(take_pixels(model.body, inputs, exactly=exactly))


def _finished(model: Candidate, job: Job) -> Candidate:
    announce("Checking the int8 model")
    model = model.after(repair(model.body))
    settings = job.consumer.settings
    body = set_versions(with_io_types(model.body, settings.input_type, settings.output_type))
    body = body.but(envelope=replace(body.envelope, description=OUR_MARK))
    problems = form_problems(body, job.target)
    if stopped := run_problem(body):
        return replace(model, body=body, twin=None, problems=(*problems, stopped), runs=False)
    layers = () if job.effort == "fast" or problems else _layer_errors(model, job)
    return replace(model, body=body, problems=problems, layers=layers, twin=model.twin if job.keep_twin else None)


def _layer_errors(model: Candidate, job: Job) -> tuple[LayerError, ...]:
    if not job.samples:
        return ()
    feeds = real_feeds(model.body, job.inputs, job.samples[:_SAMPLES_FOR_LAYER_ERRORS])
    try:
        return layer_errors(Comparison(model.twin or dequantize(model.body), model.body, feeds[0], model.tail), feeds)
    except RuntimeError:  # An operator without a float kernel costs the report a chart, and the model nothing.
        return ()
