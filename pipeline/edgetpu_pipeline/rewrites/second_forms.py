"""Second forms: other ways to write a quantized operator that this machine's compiler or Coral cannot take.

Each is exact, apart from rounding. They are slower than the first form, so they are used only after a refusal, or
for a form that `selftest` saw fail.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from edgetpu_pipeline.edgetpu.compiler.bisect import TOO_LARGE
from edgetpu_pipeline.edgetpu.target.forms import BROADCASTING, form_of
from edgetpu_pipeline.edgetpu.target.precedents import has_precedent
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import CLAMPS, CONVOLUTIONS
from edgetpu_pipeline.graph.qparams import ACTIVATION_SPANS, same_qparams
from edgetpu_pipeline.records.compiler_log import CompilerLog
from edgetpu_pipeline.rewrites.arithmetic import AFFINE, affine
from edgetpu_pipeline.rewrites.axes import as_feature_map
from edgetpu_pipeline.rewrites.engine import Draft, Edit, Rewrite, Rewritten, Rule, rewrite, run
from edgetpu_pipeline.rewrites.passes import LEGALIZATIONS
from edgetpu_pipeline.rewrites.versions import set_versions

IsFaulty = Callable[[Operator], bool]
_REASON = "The compiler or the Coral cannot take the first form."


@rewrite("unfused-clamp", _REASON)
def unfused_clamp(op: Operator, graph: Draft) -> Edit | None:
    """ADD(x, 3, RELU6)  ->  ADD(x, 3) if the result's range ends at the clamp, and else a layer clamps after it."""
    if op.activation not in CLAMPS:
        return None
    new, y, bare = Edit(op), op.output, op.with_options(fused_activation_function="NONE")
    limits = np.iinfo(y.dtype)
    if y.stored(np.array(ACTIVATION_SPANS[op.activation])).tolist() == [limits.min, limits.max]:
        return new.add(bare)
    unclamped = new.like(y)
    return _depthwise(new.add(bare.but(outputs=(unclamped,))), unclamped, op.activation, y)


@rewrite("clamp-in-layer", _REASON, CLAMPS)
def clamp_in_layer(op: Operator, graph: Draft) -> Edit | None:
    """RELU6(x)  ->  DEPTHWISE_CONV_2D(x, 1x1 ones, RELU6)"""
    return _depthwise(Edit(op), op.input(0), op.kind, op.output)


@rewrite("affine-in-layer", _REASON, AFFINE)
def affine_in_layer(op: Operator, graph: Draft) -> Edit | None:
    """ADD(x, 3, RELU6)  ->  DEPTHWISE_CONV_2D(x, 1x1 ones, a bias of 3, RELU6)"""
    found = affine(op)
    if found is None or (found.x.dtype == "uint8" and np.ptp(found.scale)):  # uint8 weights have only one scale.
        return None
    return _depthwise(Edit(op), found.x, op.activation, op.output, found.scale, found.shift)


def _depthwise(new: Edit, x: Tensor, activation: str, y: Tensor, scale: ArrayLike = 1, shift: ArrayLike = 0) -> Edit:
    channels = x.shape[-1] if x.rank else 1
    x, ones = new.shaped(x, as_feature_map(x.shape or (1,))), np.ones(channels)
    weights, out = new.weights(np.multiply(ones, scale).reshape(1, 1, 1, -1), x, axis=3), new.like(y, x.shape)
    bias = np.broadcast_to(shift, channels)
    return new.copy(new.conv(x, weights, bias, depthwise=True, activation=activation, out=out), y)


@rewrite("padded-pixel", _REASON, CONVOLUTIONS)
def padded_pixel(op: Operator, graph: Draft) -> Edit | None:
    """CONV_2D(x of 1x1)  ->  the first pixel of CONV_2D(x padded to 2x2)"""
    x, y = op.input(0), op.output
    if x.shape[1:3] != (1, 1):
        return None
    new = Edit(op)
    padded, result = new.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)]), new.like(y, (y.shape[0], 2, 2, y.shape[3]))
    new.add(op.with_input(0, padded).with_options(stride_h=1, stride_w=1).but(outputs=(result,)))
    new.sliced(result, [range(size) for size in y.shape], y)
    return new


