"""Turns samples into feeds: the arrays that a model takes in one call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, overload

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.runtime.tensors import pixel_bytes

Feed = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class ModelInputs:
    """What one model takes. `specs` describe a sample's arrays, and `tensors` give each input's type and layout.

    A source takes normalized values. A model that `takes_pixels` has its normalization inside, and takes an image's
    raw bytes. With `dequantized`, a feed holds the real values that the tensors' integers stand for.
    """

    specs: Sequence[InputSpec]
    tensors: Sequence[Tensor]
    takes_pixels: bool = False
    dequantized: bool = False

    @classmethod
    def unquantized(cls, specs: Sequence[InputSpec], *, source_layout: bool = False) -> Self:
        """Normalized values that no qparams have rounded. Images are NHWC, unless `source_layout` is set."""
        specs = specs if source_layout else [replace(spec, channels_first=False) for spec in specs]
        return cls(specs, [Tensor(spec.name, spec.source_shape, spec.dtype) for spec in specs])

    @classmethod
    def float_reference(cls, specs: Sequence[InputSpec], tensors: Sequence[Tensor]) -> Self:
        """For the float reference of a model that takes pixels. `tensors` are the inputs of either of the two."""
        pairs = zip(specs, tensors, strict=True)
        stored = [x.but(dtype="int8") if spec.image and x.is_float and x.quantization else x for spec, x in pairs]
        return cls(specs, stored, takes_pixels=True, dequantized=True)


def feed(sample: Sample, model: ModelInputs) -> Feed:
    arrays = []
    for array, spec, tensor in zip(sample.arrays, model.specs, model.tensors, strict=True):
        if spec.image and model.takes_pixels:
            stored = pixel_bytes(array, tensor.dtype, tensor.shape)
        else:
            is_source_layout = tensor.shape == spec.source_shape
            stored = tensor.stored(spec.to_source(array) if is_source_layout else spec.normalized(array))
        arrays.append(tensor.real(stored) if model.dequantized else stored)
    return tuple(arrays)


@dataclass(frozen=True, eq=False)
class Feeds(Sequence[Feed]):
    """A lazy sequence: a sample is read and converted each time that its feed is asked for."""

    samples: Sequence[Sample]
    model: ModelInputs

    def __len__(self) -> int:
        return len(self.samples)

    @overload
    def __getitem__(self, index: int) -> Feed: ...
    @overload
    def __getitem__(self, index: slice) -> "Feeds": ...
    def __getitem__(self, index: int | slice) -> "Feed | Feeds":
        if isinstance(index, slice):
            return replace(self, samples=self.samples[index])
        return feed(self.samples[index], self.model)

    def __iter__(self) -> Iterator[Feed]:
        return (feed(sample, self.model) for sample in self.samples)
