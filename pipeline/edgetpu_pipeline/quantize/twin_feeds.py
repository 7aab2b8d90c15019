"""Samples as the float graph takes them once its normalization is folded in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.parallel import Arrays
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.graph import Tensor


def twin_feed(sample: Sample, inputs: Sequence[InputSpec], tensors: Sequence[Tensor]) -> Arrays:
    return tuple(
        _real_pixels(array, tensor) if spec.image else np.asarray(array, tensor.dtype).reshape(tensor.shape)
        for array, spec, tensor in zip(sample.arrays, inputs, tensors, strict=True)
    )


def _real_pixels(pixels: np.ndarray, tensor: Tensor) -> np.ndarray:
    assert tensor.quantization
    values = np.subtract(pixels, tensor.quantization.zero_point + 128, dtype=np.float32)
    values *= np.float32(tensor.quantization.scale)
    return values.reshape(tensor.shape)


@dataclass(frozen=True)
class TwinFeeds(Sequence[Arrays]):
    """Lazy: a sample is read each time that it is asked for."""

    samples: Sequence[Sample]
    inputs: Sequence[InputSpec]
    tensors: Sequence[Tensor]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Any) -> Any:
        return twin_feed(self.samples[index], self.inputs, self.tensors)
