"""Shapes, sizes and counts as messages show them."""

from edgetpu_pipeline.graph import Tensor


def shape_of(tensor: Tensor) -> str:
    return "x".join(map(str, tensor.shape)) or "a scalar"


def in_bytes(size: float) -> str:
    """In the compiler's own units."""
    if size < 1024:
        return f"{size:.0f} B"
    return f"{size / 1024:.1f} KiB" if size < 1024**2 else f"{size / 1024**2:.2f} MiB"


def percentage(percent: float) -> str:
    if 0 < percent < 0.1:
        return "under 0.1%"
    return f"{percent:.0f}%" if percent == round(percent) or 10 <= percent <= 99 else f"{min(percent, 99.9):.1f}%"


def printable(text: str) -> str:
    """Names and lines from a file, without anything that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
