"""Every pass from the imported source to a finished int8 model, in order. Each is (model, context) -> model.

The lists are at the end of this page. The rewrites within `simplify` and `legalize` are listed in rewrites/passes.py.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.debug.comparison import Comparison
from edgetpu_pipeline.debug.layers import layer_errors
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.model_file import OUR_MARK
from edgetpu_pipeline.quantize.islands import close_islands
from edgetpu_pipeline.quantize.logits import with_sigmoids
from edgetpu_pipeline.quantize.objective import MOST_LOSS, OutputUse
from edgetpu_pipeline.quantize.overrides import with_stated_ranges
from edgetpu_pipeline.quantize.quantizer import quantize_graph
from edgetpu_pipeline.rewrites import dead_channels, passes, versions
from edgetpu_pipeline.rewrites import pool_to_mean as pooling
from edgetpu_pipeline.rewrites.engine import Rewritten, check_invariants
from edgetpu_pipeline.rewrites.front import gates
from edgetpu_pipeline.rewrites.front import split as fronts
from edgetpu_pipeline.rewrites.input import affine, normalization, pixels
from edgetpu_pipeline.rewrites.qdq import passes as qdq
from edgetpu_pipeline.rewrites.refusal import check_can_be_quantized
from edgetpu_pipeline.rewrites.repairs import passes as repairs
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from edgetpu_pipeline.rewrites.repairs.io_types import with_io_types
from edgetpu_pipeline.rewrites.tail import split
from edgetpu_pipeline.stages.state import Context, LoweredModel
from edgetpu_pipeline.stages.verify import form_problems, run_problem
from edgetpu_pipeline.support.progress import announce

_SAMPLES_FOR_REWRITES = 8
_SAMPLES_FOR_LAYER_ERRORS = 4


Pass = Callable[[LoweredModel, Context], LoweredModel]


def run_passes(steps: Sequence[Pass], model: LoweredModel, context: Context) -> LoweredModel:
    """A pass that leaves the graph unsound is named, whether or not it is made of the engine's rewrites."""
    for step in steps:
        before, model = model, step(model, context.behind(model.front))
        check_invariants(step.__name__, before.body, model.body)
    return model


def simplify(model: LoweredModel, context: Context) -> LoweredModel:
    announce("Rewriting the graph for the Edge TPU")
    return model.after(passes.simplify(model.body, context.target, channels_first(model.inputs)))


def split_front(model: LoweredModel, context: Context) -> LoweredModel:
    stated = context.consumer.stated
    model = replace(model, state_outputs=tuple(at for _, at in context.samples.state) if context.samples else ())
    if stated.front == "none":
        return model
    parts = fronts.split_front(model.body, model.inputs, context.target, context.samples, stated.front_until)
    if parts.front is None:
        return model
    if stated.consumer:
        raise InputError(
            f"{context.consumer.title} runs one file, and this model needs a front before it on the host. "
            f"{parts.applied[0].reason} The first is {parts.applied[0].layers[0]}.",
            "Leave out --for, and run it with coral_model.py. --front none keeps those layers in the one file.",
        )
    model = model.after(Rewritten(parts.body, parts.applied))
    return replace(model, front=parts.front, inputs=parts.front.body_inputs)


def bound_gates(model: LoweredModel, context: Context) -> LoweredModel:
    if not (model.state_outputs and context.samples):
        return model
    return model.after(gates.bound_gates(model.body, Feeds(context.samples, ModelInputs.unquantized(model.inputs))))


def split_tail(model: LoweredModel, context: Context) -> LoweredModel:
    if context.consumer.settings.tail == "none":
        return model
    feeds, stated = _few_feeds(model, context), context.consumer.stated
    host = None if stated.consumer else stated.host  # Another's program needs the outputs that it knows.
    parts = split.split_tail(
        model.body,
        context.target,
        feeds,
        closes_floats=bool(context.samples),
        state=model.state_outputs,
        host=host,
        layers=stated.tail_from,
    )
    return _with_split(model, parts)


