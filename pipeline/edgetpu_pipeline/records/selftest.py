"""What `selftest` found. The file holds no name, address or path, so that it can be attached to a bug report."""

from typing import Literal

from pydantic import Field

from edgetpu_pipeline.records.base import Record
from edgetpu_pipeline.records.mapping import Correction, HostName


class ProbeResult(Record):
    """One form at one size. The fields from `computed` on are from the Edge TPU, and None if it did not run there."""

    form: str = Field(pattern=r"^u?int8 \w+( [\w ,-]+)?$")
    elements: int
    predicted: Literal["maps", "refused", "unknown"]
    compiled: Literal["maps", "refused", "failed"]
    reason: str = ""  # The compiler's status, or the kind of its failure.
    computed: Literal["right", "wrong", "crashed"] | None = None
    difference_lsb: float | None = None
    milliseconds: float | None = None

    @property
    def is_miscomputed(self) -> bool:
        return self.computed in ("wrong", "crashed")

    @property
    def is_newly_refused(self) -> bool:
        return self.compiled != "maps" and self.predicted != "refused"

    @property
    def disagrees(self) -> bool:
        return self.predicted != "unknown" and (self.predicted == "maps") != (self.compiled == "maps")


class Timing(Record):
    """Milliseconds for one inference of a timing model: on the Edge TPU, and as predicted before and after the fit."""

    model: str
    measured: float
    predicted: float
    corrected: float


class Selftest(Record):
    format_version: Literal[1] = 1
    created: str  # The date alone.
    versions: dict[str, str]
    host: HostName | None = None  # How the Coral was attached.
    correction: Correction | None = None
    timings: tuple[Timing, ...] = ()
    probes: tuple[ProbeResult, ...]

    @property
    def found_faults(self) -> bool:
        return any(each.is_miscomputed or each.is_newly_refused for each in self.probes)

    @property
    def passed(self) -> bool:
        """Nothing was miscomputed, and nothing that was predicted to map was refused."""
        return not any(each.is_miscomputed or (each.disagrees and each.is_newly_refused) for each in self.probes)
