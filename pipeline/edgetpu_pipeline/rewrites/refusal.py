"""Refuses at once a model that no strategy can make full-integer, where trying them all would take minutes."""

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.kernels import is_supported
from edgetpu_pipeline.rewrites.region import is_layer


def check_can_be_quantized(graph: Graph) -> None:
    """Sampling between layers, at places that are rounded in float, is what deformable attention and warping do."""
    layers = [op for op in graph.operators if is_layer(op, graph)]
    between = graph.downstream(layers) & graph.upstream(op.output for op in layers)
    in_float = graph.downstream(op for op in between if op.kind == "FLOOR" and not is_supported(op))
    for op in graph.operators:
        if op.kind in ("GATHER", "GATHER_ND") and op in between and graph.producer(op.input(1)) in in_float:
            raise InputError(
                f"{op.kind} in {op.origin} reads at places that the model computes, as RT-DETR's deformable attention "
                "does. That has no 8-bit form, and layers follow it, so it cannot go to the tail.",
                "Choose a model without such sampling, such as a YOLO, or end this one before it with --outputs.",
            )
