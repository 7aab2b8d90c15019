"""Refuses at once a model that no strategy can make full-integer, where trying them all would take minutes."""

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.kernels import is_supported
from edgetpu_pipeline.rewrites.region import is_layer
from edgetpu_pipeline.support.wording import few


def check_can_be_quantized(graph: Graph) -> None:
    layers = [op for op in graph.operators if is_layer(op, graph)]
    between = graph.downstream(layers) & graph.upstream(op.output for op in layers)
    custom = [op for op in graph.operators if op.kind == "CUSTOM" and op in between]
    if custom and all(op.output.is_float for op in layers):
        raise InputError(
            f"The model has custom operators between its layers: {few(dict.fromkeys(op.label for op in custom))}. Only "
            f"its maker's runtime has their code, and the Edge TPU runs none. The first is in {custom[0].origin}.",
            "Choose a variant of the model without them, or end this one before the first with --outputs.",
        )
    # Sampling at places that are rounded in float is what deformable attention and warping do.
    in_float = graph.downstream(op for op in between if op.kind == "FLOOR" and not is_supported(op))
    for op in graph.operators:
        if op.kind in ("GATHER", "GATHER_ND") and op in between and graph.producer(op.input(1)) in in_float:
            raise InputError(
                f"{op.kind} in {op.origin} reads at places that the model computes, as RT-DETR's deformable attention "
                "does. That has no 8-bit form, and layers follow it, so it cannot go to the tail.",
                "Choose a model without such sampling, such as a YOLO, or end this one before it with --outputs.",
            )
