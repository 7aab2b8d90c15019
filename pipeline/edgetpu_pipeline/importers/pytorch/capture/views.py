"""Reads and writes a view of a tensor with plain operators."""

import numpy as np
import torch
from torch import Tensor


class ViewLayout:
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
