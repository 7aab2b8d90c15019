"""The geometry of charts. Everything is in percent of the plot, so a chart fits any width."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Series = Sequence[float | None]  # Evenly spaced, from left to right. None leaves a gap.


@dataclass(frozen=True)
class Axis:
    """Runs from one round value to another."""

    low: float
    high: float
    step: float

    @classmethod
    def covering(cls, values: Iterable[float | None], least_span: float = 1e-6) -> "Axis":
        """`least_span` keeps a change too small to matter from filling the plot."""
        known = [value for value in values if value is not None] or [0.0]
        margin = max(least_span - (max(known) - min(known)), 0) / 2
        low, high = min(known) - margin, max(known) + margin
        if low < 0 <= min(known):
            low, high = 0, high - low
        rough = (high - low) / 5 or abs(high) or 1
        decade = 10 ** math.floor(math.log10(rough))
        step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= rough)
        first = math.floor(low / step)
        return cls(first * step, max(math.ceil(high / step), first + 1) * step, step)

    @property
    def ticks(self) -> list[float]:
        return [self.low + index * self.step for index in range(round((self.high - self.low) / self.step) + 1)]

    def percent(self, value: float) -> float:
        """Return how far along the axis a value lies. Values beyond an end stay at that end."""
        return round(min(max(100 * (value - self.low) / (self.high - self.low), 0), 100), 2)

    def line(self, series: Series) -> str:
        """Return an SVG path through the values."""
        points = list(self._points(series))
        starts = (index == 0 or series[index - 1] is None for index, _ in points)
        return "".join(f"{'M' if new else 'L'}{point}" for new, (_, point) in zip(starts, points, strict=True))

    def dots(self, series: Series) -> str:
        """Return an SVG path of empty strokes, which round caps turn into dots."""
        return "".join(f"M{point}h0" for _, point in self._points(series))

    def _points(self, series: Series) -> Iterator[tuple[int, str]]:
        for index, value in enumerate(series):
            if value is not None:
                yield index, f"{100 * (index + 0.5) / len(series):.2f} {100 - self.percent(value):.2f}"
