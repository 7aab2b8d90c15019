"""What each input of a model is: an image with its preprocessing, or plain values."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from edgetpu_pipeline.data.presets import stated_keys
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.preprocessing import Preprocessing

_IMAGE_CHANNELS = (1, 3)
_MIN_IMAGE_SIDE = 2


@dataclass(frozen=True, eq=False)
class Normalization:
    """The arithmetic from RGB pixels to a source's values: `(pixels - mean) * gain`, where the gain is 1 / std.

    With `reverses`, the channels are first turned to BGR. `mean` and `gain` have a value for each resulting channel.
    """

    mean: np.ndarray
    gain: np.ndarray
    reverses: bool = False

    @classmethod
    def of(cls, image: Preprocessing) -> Self:
        mean, std = (np.broadcast_to(values, image.channels) for values in (image.mean, image.std))
        return cls(mean, 1 / std, image.bgr and image.channels > 1)

    @property
    def std(self) -> np.ndarray:
        return 1 / self.gain

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Divides in float32, as training code does, so that the values match to the last bit."""
        values = self.reordered(pixels).astype(np.float32)
        values -= self.mean.astype(np.float32)
        values /= self.std.astype(np.float32)
        return values

    def invert(self, values: np.ndarray) -> np.ndarray:
        """The RGB pixels that give these values, not rounded."""
        return self.reordered(values * self.std + self.mean)

    def at(self, level: float) -> np.ndarray:
        """Each channel's value for a grey pixel of this level."""
        return (level - self.mean) * self.gain

    def reordered(self, values: np.ndarray) -> np.ndarray:
        """Turns the last axis from RGB to the source's order of channels, or back."""
        return values[..., ::-1] if self.reverses else values

    def plus(self, shift: np.ndarray) -> Self:
        return replace(self, mean=self.mean - shift / self.gain)

    def times(self, factor: np.ndarray | float) -> Self:
        return replace(self, gain=self.gain * factor)

    def flipped(self) -> Self:
        """This normalization, followed by a reversal of the channels."""
        return type(self)(self.mean[::-1], self.gain[::-1], not self.reverses and len(self.mean) > 1)


@dataclass(frozen=True)
class InputSpec:
    """One input. `shape` is the built model's: NHWC for an image, unless the source has fewer axes, as in (1, 28, 28).

    `declared` says that the user stated the normalization. Where they did not and the source is quantized, `image`
    has the mean and std under which the source's bytes are the pixels.
    """

    name: str
    shape: tuple[int, ...]
    image: Preprocessing | None = None
    channels_first: bool = False
    declared: bool = False
    dtype: str = "float32"  # Of the real values: another type only where the source takes plain integers.
    sample_rate: int | None = None  # Of a waveform, like `amplitude`, where the user stated it.
    amplitude: float | None = None

    @property
    def source_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in (0, 3, 1, 2)) if self.channels_first else self.shape

    def normalized(self, array: np.ndarray) -> np.ndarray:
        """A sample's array as the values that the source sees, but still NHWC."""
        return np.asarray(Normalization.of(self.image).apply(array) if self.image else array, self.dtype)

    def to_source(self, array: np.ndarray) -> np.ndarray:
        values = self.normalized(array)
        return np.ascontiguousarray(values.transpose(0, 3, 1, 2)) if self.channels_first else values


def plain_name(name: str) -> str:
    """Return a tensor's name without what converters add: `serving_default_Left:0` is `left`."""
    return re.sub(r"^serving_default_|:0$", "", name).casefold()


def describe_inputs(recipe: Recipe, graph: Graph, pictures: Mapping[int, bool] | None = None) -> tuple[InputSpec, ...]:
    """`pictures` says, by an input's position, whether its samples are pictures. Where it is silent, shapes decide."""
    shared, own_keys = stated_keys(recipe.preprocess), _own_keys(recipe, graph)
    shaped = [_geometry(tensor, shared | own) is not None for tensor, own in zip(graph.inputs, own_keys, strict=True)]
    plainly_images = [fits and tensor.rank == 4 for fits, tensor in zip(shaped, graph.inputs, strict=True)]
    specs = []
    for position, (tensor, own) in enumerate(zip(graph.inputs, own_keys, strict=True)):
        keys = shared | own
        # The shared keys are for the images. They make one of an input with fewer axes only if there is no other.
        stated = bool(own or (shared and (plainly_images[position] or not any(plainly_images))))
        is_image = stated or (pictures or {}).get(position, plainly_images[position])
        if shaped[position] and is_image and keys.get("arrays") != "values":
            specs.append(_image_input(graph, tensor, keys))
        else:
            sound: dict[str, Any] = {key: keys.get(key) for key in ("sample_rate", "amplitude")}
            specs.append(InputSpec(graph.public_name(tensor), tensor.shape, dtype=_real_type(tensor), **sound))
    return tuple(specs)


