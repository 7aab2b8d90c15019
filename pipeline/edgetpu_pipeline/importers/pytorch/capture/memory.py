"""Which step of the recording each tensor holds the result of, through views and in-place writes.

y = f(x)                          y0 = f(x)
y[:, :2].sigmoid_()      ->       y1 = cat([sigmoid(y0[:, :2]), y0[:, 2:]], 1)
return y                          return y1
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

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
            buffer.values[_geometry_of(tensor)] = self._emit(_ViewLayout(tensor, buffer.whole).cut, whole)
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
            pasted = self._emit(_ViewLayout(tensor, buffer.whole).paste, self.read(buffer.whole), value)
            values[_geometry_of(buffer.whole)] = pasted
        buffer.values = values


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _geometry_of(tensor: Tensor) -> tuple:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in torch.utils._pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


class _ViewLayout:
    """Where a view lies in the whole. Nearly always that is a box, for which slices and joins serve."""

    def __init__(self, view: Tensor, whole: Tensor) -> None:
        self._view_axes, self._whole_axes = _axes_as_stored(view), _axes_as_stored(whole)
        self._view_shape = [view.shape[axis] for axis in self._view_axes]
        self._whole_shape = [whole.shape[axis] for axis in self._whole_axes]
        numbers = torch.arange(whole.numel())
        strides = [view.stride(axis) for axis in self._view_axes]
        offset = view.storage_offset() - whole.storage_offset()
        self._places = numbers.as_strided(self._view_shape, strides, offset).flatten()
        self._box = _box_of(self._places, numbers.reshape(self._whole_shape))
        # For each element of the whole, its place among the old elements followed by the new.
        self._sources = numbers.index_copy(0, self._places, torch.arange(len(self._places)) + len(numbers))

    def cut(self, whole: Tensor) -> Tensor:
        part = _permuted(whole, self._whole_axes)
        if self._box is None:
            part = part.flatten().index_select(0, self._places)
        for axis, (start, end) in enumerate(self._box or ()):
            part = part if end - start == self._whole_shape[axis] else part.narrow(axis, start, end - start)
        return _permuted(part.reshape(self._view_shape), np.argsort(self._view_axes).tolist())

    def paste(self, whole: Tensor, part: Tensor) -> Tensor:
        whole, part = _permuted(whole, self._whole_axes), _permuted(part, self._view_axes)
        if self._box is None:
            pasted = torch.cat([whole.flatten(), part.flatten()]).index_select(0, self._sources)
            pasted = pasted.reshape(self._whole_shape)
        else:
            pasted = self._joined(whole, part.reshape([end - start for start, end in self._box]), self._box)
        return _permuted(pasted, np.argsort(self._whole_axes).tolist())

    def _joined(self, whole: Tensor, part: Tensor, box: list[tuple[int, int]], axis: int = 0) -> Tensor:
        if axis == len(box):
            return part
        (start, end), size = box[axis], self._whole_shape[axis]
        if end - start == size:
            return self._joined(whole, part, box, axis + 1)
        before = [whole.narrow(axis, 0, start)] if start else []
        after = [whole.narrow(axis, end, size - end)] if end < size else []
        middle = self._joined(whole.narrow(axis, start, end - start), part, box, axis + 1)
        return torch.cat([*before, middle, *after], axis)


def _axes_as_stored(tensor: Tensor) -> list[int]:
    axes = list(range(tensor.dim()))
    strides = [tensor.stride(axis) for axis in axes if tensor.shape[axis] > 1]
    return axes if strides == sorted(strides, reverse=True) else sorted(axes, key=tensor.stride, reverse=True)


def _permuted(tensor: Tensor, axes: list[int]) -> Tensor:
    return tensor if axes == sorted(axes) else tensor.permute(axes)


def _box_of(places: Tensor, numbers: Tensor) -> list[tuple[int, int]] | None:
    """The start and end on each axis, if the places are just those of a box."""
    first, last = (np.unravel_index(int(place), numbers.shape) for place in (places[0], places[-1]))
    box = [(int(start), int(end) + 1) for start, end in zip(first, last, strict=True)]
    return box if torch.equal(numbers[tuple(slice(*ends) for ends in box)].flatten(), places) else None
