"""The order of the QDQ fusions."""

from collections.abc import Sequence
from functools import partial

from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import TYPE_CHANGES, WEIGHTED
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.engine import Draft, Rewrite, Rewritten, run
from edgetpu_pipeline.rewrites.passes import CLEAN_UPS, simplify
from edgetpu_pipeline.rewrites.qdq.clamps import clamp_on_integers, free_clamp
from edgetpu_pipeline.rewrites.qdq.layers import integer_layer, round_weights
from edgetpu_pipeline.rewrites.qdq.lines import integer_line, line_before_transpose, rescaled_layer
from edgetpu_pipeline.rewrites.qdq.movements import (
    early_quantize,
    late_dequantize,
    repeated_quantize,
    unrounded_average,
)
from edgetpu_pipeline.rewrites.qdq.operators import integer_operator, plain_average, rescaling_average
from edgetpu_pipeline.rewrites.repairs.passes import CONVERSIONS, TO_RUN

# Conversions move next to the operators that compute, and layers absorb theirs. This works in any layout.
_IN_ANY_LAYOUT = (
    line_before_transpose,
    repeated_quantize,
    late_dequantize,
    clamp_on_integers,
    early_quantize,
    integer_layer,
)
# An operator with no 8-bit kernel is first rewritten in float, in a form that the other rules can fuse.
_IN_NHWC = (rescaled_layer, rescaling_average, plain_average, integer_operator, integer_line, free_clamp)
_ALL = (*_IN_ANY_LAYOUT, *_IN_NHWC, *CONVERSIONS, *TO_RUN, *CLEAN_UPS)

FUSED = "source-scales"
_REASON = "The layers keep the source's scales, zero points, integer weights and biases."


def computes_in_float(op: Operator) -> bool:
    is_conversion = op.kind in TYPE_CHANGES
    return not is_conversion and any(tensor.is_float for tensor in (*op.computed_inputs, *op.outputs))


def fuse_qdq(graph: Graph, target: Target, channels_first: Sequence[int] = ()) -> Rewritten:
    """`simplify` for a quantized graph. What stays in float has a range that the source does not give.

    Layers are fused before the layout is chosen, since a Dense layer can absorb a transpose only once it is.
    """
    fusions = _IN_ANY_LAYOUT if any(map(computes_in_float, graph.operators)) else ()
    steps = [_run((*TO_RUN, *CONVERSIONS, *fusions), target, graph)]
    steps.append(simplified := simplify(steps[-1].graph, target, channels_first))
    # The exact fusions run to the end before any that rounds a value which the source does not round.
    exact = partial(_run, _ALL, target)
    for step in (exact, partial(_run, (*_ALL, unrounded_average), target), round_weights, exact) if fusions else ():
        steps.append(step(steps[-1].graph))
        if not any(map(computes_in_float, steps[-1].graph.operators)):
            break
    return Rewritten(
        _with_runnable_float_layers(steps[-1].graph),
        _summarized([applied for step in steps for applied in step.applied]),
        simplified.transposed_outputs,
        tuple(notice for step in steps for notice in step.notices),
    )


def _run(rewrites: Sequence[Rewrite], target: Target, graph: Graph) -> Rewritten:
    return run(Draft(graph, target), rewrites)


def _summarized(applied: Sequence[AppliedRewrite]) -> tuple[AppliedRewrite, ...]:
    """One entry for each rewrite, however many runs it had a part in. To a user, the exact fusions are one thing."""
    fusions = {rewrite.name for rewrite in (*_IN_ANY_LAYOUT, *_IN_NHWC)}
    merged: dict[str, AppliedRewrite] = {}
    for each in applied:
        entry = AppliedRewrite(name=FUSED, reason=_REASON) if each.name in fusions else each
        earlier = merged.get(entry.name, entry)
        merged[entry.name] = earlier.model_copy(update={"layers": tuple(dict.fromkeys(earlier.layers + each.layers))})
    return tuple(merged.values())


def _with_runnable_float_layers(graph: Graph) -> Graph:
    """A layer that stays in float needs a float bias, and the quantizer can keep only symmetric qparams."""
    replacements = {}
    for op in graph.operators:
        if op.kind in WEIGHTED and op.output.is_float:
            weights, bias = op.input(1), op.bias
            asymmetric = weights.is_float and weights.quantization and any(weights.quantization.zero_points)
            unfit = [x for x in (weights if asymmetric else None, bias) if x and x.is_constant]
            replacements[op] = [op.substitute({x: Tensor.constant(x.name, x.values) for x in unfit})]
    return graph.splice(replacements) if replacements else graph
