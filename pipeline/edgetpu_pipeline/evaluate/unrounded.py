"""What a quantized source would compute if it did not round its activations."""

from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize


def rounds_activations(graph: Graph) -> bool:
    """Whether it computes in integers, or fakes that in float."""
    activations = (tensor for op in graph.operators if op.computed_inputs for tensor in op.outputs)
    return any(tensor.is_quantized for tensor in activations)


def without_rounding(source: Source) -> Graph | None:
    """None for a source that does not round."""
    return dequantize(source.graph) if rounds_activations(source.reference) else None
