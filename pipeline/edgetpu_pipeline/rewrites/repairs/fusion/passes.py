"""The order of the fusions."""

from dataclasses import replace

from edgetpu_pipeline.edgetpu.target import Target
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.engine import Rewritten, run
from edgetpu_pipeline.rewrites.passes import CLEAN_UPS
from edgetpu_pipeline.rewrites.repairs.fusion.clamps import clamp_on_steps, free_clamp
from edgetpu_pipeline.rewrites.repairs.fusion.layers import integer_layer
from edgetpu_pipeline.rewrites.repairs.fusion.lines import integer_line, line_before_transpose, rescaled_layer
from edgetpu_pipeline.rewrites.repairs.fusion.movements import (
    early_quantize,
    late_dequantize,
    repeated_quantize,
    unrounded_average,
)
from edgetpu_pipeline.rewrites.repairs.fusion.operators import integer_operator, rescaling_average
from edgetpu_pipeline.rewrites.repairs.fusion.rounding import round_weights
from edgetpu_pipeline.rewrites.repairs.passes import CONVERSIONS, TO_RUN
from edgetpu_pipeline.rewrites.weights import WEIGHTED, bias_of

FUSIONS = (
    # The conversions close in on the operators that compute.
    line_before_transpose,
    repeated_quantize,
    late_dequantize,
    clamp_on_steps,
    early_quantize,
    # What has no kernel of its own is restated in float, for the two rules after these to take.
    rescaled_layer,
    rescaling_average,
    integer_layer,
    integer_operator,
    integer_line,
    free_clamp,
)

_RULES = (*FUSIONS, *CONVERSIONS, *TO_RUN, *CLEAN_UPS, unrounded_average)
_REASON = "The layers keep the source's scales, zero points, integer weights and biases."


def computes_in_float(op: Operator) -> bool:
    is_conversion = op.kind in ("QUANTIZE", "DEQUANTIZE")
    return not is_conversion and any(tensor.is_float for tensor in (*op.computed_inputs, *op.outputs))


def fuse(graph: Graph, target: Target) -> Rewritten:
    """For a graph that `simplify` has been through. What stays in float has a range that the source does not give."""
    if not any(map(computes_in_float, graph.operators)):
        return Rewritten(graph)
    exact = run(Draft(graph, target), _RULES)
    rounded = round_weights(exact.graph)
    rest = run(Draft(rounded.graph, target), _RULES)
    applied = _summarized((*exact.applied, *rounded.applied, *rest.applied))
    return replace(rounded, graph=_with_runnable_float_layers(rest.graph), applied=applied)


def _summarized(applied: tuple[AppliedRewrite, ...]) -> tuple[AppliedRewrite, ...]:
    """To a user, the exact fusions are one thing."""
    names = {rewrite.name for rewrite in FUSIONS}
    layers = dict.fromkeys(layer for each in applied if each.name in names for layer in each.layers)
    fused = [AppliedRewrite(name="source-scales", reason=_REASON, layers=tuple(layers))] if layers else []
    return (*fused, *(each for each in applied if each.name not in names))


def _with_runnable_float_layers(graph: Graph) -> Graph:
    """A layer that stays in float needs a float bias, and the quantizer can keep only a symmetric grid."""
    replacements = {}
    for op in graph.operators:
        if op.kind in WEIGHTED and op.output.is_float:
            weights, bias = op.input(1), bias_of(op)
            lopsided = weights.is_float and weights.quantization and any(weights.quantization.zero_points)
            unfit = [x for x in (weights if lopsided else None, bias) if x and x.is_constant]
            replacements[op] = [op.substitute({x: Tensor.constant(x.name, x.values) for x in unfit})]
    return graph.splice(replacements)
