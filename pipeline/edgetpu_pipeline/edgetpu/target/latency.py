"""A linear model of latency, which can be off by a factor of two.

It is fitted to Google's published figures for 18 models on a desktop with USB 3, and for 8 of them on the Dev Board.
"""

from dataclasses import dataclass

from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.mapping import LatencyEstimate

_SPREAD = 2


@dataclass(frozen=True)
class Workload:
    """What one inference asks of the Edge TPU, the link and the host."""

    edgetpu_macs: int
    transferred_bytes: int
    streamed_bytes: int
    cpu_macs: int = 0
    cpu_elements: int = 0  # Written by CPU operators that have no multiply-accumulates.


@dataclass(frozen=True)
class _Host:
    """Milliseconds for a call, for each 10^9 multiply-accumulates, and for each 10^6 bytes or elements."""

    name: str
    streaming: float
    cpu_elements: float
    cpu_macs: float
    call: float = 0.63
    edgetpu_macs: float = 2.02
    transfer: float = 5.44


# Too few Dev Board figures exist to fit it alone. It shares the terms on which the two hosts are seen to agree.
# `cpu_macs` is not fitted: it is the pace of Google's CPU-only figures for MobileNet, ResNet and VGG.
_HOSTS = (
    _Host("Dev Board", streaming=2.65, cpu_elements=33.0, cpu_macs=280),
    _Host("desktop with USB 3", streaming=1.88, cpu_elements=4.9, cpu_macs=70),
)


def estimate_latency(work: Workload) -> tuple[LatencyEstimate, ...]:
    return tuple(_estimate(work, host) for host in _HOSTS)


def _estimate(work: Workload, host: _Host) -> LatencyEstimate:
    terms = {
        "call": host.call,
        "compute": host.edgetpu_macs * work.edgetpu_macs / 1e9,
        "transfer": host.transfer * work.transferred_bytes / 1e6,
        "streaming": host.streaming * work.streamed_bytes / 1e6,
        # The fitted term already covers the few convolutions in a tail. The other takes over when many are stranded.
        "cpu": max(host.cpu_elements * work.cpu_elements / 1e6, host.cpu_macs * work.cpu_macs / 1e9),
    }
    total = sum(terms.values())
    return LatencyEstimate(
        host=host.name,
        low=_milliseconds(total / _SPREAD),
        typical=_milliseconds(total),
        high=_milliseconds(total * _SPREAD),
        terms={name: _milliseconds(value) for name, value in terms.items()},
    )


def _milliseconds(value: float) -> Figure:
    return Figure(value=round(value, 2), unit="ms", provenance="predicted")
