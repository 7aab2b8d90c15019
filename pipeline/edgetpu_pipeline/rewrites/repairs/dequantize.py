"""A float graph from a quantized one: the weights' real values, and none of the activations' scales.

    before:  QUANTIZE -> CONV_2D (int8) -> y (0 to 6) -> DEQUANTIZE
    after:   CONV_2D (float, RELU6) -> y

Converters drop a ReLU whose work the output's range does already, so that one comes back.
"""

import math

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS, TYPE_CHANGES
from edgetpu_pipeline.graph.qparams import MAY_HIDE_A_RELU, hidden_relu, span
from edgetpu_pipeline.rewrites.engine import Draft, run
from edgetpu_pipeline.rewrites.repairs.float_io import cast_input
from edgetpu_pipeline.rewrites.versions import set_versions


def dequantize(graph: Graph) -> Graph:
    """Inputs and outputs keep their names and order. Those that were quantized become float."""
    graph = run(Draft(graph), [cast_input]).graph
    # Some converters give shapes and indices a scale of 0.
    floats = {x: _as_float(x) for x in graph.tensors if x.quantization and any(x.quantization.scales)}
    operators = [new for op in graph.operators for new in _in_float(op, floats)]
    graph = graph.but(operators=()).substitute(floats).but(operators=tuple(operators))
    return set_versions(_without_copies(graph).pruned().with_unique_names())


def _as_float(tensor: Tensor) -> Tensor:
    if tensor.is_float:
        return tensor.but(quantization=None)
    data = None if tensor.data is None else _rounded(tensor.values)
    return tensor.but(dtype="float32", quantization=None, recorded_range=None, data=data)


def _rounded(values: np.ndarray) -> np.ndarray:
    """A scalar such as 1/80 comes back a last bit short, and an index that is computed with it one too low."""
    if values.size == 1 and math.isclose(short := float(f"{values.item():.4g}"), values.item(), rel_tol=3e-7):
        return np.full_like(values, short)
    return values


def _in_float(op: Operator, floats: dict[Tensor, Tensor]) -> list[Operator]:
    if op.kind == "CUSTOM" and op.custom_code != DETECTION_POSTPROCESS:
        return _with_conversions(op, floats)
    may_hide = op.kind in MAY_HIDE_A_RELU and op.output.is_quantized and op.activation in ("NONE", "RELU")
    if may_hide and (relu := hidden_relu(*span(op.output))):
        op = op.with_options(fused_activation_function=relu)
    if "asymmetric_quantize_inputs" in op.options:
        op = op.with_options(asymmetric_quantize_inputs=False)
    return [op.substitute(floats).but(intermediates=())]


def _with_conversions(op: Operator, floats: dict[Tensor, Tensor]) -> list[Operator]:
    """An operator that we do not know keeps the types that it was given."""
    builder = Builder(op.origin)
    for x in dict.fromkeys(op.computed_inputs):
        if x.is_quantized:
            builder.unary("QUANTIZE", floats[x], x)
    builder.operators.append(op.substitute({x: new for x, new in floats.items() if x.is_float}))
    for y in op.outputs:
        if y.is_quantized:
            builder.unary("DEQUANTIZE", y, floats[y])
    return builder.operators


def _without_copies(graph: Graph) -> Graph:
    """A conversion from float to float does nothing."""
    same: dict[Tensor, Tensor] = {}
    replacements: dict[Operator, list[Operator]] = {}
    for op in graph.operators:
        if op.kind in TYPE_CHANGES and op.input(0).dtype == op.output.dtype == "float32":
            x = same.get(op.input(0), op.input(0))
            builder = Builder(op.origin)
            if op.output not in graph.outputs:
                same[op.output] = x
            elif graph.producer(x) and x not in graph.outputs:
                same = {old: op.output if new is x else new for old, new in same.items()} | {x: op.output}
            else:
                builder.reshape(x, op.output.shape, op.output)
            replacements[op] = builder.operators
    return graph.splice(replacements).substitute(same)
