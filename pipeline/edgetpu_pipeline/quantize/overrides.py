"""Fixes the ranges that a recipe states. They are then kept like those that were learned in training."""

from collections.abc import Mapping

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Quantization, Tensor
from edgetpu_pipeline.graph.kernels import activations, kernel_of, real_outputs
from edgetpu_pipeline.graph.layer_names import operators_named
from edgetpu_pipeline.quantize.observers import Range
from edgetpu_pipeline.support.wording import few

_SETTING = "`quantize.ranges`"


def with_stated_ranges(body: Graph, ranges: Mapping[str, Range]) -> Graph:
    """Each key names a tensor, or a layer with one result."""
    stated = {_tensor_named(body, name): Quantization.covering(*limits) for name, limits in ranges.items()}
    return body.substitute({tensor: tensor.but(quantization=qparams) for tensor, qparams in stated.items()})


def _tensor_named(body: Graph, name: str) -> Tensor:
    found = [tensor for tensor in activations(body) if tensor.name == name]
    if not found:
        layer = operators_named(body, name, _SETTING, "the part that is quantized")
        results = (tensor for op in layer for tensor in real_outputs(op))
        found = [y for y in results if y in body.outputs or not set(layer).issuperset(body.consumers(y))]
    if len(found) != 1:
        raise InputError(
            f"{_SETTING} names {name!r}, which has {len(found)} results with a range.",
            f"Name one tensor{f', such as {few(tensor.name for tensor in found)}' if found else ''}.",
        )
    op = body.producer(found[0])
    if kernel_of(op).output_qparams if op else found[0].quantization:
        dictated_by = f"the int8 kernel of {op.kind}" if op else "the input's pixels"
        raise InputError(f"{_SETTING} names {name!r}, whose range is fixed by {dictated_by}.", "Name another tensor.")
    return found[0]
