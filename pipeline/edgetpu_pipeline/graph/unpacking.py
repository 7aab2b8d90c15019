"""Unpacks a .tflite's tables one by one, and stops once they hold more than the file can.

Offsets in a flatbuffer may all point at one table, so a few kilobytes can stand for billions of tensors or names.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edgetpu_pipeline.graph.schema import tflite
from edgetpu_pipeline.support import limits

_MOST_REUSE = 4  # Some writers do share equal names and shapes.
_FREE_BYTES = 1 << 20
_OFFSET_BYTES = 4


def unpack_model(content: bytes, label: str) -> Any:
    """The schema's ModelT, with the fields that the reader uses. A damaged file raises what flatbuffers raises."""
    root = tflite.Model.GetRootAs(content, 0)
    limits.SUBGRAPHS.check(_count(root, "Subgraphs", content), label)
    subgraphs = [root.Subgraphs(index) for index in range(root.SubgraphsLength())]
    limits.OPERATORS.check(sum(_count(subgraph, "Operators", content) for subgraph in subgraphs), label)
    limits.TENSORS.check(sum(_count(subgraph, "Tensors", content) for subgraph in subgraphs), label)
    budget = UnpackingBudget(content)
    model = tflite.ModelT()
    model.description = root.Description()
    model.operatorCodes = budget.tables(root, "OperatorCodes")
    model.buffers = budget.tables(root, "Buffers")
    model.externalBuffers = budget.tables(root, "ExternalBuffers")
    model.metadata = budget.tables(root, "Metadata")
    model.subgraphs = [_subgraph(subgraph, budget) for subgraph in subgraphs]
    model.signatureDefs = [_signature(signature, budget) for signature in budget.each(root, "SignatureDefs")]
    # These are named by position, and copied by the reader.
    budget.spend(sum(buffer.size for buffer in model.buffers if buffer.offset > 1))
    budget.spend(sum(_size(model.buffers[entry.buffer]) + model.buffers[entry.buffer].size for entry in model.metadata))
    budget.spend(sum(op.largeCustomOptionsSize for subgraph in model.subgraphs for op in subgraph.operators))
    return model


class UnpackingBudget:
    """How many more bytes may come out of a flatbuffer."""

    def __init__(self, content: bytes) -> None:
        self._left = _MOST_REUSE * len(content) + _FREE_BYTES

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise ValueError("the file names the same bytes over and over")

    def each(self, owner: Any, field: str) -> Iterator[Any]:
        count = getattr(owner, f"{field}Length")()
        self.spend(count * _OFFSET_BYTES)
        return map(getattr(owner, field), range(count))

    def tables(self, owner: Any, field: str) -> list[Any]:
        unpacked = (getattr(tflite, f"{type(raw).__name__}T").InitFromObj(raw) for raw in self.each(owner, field))
        return [self.paid(table) for table in unpacked]

    def paid(self, value: Any) -> Any:
        self.spend(_size(value))
        return value


def _count(owner: Any, field: str, content: bytes) -> int:
    count = getattr(owner, f"{field}Length")()
    if count * _OFFSET_BYTES > len(content):
        raise ValueError("a list is longer than the file")
    return count


def _subgraph(raw: Any, budget: UnpackingBudget) -> Any:
    subgraph = tflite.SubGraphT()
    subgraph.name = budget.paid(raw.Name())
    subgraph.inputs = list(budget.each(raw, "Inputs"))
    subgraph.outputs = list(budget.each(raw, "Outputs"))
    subgraph.tensors = budget.tables(raw, "Tensors")
    subgraph.operators = budget.tables(raw, "Operators")
    return subgraph


def _signature(raw: Any, budget: UnpackingBudget) -> Any:
    inputs, outputs = budget.tables(raw, "Inputs"), budget.tables(raw, "Outputs")
    return tflite.SignatureDefT(inputs, outputs, budget.paid(raw.SignatureKey()), raw.SubgraphIndex())


def _size(value: Any) -> int:
    """The fewest bytes that an unpacked value takes in a file."""
    if value is None or isinstance(value, int | float):
        return 0
    if isinstance(value, bytes | np.ndarray):
        return len(value) if isinstance(value, bytes) else value.nbytes
    return _OFFSET_BYTES + sum(map(_size, value if isinstance(value, list) else vars(value).values()))