def keys_by_input(recipe: Recipe, graph: Graph) -> list[dict[str, Any]]:
    """Return all that the recipe says of each input."""
    return [stated_keys(recipe.preprocess) | own for own in _own_keys(recipe, graph)]


def quantized_input(graph: Graph, tensor: Tensor) -> Tensor | None:
    """Return the 8-bit tensor that an input is, or that it is quantized to at once."""
    if tensor.is_float and (reader := graph.sole_consumer(tensor)) and reader.kind == "QUANTIZE":
        tensor = reader.output
    is_bytes = tensor.is_quantized and tensor.dtype in ("uint8", "int8")
    return tensor if is_bytes and tensor.quantization and tensor.quantization.scales[0] > 0 else None


def _own_keys(recipe: Recipe, graph: Graph) -> list[dict[str, Any]]:
    names = [graph.public_name(tensor) for tensor in graph.inputs]
    sections = {plain_name(name): section for name, section in recipe.preprocess.inputs.items()}
    if unknown := sorted(sections.keys() - set(map(plain_name, names))):
        raise InputError(
            f"[preprocess.inputs.{unknown[0]}] names no input of the model.", f"Its inputs are: {', '.join(names)}."
        )
    return [stated_keys(sections[name]) if name in sections else {} for name in map(plain_name, names)]


def _real_type(tensor: Tensor) -> str:
    return "float32" if tensor.is_float or tensor.is_quantized else tensor.dtype


def _geometry(tensor: Tensor, keys: Mapping[str, Any]) -> tuple[int, int, int, bool] | None:
    """Return the height, width and channels of the image that an input could hold, and whether channels come first."""
    layout, size = keys.get("layout"), keys.get("size")
    if _real_type(tensor) not in ("float32", "uint8"):
        return None
    match tensor.shape:
        case (_, height, width, channels) if channels in _IMAGE_CHANNELS and layout != "nchw":
            found = (height, width, channels, False)
        case (_, channels, height, width) if channels in _IMAGE_CHANNELS and layout != "nhwc":
            found = (height, width, channels, True)
        case (1, height, width):
            found = (height, width, 1, False)
        case (height, width, channels) if channels in _IMAGE_CHANNELS:
            found = (height, width, channels, False)
        case (1, length) if size and length == size[0] * size[-1]:
            found = (size[0], size[-1], 1, False)
        case _:
            return None
    return found if min(found[:2]) >= _MIN_IMAGE_SIDE else None


def _image_input(graph: Graph, tensor: Tensor, keys: Mapping[str, Any]) -> InputSpec:
    name, geometry = graph.public_name(tensor), _geometry(tensor, keys)
    assert geometry is not None
    height, width, channels, channels_first = geometry
    _check_keys(name, keys, height, width, channels)
    declared = "mean" in keys or "std" in keys
    settings = {key: value for key, value in keys.items() if key in Preprocessing.model_fields}
    if "crop_share" in keys:
        settings.setdefault("resize", "crop")
    if not declared and (quantized := quantized_input(graph, tensor)):
        settings |= _bytes_as_pixels(quantized)
    image = Preprocessing(height=height, width=width, channels=channels, **settings)
    shape = (tensor.shape[0], height, width, channels) if channels_first else tensor.shape
    return InputSpec(name, shape, image, channels_first, declared, _real_type(tensor))


def _bytes_as_pixels(quantized: Tensor) -> dict[str, tuple[float]]:
    assert quantized.quantization is not None
    std = 1 / quantized.quantization.scale
    tidy = round(std, 2)  # A float32 scale of 1/255 comes back as 254.99998.
    return {
        "mean": (float(quantized.quantization.zero_point - np.iinfo(quantized.dtype).min),),
        "std": (tidy if math.isclose(std, tidy, rel_tol=1e-6) else std,),
    }


def _check_keys(name: str, keys: Mapping[str, Any], height: int, width: int, channels: int) -> None:
    for key in ("mean", "std"):
        if (count := len(keys.get(key, (0,)))) not in (1, channels):
            raise InputError(
                f"`{key}` has {count} values, but the input {name} is {'grey' if channels == 1 else 'in colour'}.",
                "Give one value, or one for each channel. Decimals take a point: 127.5",
            )
    if keys.get("bgr") and channels == 1:
        raise InputError(f"`bgr` is set, but the input {name} is grey.", "Leave it out.")
    if (size := keys.get("size")) and (size[0], size[-1]) != (height, width):
        raise InputError(
            f"`size` is {size[0]}x{size[-1]}, but the input {name} is {height} high and {width} wide.",
            "Leave it out, or give the model that size with --input-shape.",
        )
