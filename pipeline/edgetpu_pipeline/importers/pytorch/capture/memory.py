"""Which step of the recording each tensor holds the result of, through views and in-place writes.

y = f(x)                          y0 = f(x)
y[:, :2].sigmoid_()      ->       y1 = cat([sigmoid(y0[:, :2]), y0[:, 2:]], 1)
return y                          return y1
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.fx import Node

from edgetpu_pipeline.importers.pytorch.capture.views import ViewLayout

# A step of the recording, or a constant.
Value: TypeAlias = Node | Tensor
Emit = Callable[..., Node]


@dataclass
class _Buffer:
    """`whole` covers the storage. `values` has what each view holds, and is empty while no input has reached it."""

    whole: Tensor
    values: dict[tuple, Value]


class Memory:
    """Goes by storage, since TorchScript makes new objects of one tensor. It keeps each, so that none is reused."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._buffers: dict[int, _Buffer] = {}

    def varies(self, tensor: Tensor) -> bool:
        buffer = self._buffers.get(storage_of(tensor))
        return bool(buffer and buffer.values)

    def read(self, tensor: Tensor) -> Value:
        if not self.varies(tensor):
            return tensor.detach().clone()  # As it is now.
        buffer = self._buffers[storage_of(tensor)]
        if _geometry_of(tensor) not in buffer.values:
            whole = buffer.values[_geometry_of(buffer.whole)]
            buffer.values[_geometry_of(tensor)] = self._emit(ViewLayout(tensor, buffer.whole).cut, whole)
        return buffer.values[_geometry_of(tensor)]

    def note_constant(self, tensor: Tensor) -> None:
        """Its shape matters if something is written into a part of it later."""
        self._buffers.setdefault(storage_of(tensor), _Buffer(tensor.detach(), {}))

    def define(self, tensor: Tensor, value: Value) -> None:
        """Of a new tensor, or a new view."""
        is_new = storage_of(tensor) not in self._buffers
        self.note_constant(tensor)
        if self.varies(tensor) or (is_new and isinstance(value, Node)):
            self._buffers[storage_of(tensor)].values.setdefault(_geometry_of(tensor), value)

    def overwrite(self, tensor: Tensor, value: Value) -> None:
        """All other views of its storage go out of date, and are cut from the whole when they are next read."""
        self.note_constant(tensor)
        buffer = self._buffers[storage_of(tensor)]
        values = {_geometry_of(tensor): value}
        if _geometry_of(buffer.whole) not in values:
            pasted = self._emit(ViewLayout(tensor, buffer.whole).paste, self.read(buffer.whole), value)
            values[_geometry_of(buffer.whole)] = pasted
        buffer.values = values


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _geometry_of(tensor: Tensor) -> tuple:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in torch.utils._pytree.tree_leaves(value) if isinstance(leaf, Tensor)]
