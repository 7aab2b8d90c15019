"""The images that a channels-first model takes, and the feature maps that it gives, become NHWC.

    input 1x3x224x224 -> f -> output 1x21x56x56   becomes   input 1x224x224x3 -> f -> output 1x56x56x21

Each function here adds a transpose, which then cancels one of the model's own.
"""

from collections.abc import Sequence

from edgetpu_pipeline.graph import Builder, Graph, Tensor
from edgetpu_pipeline.rewrites.axes import TO_NCHW, TO_NHWC, order_of, permute


def with_nhwc_inputs(graph: Graph, positions: Sequence[int]) -> Graph:
    for position in positions:
        image = graph.inputs[position]
        new, inner = Builder(image.name), image.but(name=f"{image.name}/nchw")
        outer = image.but(shape=permute(image.shape, TO_NHWC))
        new.transpose(outer, TO_NCHW, inner)
        graph = graph.substitute({image: inner})
        graph = graph.but(inputs=_with(graph.inputs, position, outer), operators=(*new.operators, *graph.operators))
    return graph


def nchw_outputs(graph: Graph) -> tuple[int, ...]:
    """The outputs that are transposed from NHWC as the model's last step."""
    return tuple(at for at, tensor in enumerate(graph.outputs) if order_of(graph.producer(tensor)) == TO_NCHW)


def with_nhwc_outputs(graph: Graph, positions: Sequence[int]) -> Graph:
    for position in positions:
        output = graph.outputs[position]
        new, inner = Builder(output.name), output.but(name=f"{output.name}/nchw")
        outer = new.transpose(inner, TO_NHWC, output.but(shape=permute(output.shape, TO_NHWC)))
        graph = graph.substitute({output: inner})
        graph = graph.but(outputs=_with(graph.outputs, position, outer), operators=(*graph.operators, *new.operators))
    return graph


def _with(tensors: tuple[Tensor, ...], position: int, tensor: Tensor) -> tuple[Tensor, ...]:
    return (*tensors[:position], tensor, *tensors[position + 1 :])