def shape_for_consumer(model: LoweredModel, context: Context) -> LoweredModel:
    shaped = context.consumer.shape(split.Split(model.body, model.tail, model.rewrites, model.notices))
    return _with_split(replace(model, rewrites=(), notices=()), shaped)


def legalize(model: LoweredModel, context: Context) -> LoweredModel:
    check_can_be_quantized(model.body)
    return model.after(passes.legalize(model.body, context.target, _few_feeds(model, context)))


def remove_dead_channels(model: LoweredModel, context: Context) -> LoweredModel:
    return model.after(dead_channels.remove_dead_channels(model.body))


def fold_normalization(model: LoweredModel, context: Context) -> LoweredModel:
    return _taking_pixels(model.after(normalization.fold_normalization(model.body, model.inputs)))


def pool_to_mean(model: LoweredModel, context: Context) -> LoweredModel:
    return model.after(pooling.pool_to_mean(model.body))


def set_stated_ranges(model: LoweredModel, context: Context) -> LoweredModel:
    return replace(model, body=with_stated_ranges(model.body, context.stated.ranges))


def quantize(model: LoweredModel, context: Context) -> LoweredModel:
    assert context.samples
    consumer, stated, facts = context.consumer, context.stated, context.facts
    # Another's program needs the outputs that it knows.
    may_grow = stated.float_head and consumer.settings.tail != "none" and not consumer.stated.consumer
    most_loss = MOST_LOSS if may_grow and not model.state_outputs else None
    use = OutputUse(facts, model.transposed_outputs, most_loss) if facts else None
    result = quantize_graph(model.body, model.tail, model.inputs, context.samples, context.effort, use)
    model = model.after(Rewritten(result.graph, result.applied, notices=result.notices))
    model = replace(model, tail=result.longer_tail or model.tail)
    return replace(model, float_reference=result.float_reference, choices=result.choices, logits=result.logits)


def tf_quantize(model: LoweredModel, context: Context) -> LoweredModel:
    from edgetpu_pipeline.quantize.tensorflow import quantize_with_tensorflow

    assert context.samples
    feeds = Feeds(context.samples, ModelInputs.unquantized(model.inputs))
    return replace(model, body=quantize_with_tensorflow(model.body, feeds))


def strip_input_affine(model: LoweredModel, context: Context) -> LoweredModel:
    stripped, inputs = affine.strip_input_affine(model.body, model.inputs)
    return replace(model.after(stripped), inputs=inputs)


def fuse_qdq(model: LoweredModel, context: Context) -> LoweredModel:
    announce("Rewriting the graph for the Edge TPU")
    return model.after(qdq.fuse_qdq(model.body, context.target, channels_first(model.inputs)))


def repair(model: LoweredModel, context: Context) -> LoweredModel:
    return model.after(repairs.repair(model.body, _few_feeds(model, context)))


def calibrate_islands(model: LoweredModel, context: Context) -> LoweredModel:
    closed = close_islands(model.body, model.inputs, context.samples, context.effort)
    model = replace(model.after(closed.step), choices=closed.choices, pixel_inputs=frozenset(closed.pixel_inputs))
    # The conversions at the islands' boundaries now cancel.
    return model.after(qdq.fuse_qdq(model.body, context.target)) if closed.step.applied else model


def take_pixels(model: LoweredModel, context: Context) -> LoweredModel:
    inputs = [replace(spec, image=None) if at in model.pixel_inputs else spec for at, spec in enumerate(model.inputs)]
    # A model that came in integers was used with bytes that are 1 LSB off. One that we fused has its own rounding.
    exactly = any(applied.name == qdq.FUSED for applied in model.rewrites)
    return _taking_pixels(model.after(pixels.take_pixels(model.body, inputs, exactly=exactly)))


def set_io_types(model: LoweredModel, context: Context) -> LoweredModel:
    settings = context.consumer.settings
    return replace(model, body=with_io_types(model.body, settings.input_type, settings.output_type))


