"""Samples as the arrays that each kind of model takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, overload

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.graph import Tensor

Feed = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Feeds(Sequence[Feed]):
    """The real values that the source sees: with images NHWC, or in the source's own layout."""

    samples: Sequence[Sample]
    inputs: Sequence[InputSpec]
    layout: Literal["nhwc", "source"] = "nhwc"

    def __len__(self) -> int:
        return len(self.samples)

    @overload
    def __getitem__(self, index: int) -> Feed: ...
    @overload
    def __getitem__(self, index: slice) -> "Feeds": ...
    def __getitem__(self, index: int | slice) -> "Feed | Feeds":
        if isinstance(index, slice):
            return replace(self, samples=self.samples[index])
        return self._feed(self.samples[index])

    def __iter__(self) -> Iterator[Feed]:
        return map(self._feed, self.samples)

    def _feed(self, sample: Sample) -> Feed:
        convert = InputSpec.to_source if self.layout == "source" else InputSpec.normalized
        return tuple(convert(spec, array) for spec, array in zip(self.inputs, sample.arrays, strict=True))


def built_feed(sample: Sample, inputs: Sequence[InputSpec], tensors: Sequence[Tensor]) -> Feed:
    """What a finished model takes: an image's raw pixels, and other values by the tensor's scale and zero point."""
    return tuple(
        _pixel_bytes(array, tensor) if spec.image else tensor.stored(array)
        for array, spec, tensor in zip(sample.arrays, inputs, tensors, strict=True)
    )


def source_feed(sample: Sample, inputs: Sequence[InputSpec], tensors: Sequence[Tensor]) -> Feed:
    """What a model takes that expects normalized values, be it float or quantized, in either layout."""
    return tuple(
        tensor.stored(spec.to_source(array) if tensor.shape == spec.source_shape else spec.normalized(array))
        for array, spec, tensor in zip(sample.arrays, inputs, tensors, strict=True)
    )


def _pixel_bytes(pixels: np.ndarray, tensor: Tensor) -> np.ndarray:
    shifted = (pixels ^ 0x80).view(np.int8) if tensor.dtype == "int8" else pixels.astype(tensor.dtype, copy=False)
    return shifted.reshape(tensor.shape)
