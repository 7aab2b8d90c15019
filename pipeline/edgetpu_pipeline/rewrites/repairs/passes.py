"""The repairs, in order."""

from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.rewrites.engine import Draft, Feeds, Rewritten, run
from edgetpu_pipeline.rewrites.repairs.bias import int32_bias
from edgetpu_pipeline.rewrites.repairs.dead_layers import dead_activation, dead_sum
from edgetpu_pipeline.rewrites.repairs.disagreeing_scales import disagreeing_inputs, disagreeing_output
from edgetpu_pipeline.rewrites.repairs.float_io import cast_input, float_detour, float_input, float_output
from edgetpu_pipeline.rewrites.repairs.float_islands import float_island
from edgetpu_pipeline.rewrites.repairs.per_channel_dense import per_channel_dense

TO_RUN = (int32_bias, dead_activation, dead_sum, disagreeing_inputs, disagreeing_output)
CONVERSIONS = (cast_input, float_input, float_output, float_detour)
# First what keeps a model from running at all, since an approximate repair is measured by running it.
REPAIRS = (*TO_RUN, per_channel_dense, *CONVERSIONS, float_island)


def repair(graph: Graph, feeds: Feeds = ()) -> Rewritten:
    """Mend a quantized graph. One that needs nothing comes back as it is. `feeds` only serve to measure."""
    return run(Draft(graph, feeds=feeds), REPAIRS)
