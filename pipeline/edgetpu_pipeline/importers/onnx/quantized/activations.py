"""What a model's quantized activations need once the whole graph is known."""

from collections import Counter

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.qparams import MAY_HIDE_A_RELU, hidden_relu, is_8_bit, retyped
from edgetpu_pipeline.importers.onnx.quantized.steps import limits_of

_MOVING = ("TRANSPOSE", "RESHAPE", "STRIDED_SLICE")


def with_grids_on_inputs(graph: Graph) -> Graph:
    """An integer input has the grid that it is dequantized with, however it is moved about until then."""
    gridded: dict[Tensor, Tensor] = {}
    for op in reversed(graph.operators):
        result = gridded.get(op.output, op.output)
        for x in op.operands if result.is_quantized else ():
            if x.dtype == result.dtype and not x.quantization:
                known = gridded.setdefault(x, x.but(quantization=result.quantization))
                if known.quantization != result.quantization:
                    raise InputError(
                        f"The integers {x.name!r} are dequantized with two different scales.",
                        "Export the model with a float input, or with one scale for it.",
                    )
    return graph.substitute(gridded)


def with_hidden_relus(graph: Graph) -> Graph:
    """onnxruntime drops a ReLU whose work the grid after it does already. Without its scales, the model needs it."""
    replacements: dict[Operator, list[Operator]] = {}
    for op in graph.operators:
        grid = op.output.quantization
        if op.kind != "QUANTIZE" or not grid or grid.per_channel or not _may_hide_a_relu(op.input(0), graph):
            continue
        low, high = ((limit - grid.zero_point) * grid.scale for limit in limits_of(op.output.dtype))
        if relu := hidden_relu(low, high):
            new = Builder(op.origin)
            clamped = new.unary(relu, op.input(0))
            replacements[op] = [*new.operators, op.with_input(0, clamped)]
    return graph.splice(replacements).with_unique_names()


def _may_hide_a_relu(x: Tensor, graph: Graph) -> bool:
    while (op := graph.producer(x)) and op.kind in _MOVING:
        x = op.input(0)
    return op is not None and op.kind in (*MAY_HIDE_A_RELU, "TRANSPOSE_CONV")


def in_one_type(graph: Graph) -> Graph:
    """In the 8-bit type that most layers need: uint8 for a zero point in their weights, int8 for many scales."""
    grids = [grid for op in graph.operators if op.kind in WEIGHTED and (grid := op.input(1).quantization)]
    needs = Counter("int8" if grid.per_channel else "uint8" if grid.zero_point else "either" for grid in grids)
    dtype = "uint8" if needs["uint8"] > needs["int8"] else "int8"
    return graph.substitute({x: retyped(x, dtype) for x in graph.tensors if is_8_bit(x)})
