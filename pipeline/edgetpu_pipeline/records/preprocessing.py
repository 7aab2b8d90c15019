"""How an image becomes an input."""

from typing import Literal

from edgetpu_pipeline.records.base import Record


class Preprocessing(Record):
    """An application only resizes. `mean`, `std` and `bgr` are the source's; the built model applies them."""

    height: int
    width: int
    channels: int
    resize: Literal["stretch", "crop", "letterbox"] = "stretch"
    mean: tuple[float, ...] = (0.0,)  # In the order of the source's channels.
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
