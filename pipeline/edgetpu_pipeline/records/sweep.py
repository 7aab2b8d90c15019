"""What `sweep` found, as `sweep.json` stores it."""

import math
from typing import Literal

from edgetpu_pipeline.records.accuracy import Metric
from edgetpu_pipeline.records.base import Figure, Record
from edgetpu_pipeline.records.mapping import LatencyEstimate

SWEEP_FILE, SWEEP_PAGE = "sweep.json", "sweep.html"


class SweptSize(Record):
    """One size, which is also the name of its build's folder. With the outcome "error" there is no build."""

    size: str
    outcome: Literal["error", "failed", "unverified", "not_compiled", "passed"]
    message: str
    metric: Metric | None = None  # Against the labels. Agreement with the source would not compare across sizes.
    samples: int = 0
    frame: LatencyEstimate | None = None
    cached_bytes: Figure | None = None
    streamed_bytes: Figure | None = None
    measured: Figure | None = None  # The median time of inference alone.

    @property
    def pixels(self) -> int:
        return math.prod(map(int, self.size.split("x")))


class Sweep(Record):
    format_version: Literal[1] = 1
    name: str
    sizes: tuple[SweptSize, ...]  # The smallest first.