def set_versions(model: LoweredModel, context: Context) -> LoweredModel:
    body = versions.set_versions(model.body)
    return replace(model, body=body.but(envelope=replace(body.envelope, description=OUR_MARK)))


def verify(model: LoweredModel, context: Context) -> LoweredModel:
    announce("Checking the int8 model")
    stopped = run_problem(model.body)
    problems = (*form_problems(model.body, context.target), *filter(None, [stopped]))
    return replace(model, problems=problems, runs=not stopped)


def measure_layers(model: LoweredModel, context: Context) -> LoweredModel:
    if context.samples and context.effort != "fast" and not model.problems:
        inputs = ModelInputs.float_reference(model.inputs, model.body.inputs)
        feeds = list(Feeds(context.samples[:_SAMPLES_FOR_LAYER_ERRORS], inputs))
        # An operator without a float kernel costs the report a chart, and the model nothing.
        with suppress(RuntimeError):
            reference = model.float_reference or dequantize(model.body)
            comparison = Comparison(reference, model.body, feeds[0], with_sigmoids(reference, model.tail, model.logits))
            model = replace(model, layers=layer_errors(comparison, feeds))
    return model if context.keep_float_reference else replace(model, float_reference=None)


def channels_first(inputs: Sequence[InputSpec]) -> list[int]:
    """The positions of the inputs that the source takes as NCHW."""
    return [position for position, spec in enumerate(inputs) if spec.channels_first]


def _few_feeds(model: LoweredModel, context: Context) -> Feeds:
    """The normalized samples on which approximate rewrites are measured, while the model still takes them."""
    samples = context.samples[:_SAMPLES_FOR_REWRITES] if context.samples and not model.pixel_inputs else ()
    return Feeds(samples, ModelInputs.unquantized(model.inputs))


def _taking_pixels(model: LoweredModel) -> LoweredModel:
    return replace(model, pixel_inputs=frozenset(at for at, spec in enumerate(model.inputs) if spec.image))


def _with_split(model: LoweredModel, parts: split.Split) -> LoweredModel:
    return replace(model.after(Rewritten(parts.body, parts.applied, notices=parts.notices)), tail=parts.tail)


# Runs once on a float source, and is cached. Every strategy and effort starts from its result.
PREPARE = (
    simplify,  # Exact clean-ups come first, so that later passes see few patterns. Images become NHWC.
    split_front,  # What must precede 8 bits goes to the host. From here on, the samples are those of the body.
    bound_gates,  # In a streaming model, while its gates' sums are still plain to see.
    split_tail,  # What cannot map, or loses too much in 8 bits, leaves before it can be legalized at a cost.
    shape_for_consumer,  # Frigate and others need the cut at a place of their own.
    legalize,  # What the Edge TPU refuses becomes operators that it accepts.
)
# Ends every strategy.
FINISH = (
    repair,  # Mends what the runtimes of 2021 would refuse or misread.
    set_io_types,
    set_versions,  # Last of the edits, since an operator's version follows from its types.
    verify,  # The form check decides whether the next strategy is tried.
    measure_layers,  # For the report's chart.
)
# Follows quantization by others, which can leave float operators and takes normalized values.
CLOSE = (calibrate_islands, take_pixels)

# Post-training quantization (PTQ) by our quantizer, after PREPARE.
OURS = (
    remove_dead_channels,  # It leaves those that our quantizer can reuse.
    fold_normalization,  # Before calibration, so that the first layer is quantized for raw pixels.
    pool_to_mean,  # A MEAN may have a finer scale than its input, and a pool may not.
    set_stated_ranges,
    quantize,
    *FINISH,
)
# PTQ by TensorFlow's quantizer, after PREPARE. It can write forms that need legalizing again.
TF_QUANTIZER = (tf_quantize, repair, legalize, *CLOSE, *FINISH)
# For a model that is quantized already: by its author (PTQ or QAT), or by TFLiteConverter. QDQ fusion simplifies too.
PREQUANTIZED = (strip_input_affine, fuse_qdq, repair, *PREPARE[1:], *CLOSE, *FINISH)
