"""One ONNX node, with its inputs looked up and its attributes as plain values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from edgetpu_pipeline.graph import Tensor

# PyTorch's exporter lists the modules that a node lies in, outermost first, and then the node itself.
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
_QUOTED = re.compile(r"'([^']*)'")


class UnsupportedError(Exception):
    """A valid node that has no equal in TFLite. The message goes on from its name, as in "has 3 spatial axes"."""


@dataclass(frozen=True)
class Node:
    """`inputs` have ONNX's own layout. `opset` is the version of the node's domain that the model uses."""

    kind: str
    domain: str
    opset: int
    inputs: tuple[Tensor | None, ...]
    output_count: int
    attributes: Mapping[str, Any]

    @classmethod
    def of(cls, proto: onnx.NodeProto, opset: int, inputs: tuple[Tensor | None, ...]) -> "Node":
        attributes = {each.name: _plain(onnx.helper.get_attribute_value(each)) for each in proto.attribute}
        return cls(proto.op_type, domain_of(proto), opset, inputs, len(proto.output), attributes)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.inputs if tensor is not None)

    def input(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise ValueError(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def constant(self, position: int, role: str | None = None) -> np.ndarray:
        """The values of an input that has to be known before the model runs."""
        if (data := self.input(position).data) is None:
            raise UnsupportedError(f"computes its {role or f'input {position}'} while the model runs")
        return data

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def required(self, attribute: str) -> Any:
        if attribute not in self.attributes:
            raise ValueError(f"the attribute {attribute} is missing")
        return self.attributes[attribute]

    def listed(self, name: str, position: int) -> list[Any]:
        """A setting that old opsets hold in an attribute, and new ones in an input. It is empty if neither is there."""
        values = self.get(name, []) if self.optional(position) is None else self.constant(position, name)
        return np.ravel(values).tolist()

    def axis(self, default: int, rank: int | None = None) -> int:
        """The attribute `axis`, counted from the front of the first input."""
        return range(self.input(0).rank if rank is None else rank)[self.get("axis", default)]

    def but(self, **changes: Any) -> "Node":
        return replace(self, **changes)


def domain_of(proto: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def layer_of(proto: onnx.NodeProto) -> str:
    """The name by which the model's author would know a node."""
    scopes = next((_QUOTED.findall(entry.value) for entry in proto.metadata_props if entry.key == _SCOPES_KEY), [])
    module = scopes[-2] if len(scopes) > 1 else ""
    return module or proto.name or next(filter(None, proto.output), proto.op_type)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
