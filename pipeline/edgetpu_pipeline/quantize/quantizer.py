"""Our own quantizer: a float graph and samples in, an int8 graph that takes pixels out."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.quantize.calibration import calibrate
from edgetpu_pipeline.quantize.grids import assign_grids
from edgetpu_pipeline.quantize.holdout import split_holdout
from edgetpu_pipeline.quantize.kernels import UnsupportedOperatorError, check_supported
from edgetpu_pipeline.quantize.layers import layers_of
from edgetpu_pipeline.quantize.lowering import lower
from edgetpu_pipeline.quantize.normalization import fold_normalization
from edgetpu_pipeline.quantize.twin_feeds import TwinFeeds, twin_feed
from edgetpu_pipeline.quantize.weights import nearest_weights
from edgetpu_pipeline.quantize.workers import Arrays
from edgetpu_pipeline.recipe.model import Effort
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.quantization import MethodChoice

__all__ = ["Quantized", "UnsupportedOperatorError", "quantize_graph"]


@dataclass(frozen=True)
class Quantized:
    """`twin` is the float graph that `graph` approximates: their activations match by name, channel for channel."""

    graph: Graph
    twin: Graph
    inputs: tuple[InputSpec, ...]
    choices: tuple[MethodChoice, ...] = ()
    notices: tuple[Notice, ...] = ()

    def twin_feed(self, sample: Sample) -> Arrays:
        return twin_feed(sample, self.inputs, self.twin.inputs)


def quantize_graph(
    body: Graph, tail: Graph | None, inputs: Sequence[InputSpec], samples: Samples, effort: Effort = "default"
) -> Quantized:
    """`tail` is the float graph that reads the outputs of `body`, if there is one. It is only looked at."""
    twin = fold_normalization(body.pruned(), inputs).with_unique_names()
    check_supported(twin)
    calibration, _ = split_holdout(samples)
    observed = calibrate(twin, TwinFeeds(calibration, inputs, twin.inputs))
    grids = assign_grids(twin, {tensor: seen.range for tensor, seen in observed.items()})
    weights = {layer.op: nearest_weights(layer, grids) for layer in layers_of(twin)}
    return Quantized(lower(twin, grids, weights).with_unique_names(), twin, tuple(inputs))