@rewrite("resized-operand", _REASON, BROADCASTING)
def resized_operand(op: Operator, graph: Draft) -> Edit | None:
    """MUL(x, s of 1x1xC)  ->  MUL(x, s doubled by RESIZE_NEAREST_NEIGHBOR until it covers x, and cropped)"""
    small, shape = min(op.computed_inputs, key=lambda tensor: tensor.size), op.output.shape
    if len(shape) != 4 or small.size == op.output.size or not small.size == shape[3] == small.shape[-1]:
        return None
    new = Edit(op)
    spread = new.shaped(small, (1, 1, 1, shape[3]))
    while spread.shape[1:3] != shape[1:3]:
        spread = new.resize("RESIZE_NEAREST_NEIGHBOR", spread, (2 * spread.shape[1], 2 * spread.shape[2]))
        if (needed := tuple(map(min, spread.shape, shape))) != spread.shape:
            spread = new.sliced(spread, [range(size) for size in needed])
    return new.add(op.substitute({small: spread}))


@rewrite("repeated-operand", _REASON, BROADCASTING)
def repeated_operand(op: Operator, graph: Draft) -> Edit | None:
    """MUL(x, s of HxWx1)  ->  MUL(x, CONCATENATION(s, s, ...)), which doubles s along each axis that is broadcast"""
    small, shape = min(op.computed_inputs, key=lambda tensor: tensor.size), op.output.shape
    if small.size == op.output.size:
        return None
    new = Edit(op)
    spread = new.shaped(small, (1,) * (len(shape) - small.rank) + small.shape)
    for axis, size in enumerate(shape):
        while (missing := size - spread.shape[axis]) > 0:
            more = spread if missing >= spread.shape[axis] else new.slice(spread, axis, 0, missing)
            spread = new.concat([spread, more], axis)
    return new.add(op.substitute({small: spread}))


@rewrite("summed-parts", _REASON, ["CONCATENATION"])
def summed_parts(op: Operator, graph: Draft) -> Edit | None:
    """CONCATENATION(a, b)  ->  ADD(PAD(a), PAD(b))"""
    y, axis = op.output, op.options["axis"] % op.output.rank
    if not all(same_qparams(part, y) for part in op.operands):
        return None
    new, start, terms = Edit(op), 0, []
    for part in op.operands:
        stop = start + part.shape[axis]
        widths = [(start, y.shape[axis] - stop) if at == axis else (0, 0) for at in range(y.rank)]
        if not part.is_constant:
            terms.append(new.pad(part, widths))
        elif part.values.any():
            return None
        start = stop
    total = terms[0]
    for term in terms[1:]:
        total = new.binary("ADD", total, term, new.like(y))
    return new.copy(total, y)


@rewrite("pooled-maximum", _REASON, ["REDUCE_MAX"])
def pooled_maximum(op: Operator, graph: Draft) -> Edit | None:
    """REDUCE_MAX(x, the height and the width)  ->  MAX_POOL_2D(x)"""
    x = op.input(0)
    axes = {axis % max(x.rank, 1) for axis in np.ravel(op.input(1).values).tolist()}
    if x.rank != 4 or not axes <= {1, 2}:
        return None
    new, window = Edit(op), (x.shape[1] if 1 in axes else 1, x.shape[2] if 2 in axes else 1)
    return new.copy(new.pool("MAX_POOL_2D", x, window, window), op.output)


SECOND_FORMS = (
    *(affine_in_layer, unfused_clamp, clamp_in_layer, padded_pixel),
    *(resized_operand, repeated_operand, summed_parts, pooled_maximum),
    *(each for each in LEGALIZATIONS if each.exact),
)


def avoiding(graph: Graph, is_faulty: IsFaulty, target: Target | None = None) -> Rewritten:
    """Replace each faulty operator that has a second form in which nothing is faulty."""
    if not any(map(is_faulty, graph.operators)):
        return Rewritten(graph)
    guarded: Sequence[Rewrite] = [replace(each, rule=partial(_if_sound, each.rule, is_faulty)) for each in SECOND_FORMS]
    result = run(Draft(graph, target, is_refused=is_faulty), guarded)
    return replace(result, graph=set_versions(result.graph)) if result.applied else Rewritten(graph)


def with_second_forms(graph: Graph, log: CompilerLog) -> Graph | None:
    """For the compile retry. A log names only the kinds that it refused, and a failure names nothing."""

    def is_suspect(op: Operator) -> bool:
        form = form_of(op)
        return form is not None and not has_precedent(form) and (op.kind in log.refused_kinds or not log.succeeded)

    if log.failure in TOO_LARGE:
        return None
    result = avoiding(graph, is_suspect)
    return result.graph if result.applied else None


def _if_sound(rule: Rule, is_faulty: IsFaulty, op: Operator, graph: Draft) -> Edit | None:
    """Each edit leaves fewer faulty operators, so no two rewrites can undo each other."""
    edit = rule(op, graph) if is_faulty(op) else None
    return edit if edit and all(graph.status(new) != "refused" for new in edit.operators) else None
