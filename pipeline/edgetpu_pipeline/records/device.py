"""What was measured on a device."""

from typing import Literal

from pydantic import Field

from edgetpu_pipeline.records.accuracy import Accuracy
from edgetpu_pipeline.records.base import Figure, Gate, Notice, Provenance, Record


class Latency(Record):
    """The time of inference alone. `first` includes sending the weights to the chip, and is not among the `runs`."""

    runs: int
    first: Figure
    p50: Figure
    p90: Figure
    p99: Figure


class Parity(Record):
    """Device parity: one output on the device against the same int8 model on the host's CPU, in LSB."""

    output: str
    samples: int
    measure: Literal["largest", "mean"] = "largest"  # Within a sample; then averaged over the samples.
    difference: Figure
    cpu_spread: Figure  # The same measure, between two sets of CPU kernels.
    limit: float


class DeviceRun(Record):
    provenance: Provenance
    device: str  # Figures are comparable only where this is equal.
    latency: Latency
    front_latency: Latency | None = None  # On the device's CPU.
    tail_latency: Latency | None = None  # Of a split tail, on the device's CPU.
    clock: Figure | None = None  # The Edge TPU's, as its driver sets it.
    temperature: Figure | None = None
    accuracy: Accuracy | None = None
    parity: tuple[Parity, ...] = ()
    gates: tuple[Gate, ...] = ()
    notices: tuple[Notice, ...] = ()
    versions: dict[str, str] = Field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return all(gate.status != "failed" for gate in self.gates)
