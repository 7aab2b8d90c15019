"""The order of the rewrites. The engine goes round each list until nothing changes."""

from collections.abc import Sequence
from dataclasses import replace

from edgetpu_pipeline.edgetpu.target import Target
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.rewrites.cleanup.activations import activations
from edgetpu_pipeline.rewrites.cleanup.batch_norm import batch_norm
from edgetpu_pipeline.rewrites.cleanup.channels_first import nchw_outputs, with_nhwc_inputs, with_nhwc_outputs
from edgetpu_pipeline.rewrites.cleanup.constants import constants
from edgetpu_pipeline.rewrites.cleanup.dilation import dilation
from edgetpu_pipeline.rewrites.cleanup.duplicates import duplicates
from edgetpu_pipeline.rewrites.cleanup.flatten import flatten
from edgetpu_pipeline.rewrites.cleanup.identities import identities
from edgetpu_pipeline.rewrites.cleanup.input_scaling import input_scaling
from edgetpu_pipeline.rewrites.cleanup.layout import layout
from edgetpu_pipeline.rewrites.cleanup.mediapipe import mediapipe_transposed_convolution
from edgetpu_pipeline.rewrites.cleanup.packed_weights import packed_weights
from edgetpu_pipeline.rewrites.cleanup.pads import pads
from edgetpu_pipeline.rewrites.cleanup.past_reshapes import past_reshapes
from edgetpu_pipeline.rewrites.cleanup.reshapes import reshapes
from edgetpu_pipeline.rewrites.cleanup.transposes import transposes
from edgetpu_pipeline.rewrites.draft import Draft, Feeds
from edgetpu_pipeline.rewrites.engine import Rewritten, run
from edgetpu_pipeline.rewrites.legal.dense import dense
from edgetpu_pipeline.rewrites.legal.hard_swish import hard_swish

CLEAN_UPS = (
    packed_weights,
    constants,
    mediapipe_transposed_convolution,
    reshapes,
    transposes,
    identities,
    duplicates,
    flatten,
    layout,
    past_reshapes,
    batch_norm,
    activations,
    input_scaling,
    dilation,
    pads,
)
RESTATEMENTS = (hard_swish, dense)

COMPILER_REMEDIES = ()


def simplify(graph: Graph, target: Target, channels_first: Sequence[int] = ()) -> Rewritten:
    """Exact clean-ups, good for any device. The inputs at the positions `channels_first` become NHWC."""
    result = run(Draft(with_nhwc_inputs(graph, channels_first), target, channels_first=bool(channels_first)), CLEAN_UPS)
    positions = nchw_outputs(result.graph) if channels_first else ()
    if not positions:
        return result
    turned = run(Draft(with_nhwc_outputs(result.graph, positions), target), CLEAN_UPS)
    return replace(result, graph=turned.graph, transposed_outputs=positions)


def legalize(graph: Graph, target: Target, feeds: Feeds = ()) -> Rewritten:
    """Restate what does not map. `feeds` are a few samples in real values, to measure the approximate rewrites."""
    return run(Draft(graph, target, feeds), (*CLEAN_UPS, *RESTATEMENTS))


def restatable(graph: Graph, target: Target) -> frozenset[Operator]:
    """The operators that are not known to map, and that `legalize` leaves nothing refused of."""
    draft = Draft(graph, target)
    doubtful = {place: op for place, op in enumerate(graph.operators) if not draft.maps(op)}
    if doubtful:
        run(draft, (*CLEAN_UPS, *RESTATEMENTS))
    stuck = {place for op, place in draft.places.items() if draft.status(op) == "refused" or op is doubtful.get(place)}
    return frozenset(op for place, op in doubtful.items() if place not in stuck)
