"""How numbers, counts and names are put into words, the same in every message and on every page."""

from collections.abc import Iterable

_BYTE_UNITS = ("B", "KiB", "MiB", "GiB")
_COUNT_SUFFIXES = ("", "k", "M", "G", "T")


def number(value: float) -> str:
    """Format an integer in full, and any other number to about three digits. Only tiny ones get an exponent."""
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    if abs(value) >= 0.1:
        return f"{value:.2f}"
    return f"{value:.2g}" if value else "0"


def byte_size(count: float) -> str:
    return " ".join(_scaled(count, 1024, _BYTE_UNITS))


def _large_count(count: float) -> str:
    return " ".join(_scaled(count, 1000, _COUNT_SUFFIXES)).strip()


def amount(value: float, unit: str) -> str:
    if unit.lower() in ("b", "bytes"):
        return byte_size(value)
    if unit == "steps":  # Reports store this name for the unit.
        return f"{number(value)} LSB"
    if unit == "MACs":
        return f"{_large_count(value)} MACs"
    return f"{number(value)} {unit.removesuffix('s') if number(value) == '1' and unit != 'ms' else unit}".strip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 4) -> str:
    """Join names as "a, b and c", giving a count for those beyond `most`."""
    items = list(names)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def few(items: Iterable[object], shown: int = 3) -> str:
    """List the first few names or numbers, and count the rest."""
    names = [str(item)[:60] for item in items]
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def spaced(name: str) -> str:
    """Turn an identifier such as `cpu_operators` into words."""
    return " ".join({"cpu": "CPU", "sqnr": "SQNR"}.get(word, word) for word in name.split("_"))


def shape_text(shape: Iterable[int]) -> str:
    """Format a shape as `--input-shape` takes it, such as 1x224x224x3. An open dimension is a question mark."""
    return "x".join("?" if size < 0 else str(size) for size in shape) or "scalar"


def percentage(percent: float) -> str:
    if 0 < percent < 0.1:
        return "under 0.1%"
    return f"{percent:.0f}%" if percent == round(percent) or 10 <= percent <= 99 else f"{min(percent, 99.9):.1f}%"


def printable(text: str) -> str:
    """Replace control characters with spaces, so that text from a file cannot steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _scaled(value: float, step: int, suffixes: tuple[str, ...]) -> tuple[str, str]:
    power = 0
    while abs(value) >= step ** (power + 1) and power < len(suffixes) - 1:
        power += 1
    return number(value / step**power if power else round(value)), suffixes[power]
