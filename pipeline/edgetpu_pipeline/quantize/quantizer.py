"""Post-training quantization (PTQ): turns a float graph into an int8 graph, given calibration samples."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.kernels import UnsupportedOperatorError, check_supported
from edgetpu_pipeline.graph.layers import layers_of
from edgetpu_pipeline.quantize.observers import Observations, check_constants
from edgetpu_pipeline.quantize.search import Candidates, HoldoutScorer, select, split_holdout
from edgetpu_pipeline.recipe.model import Effort
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.quantization import MethodChoice

__all__ = ["Quantized", "UnsupportedOperatorError", "quantize_graph"]


@dataclass(frozen=True)
class Quantized:
    """`graph` approximates `float_reference`. Their activations match by name, channel for channel."""

    graph: Graph
    float_reference: Graph
    choices: tuple[MethodChoice, ...] = ()
    notices: tuple[Notice, ...] = ()


def quantize_graph(
    body: Graph, tail: Graph | None, inputs: Sequence[InputSpec], samples: Samples, effort: Effort = "default"
) -> Quantized:
    """`body` has been through `fold_normalization`. `tail` reads its outputs in float, and is not changed."""
    return quantize_on(body, tail, inputs, *split_holdout(samples), effort=effort)


def quantize_on(
    body: Graph,
    tail: Graph | None,
    inputs: Sequence[InputSpec],
    calibration: Sequence[Sample],
    held_out: Sequence[Sample],
    *,
    effort: Effort,
) -> Quantized:
    """Like `quantize_graph`, for samples that `split_holdout` has split already."""
    graph = body.with_unique_names()
    check_supported(graph)
    check_constants(graph)
    candidates = Candidates(graph, tail, Feeds(calibration, ModelInputs.float_reference(inputs, graph.inputs)))
    scorer = HoldoutScorer(graph, inputs, held_out, candidates.live)
    is_split = len(calibration) > len(held_out)
    judged_on = f"{len(held_out)} held-out samples" if is_split else "the calibration samples, too few to hold any out"
    chosen, choices = select(candidates, scorer, effort, judged_on)
    notices = _dead_layer_notices(graph, candidates.observed)
    return Quantized(chosen.graph.with_unique_names(), chosen.reference, choices, notices)


def _dead_layer_notices(graph: Graph, observed: Observations) -> tuple[Notice, ...]:
    """Names the first layer whose output is constant though its input varies."""
    for layer in layers_of(graph):
        if observed[layer.input].varies and not observed[layer.op.output].varies:
            message = f"The layer {layer.op.origin} gives the same values on every calibration sample."
            remedy = "Check that the model is trained, and that the mean and std are those of its training."
            return (Notice(code="dead_layer", message=message, remedy=remedy),)
    return ()
