"""How an image becomes an input."""

from typing import Literal

from pydantic import Field

from edgetpu_pipeline.records.base import Record

Resize = Literal["stretch", "crop", "letterbox"]
Interpolation = Literal["bilinear", "bicubic", "nearest", "area", "lanczos"]


class Preprocessing(Record):
    """An application only resizes. `mean`, `std` and `bgr` are the source's; the built model applies them."""

    height: int
    width: int
    channels: int
    resize: Resize = "stretch"
    interpolation: Interpolation = "bilinear"
    crop_share: float = 1.0  # How much of the largest centred window a crop keeps, along each side.
    pad_value: int = 114  # The grey of a letterbox's bars.
    mean: tuple[float, ...] = (0.0,)  # In the order of the source's channels.
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    # The bits that a 16-bit or 32-bit image uses, where those are fewer than its header states.
    bit_depth: int | None = Field(default=None, exclude_if=lambda bits: bits is None)
