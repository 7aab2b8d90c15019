"""Names all the nodes that cannot be imported in one message, with the way around them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.interface import Part, names_read
from edgetpu_pipeline.importers.onnx.node import domain_of, layer_of

_MOST_LAYERS = 8
_MOST_OUTPUTS = 12
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "QLinearConv")


class Refusal(NamedTuple):
    """`reason` is empty if the operator is unknown altogether."""

    node: onnx.NodeProto
    reason: str


def refusal_error(refusals: Sequence[Refusal], part: Part, values: Mapping[str, Tensor]) -> InputError:
    layers = defaultdict(list)
    for node, reason in refusals:
        layers[".".join(filter(None, (domain_of(node), node.op_type))), reason].append(layer_of(node))
    lines = "".join(f"\n  {kind} (in {_some(names)}) {reason}".rstrip() for (kind, reason), names in layers.items())
    count = f"{len(refusals)} operators" if len(refusals) > 1 else "an operator"
    remedy = "Replace those layers, or choose outputs before them with --outputs."
    if ends := ends_before(refusals, part, values):
        remedy = (
            f"They are at the model's end. Leave them to your application, and build with --outputs {','.join(ends)}"
        )
    return InputError(f"The model has {count} that cannot be imported:{lines}", remedy)


def _some(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    rest = len(names) - _MOST_LAYERS
    return ", ".join(names[:_MOST_LAYERS]) + (f" and {rest} more" if rest > 0 else "")


def ends_before(refusals: Sequence[Refusal], part: Part, values: Mapping[str, Tensor]) -> list[str]:
    """The last float tensors that can be had, provided that no layer with weights comes after them."""
    lost = {name for node, _ in refusals for name in node.output}
    wanted = dict.fromkeys(part.outputs)
    for node in part.nodes:
        if lost.intersection((*names_read(node), *node.output)):
            if node.op_type in _LAYERS:
                return []
            lost.update(node.output)
            wanted |= dict.fromkeys(names_read(node))
    computed = {name: tensor for name, tensor in values.items() if not (tensor.is_constant or name in lost)}
    for node in reversed(part.nodes):  # A mask or a class is left to the application too, with what it is made of.
        if any(name in wanted and name in computed and not computed[name].is_float for name in node.output):
            wanted |= dict.fromkeys(names_read(node))
    ends = [name for name in wanted if name in computed and computed[name].is_float and name not in part.shapes]
    return ends if len(ends) <= _MOST_OUTPUTS else []
