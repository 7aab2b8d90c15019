"""The order of the rewrites. The engine goes round each list until nothing changes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.records.compiler_log import CompilerLog
from edgetpu_pipeline.rewrites.cleanup.activations import activations
from edgetpu_pipeline.rewrites.cleanup.attention import attention
from edgetpu_pipeline.rewrites.cleanup.batch_norm import batch_norm
from edgetpu_pipeline.rewrites.cleanup.broadcast import broadcast
from edgetpu_pipeline.rewrites.cleanup.centred_mean import centred_mean
from edgetpu_pipeline.rewrites.cleanup.channel_shuffle import channel_shuffle
from edgetpu_pipeline.rewrites.cleanup.channels_first import nchw_outputs, with_nhwc_inputs, with_nhwc_outputs
from edgetpu_pipeline.rewrites.cleanup.constants import constants
from edgetpu_pipeline.rewrites.cleanup.depthwise import depthwise
from edgetpu_pipeline.rewrites.cleanup.dilation import dilation
from edgetpu_pipeline.rewrites.cleanup.duplicates import duplicates
from edgetpu_pipeline.rewrites.cleanup.flatten import flatten
from edgetpu_pipeline.rewrites.cleanup.heads import heads
from edgetpu_pipeline.rewrites.cleanup.identities import identities
from edgetpu_pipeline.rewrites.cleanup.input_scaling import input_scaling
from edgetpu_pipeline.rewrites.cleanup.layout import layout
from edgetpu_pipeline.rewrites.cleanup.mediapipe import mediapipe_transposed_convolution
from edgetpu_pipeline.rewrites.cleanup.packed_weights import packed_weights
from edgetpu_pipeline.rewrites.cleanup.pads import pads
from edgetpu_pipeline.rewrites.cleanup.past_reshapes import past_reshapes
from edgetpu_pipeline.rewrites.cleanup.rearrangements import rearrangements
from edgetpu_pipeline.rewrites.cleanup.reshapes import reshapes
from edgetpu_pipeline.rewrites.cleanup.softmax_guard import softmax_guard
from edgetpu_pipeline.rewrites.cleanup.stacked_vectors import stacked_vectors
from edgetpu_pipeline.rewrites.cleanup.transposes import transposes
from edgetpu_pipeline.rewrites.cleanup.upsampling import upsampling
from edgetpu_pipeline.rewrites.engine import Draft, Edit, Feeds, Rewrite, Rewritten, Rule, run
from edgetpu_pipeline.rewrites.legalize.batches import batches
from edgetpu_pipeline.rewrites.legalize.bilinear import bilinear
from edgetpu_pipeline.rewrites.legalize.channel_affine import channel_affine
from edgetpu_pipeline.rewrites.legalize.clamps import clamps
from edgetpu_pipeline.rewrites.legalize.constant_parts import constant_parts
from edgetpu_pipeline.rewrites.legalize.copies import copies
from edgetpu_pipeline.rewrites.legalize.deep_transposes import deep_transposes
from edgetpu_pipeline.rewrites.legalize.dense import dense
from edgetpu_pipeline.rewrites.legalize.division import division
from edgetpu_pipeline.rewrites.legalize.elu import elu
from edgetpu_pipeline.rewrites.legalize.feature_maps import feature_maps
from edgetpu_pipeline.rewrites.legalize.fused_activations import fused_activations
from edgetpu_pipeline.rewrites.legalize.gather import gather
from edgetpu_pipeline.rewrites.legalize.gelu import gelu
from edgetpu_pipeline.rewrites.legalize.grouped_convolution import grouped_convolution
from edgetpu_pipeline.rewrites.legalize.hard_swish import hard_swish
from edgetpu_pipeline.rewrites.legalize.joins import joins
from edgetpu_pipeline.rewrites.legalize.large_average import large_average
from edgetpu_pipeline.rewrites.legalize.leaky_relu import leaky_relu
from edgetpu_pipeline.rewrites.legalize.long_rows import long_rows
from edgetpu_pipeline.rewrites.legalize.masks import masks
from edgetpu_pipeline.rewrites.legalize.matmul import matmul
from edgetpu_pipeline.rewrites.legalize.mish import mish
from edgetpu_pipeline.rewrites.legalize.nearest import nearest
from edgetpu_pipeline.rewrites.legalize.padding import padding
from edgetpu_pipeline.rewrites.legalize.pieces import pieces
from edgetpu_pipeline.rewrites.legalize.pixel_shuffle import pixel_shuffle
from edgetpu_pipeline.rewrites.legalize.positive_division import positive_division
from edgetpu_pipeline.rewrites.legalize.powers import powers
from edgetpu_pipeline.rewrites.legalize.recurrent import recurrent
from edgetpu_pipeline.rewrites.legalize.reductions import reductions
from edgetpu_pipeline.rewrites.legalize.sequences import sequences
from edgetpu_pipeline.rewrites.legalize.signs import signs
from edgetpu_pipeline.rewrites.legalize.slices import slices
from edgetpu_pipeline.rewrites.legalize.softplus import softplus
from edgetpu_pipeline.rewrites.legalize.splits import splits
from edgetpu_pipeline.rewrites.legalize.square_root import square_root
from edgetpu_pipeline.rewrites.legalize.sums import sums
from edgetpu_pipeline.rewrites.legalize.unequal_dilation import unequal_dilation
from edgetpu_pipeline.rewrites.legalize.wide_dense import wide_dense
from edgetpu_pipeline.rewrites.legalize.wide_lstm import wide_lstm
from edgetpu_pipeline.rewrites.versions import set_versions

CLEAN_UPS = (
    # Everything below expects constant weights, shapes and axes.
    packed_weights,
    constants,
    mediapipe_transposed_convolution,
    # One spelling for each movement, so that the patterns further down stay few.
    reshapes,
    transposes,
    identities,
    duplicates,
    broadcast,
    centred_mean,
    softmax_guard,
    # What converters took apart is put together before anything moves between its pieces.
    dilation,
    depthwise,
    attention,
    stacked_vectors,
    rearrangements,
    # With ranks back at 4, channels-first stretches can be turned. That brings layers next to what they can absorb.
    layout,
    heads,
    upsampling,
    flatten,
    channel_shuffle,
    past_reshapes,
    # Scales go backwards if they can, since that also works at padded borders. An activation ends such a run.
    batch_norm,
    activations,
    input_scaling,
    pads,
    # Last, since its reshapes would stand between a layer and what it can absorb.
    long_rows,
)

LEGALIZATIONS = (
    # Whole activation functions come first, before the rules below take their parts. Mish holds a softplus.
    gelu,
    mish,
    elu,
    softplus,
    hard_swish,
    leaky_relu,
    # Division takes a square root with it exactly, so it comes before the approximate root.
    powers,
    division,
    positive_division,
    square_root,
    clamps,
    signs,
    sums,
    masks,
    channel_affine,
    # Layers. A product with a constant, and a dense layer in parts, leave dense layers for the rule after them.
    batches,
    recurrent,
    wide_lstm,
    matmul,
    wide_dense,
    dense,
    grouped_convolution,
    unequal_dilation,
    fused_activations,
    pixel_shuffle,
    # Sizes. Copies and pieces cost no arithmetic, so they are tried before the other forms of a resize.
    copies,
    pieces,
    nearest,
    bilinear,
    reductions,
    large_average,
    # Movement and ranks, last, since many of the rules above leave some.
    padding,
    gather,
    splits,
    slices,
    joins,
    constant_parts,
    deep_transposes,
    feature_maps,
    sequences,
)


def simplify(graph: Graph, target: Target, channels_first: Sequence[int] = ()) -> Rewritten:
    """Exact clean-ups, good for any device. The inputs at the positions `channels_first` become NHWC."""
    result = run(Draft(with_nhwc_inputs(graph, channels_first), target, channels_first=bool(channels_first)), CLEAN_UPS)
    positions = nchw_outputs(result.graph) if channels_first else ()
    if not positions:
        return result
    turned = run(Draft(with_nhwc_outputs(result.graph, positions), target), CLEAN_UPS)
    return replace(result, graph=turned.graph, transposed_outputs=positions)


def legalize(graph: Graph, target: Target, feeds: Feeds = ()) -> Rewritten:
    """Rewrite what does not map. `feeds` are a few samples in real values, to measure the approximate rewrites."""
    return run(Draft(graph, target, feeds), (*CLEAN_UPS, *LEGALIZATIONS))


def legalizable(graph: Graph, target: Target) -> frozenset[Operator]:
    """The operators that are not known to map, and that `legalize` leaves nothing refused of."""
    draft = Draft(graph, target)
    doubtful = {place: op for place, op in enumerate(graph.operators) if not draft.maps(op)}
    if doubtful:
        run(draft, (*CLEAN_UPS, *LEGALIZATIONS))
    stuck = {place for op, place in draft.places.items() if draft.status(op) == "refused" or op is doubtful.get(place)}
    return frozenset(op for place, op in doubtful.items() if place not in stuck)


def without_refused_kinds(graph: Graph, log: CompilerLog) -> Graph | None:
    """Legalize each operator of a kind that the compiler refused. Its log does not say which of them it was."""
    kinds = log.refused_kinds
    return _after_refusal(graph, lambda op: op.kind in kinds, (*CLEAN_UPS, *LEGALIZATIONS))


def with_smaller_pieces(graph: Graph, log: CompilerLog) -> Graph | None:
    """Split the largest operators of each kind that the compiler refused, in case their size was the reason."""
    sizes = {kind: [op.output.size for op in graph.operators if op.kind == kind] for kind in log.refused_kinds}
    too_large = {kind: max(found) * 2 / 3 for kind, found in sizes.items() if found}
    return _after_refusal(graph, lambda op: op.output.size > too_large.get(op.kind, math.inf), [pieces])


COMPILER_REMEDIES = (without_refused_kinds, with_smaller_pieces)


def _after_refusal(graph: Graph, is_refused: Callable[[Operator], bool], rewrites: Sequence[Rewrite]) -> Graph | None:
    """Only exact rewrites will do on a finished model, and none may touch a float tail that it holds."""
    allowed = [replace(each, rule=partial(_if_quantized, each.rule)) for each in rewrites if each.exact]
    result = run(Draft(graph, is_refused=is_refused), allowed)
    refused_before, refused_after = (sum(map(is_refused, each.operators)) for each in (graph, result.graph))
    return set_versions(result.graph) if refused_after < refused_before else None


def _if_quantized(rule: Rule, op: Operator, graph: Draft) -> Edit | None:
    return rule(op, graph) if all(tensor.is_quantized for tensor in op.outputs) else None
