"""Which constants keep the grids that they were stored on."""

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import WEIGHTED


def with_usable_grids(graph: Graph) -> Graph:
    """Only a layer can have many scales, one for each channel of its result, and only its bias can be int32."""
    return graph.but(operators=tuple(map(_with_usable_grids, graph.operators)))


def with_plain_constants(graph: Graph) -> Graph:
    """Each constant of a float operator is float, and has no grid."""
    return graph.substitute({x: _plain(x) for x in graph.tensors if _is_for_floats(x)})


def _with_usable_grids(op: Operator) -> Operator:
    unusable = (x for x in op.operands if _is_for_floats(x) and x is not op.bias and not _has_usable_grid(x, op))
    return op.substitute({x: _plain(x) for x in unusable})


def _has_usable_grid(constant: Tensor, op: Operator) -> bool:
    grid = constant.quantization
    assert grid
    if op.kind in WEIGHTED and constant is op.input(1) and grid.per_channel:
        return grid.axis == (3 if op.kind == "DEPTHWISE_CONV_2D" else 0)
    return constant.is_float and not grid.per_channel


def _is_for_floats(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.quantization is not None and tensor.dtype in ("float32", "int32")


def _plain(constant: Tensor) -> Tensor:
    return Tensor.constant(constant.name, constant.values)
