"""What was measured on a device."""

from edgetpu_pipeline.records.accuracy import Accuracy
from edgetpu_pipeline.records.base import Figure, Gate, Notice, Provenance, Record


class Latency(Record):
    runs: int
    first: Figure
    p50: Figure
    p90: Figure
    p99: Figure


class DeviceRun(Record):
    provenance: Provenance
    device: str  # Figures are comparable only where this is equal.
    latency: Latency
    temperature: Figure | None = None
    accuracy: Accuracy | None = None
    gates: tuple[Gate, ...] = ()
    notices: tuple[Notice, ...] = ()
