"""Settles how many bits the pixels of deep images use. Cameras store 10, 12 or 14 in files of 16 or 32."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.parts import ImageFile, open_image
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.runtime.resize import deep_values, stored_bits

_MAY_BE_DEEP = (".tif", ".tiff", ".png", ".pgm")
_HIGH_BYTE_OF_12_BITS = 15
_USUAL_DEPTHS = (8, 10, 12, 14, 16, 24, 31, 32)  # A signed 32-bit file has 31.


def settle_bit_depth(
    inputs: Sequence[InputSpec], entries: Sequence[Entry]
) -> tuple[tuple[InputSpec, ...], list[Notice]]:
    """Decide from all of an input's images together, so that a dark one stays dark."""
    settled, notices = list(inputs), []
    for position, spec in enumerate(inputs):
        parts = (entry.parts[position] for entry in entries)
        files = [part.path for part in parts if isinstance(part, ImageFile) and _may_be_deep(part.path)]
        _check_colour_images(files)
        if not spec.image or not (deep := [found for file in files if (found := _brightest(file))]):
            continue
        brightest, file, _ = max(deep)
        needed = next(bits for bits in _USUAL_DEPTHS if brightest < 2**bits)
        if stated := spec.image.bit_depth:
            if brightest >= 2**stated:
                cause = f"`bit_depth` is {stated}, but {file} has the value {brightest}."
                raise InputError(cause, f"Pass --bit-depth {needed}.")
        elif needed < (stored := max(bits for _, _, bits in deep)):
            settled[position] = replace(spec, image=spec.image.model_copy(update={"bit_depth": needed}))
            message = (
                f"Images such as {file.name} have {stored} bits, but no value above {brightest}. "
                f"They are read as {needed}-bit, with {2**needed - 1} as white."
            )
            remedy = f"Confirm that with --bit-depth {needed}, or give the depth that training used."
            notices.append(Notice(code="bit_depth_assumed", message=message, remedy=remedy))
    return tuple(settled), notices


def _may_be_deep(file: Path) -> bool:
    return file.suffix.lower() in _MAY_BE_DEEP


def _check_colour_images(files: Sequence[Path]) -> None:
    """Pillow keeps only the high byte of 16-bit colour, which leaves next to nothing of 12 bits."""
    dark = None
    for file in files:
        with suppress(InputError), open_image(file) as image:
            if image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in getattr(image, "tile", ())):
                if np.asarray(image)[..., :3].max() > _HIGH_BYTE_OF_12_BITS:
                    return
                dark = file
    if dark:
        raise InputError(
            f"Images such as {dark} are 16-bit colour, but use 12 bits or fewer, so they would be read as black.",
            "Save them with 8 bits, scaled as in training.",
        )


def _brightest(file: Path) -> tuple[int, Path, int] | None:
    """Return a deep image's highest value, its file, and the bits that its header states."""
    with suppress(InputError), open_image(file) as image:  # The audit names a damaged file.
        if image.mode.startswith("I"):
            return int(np.max(deep_values(image))), file, stored_bits(image)
    return None
