"""Turns a workload into milliseconds on a host, and corrects the rates from measurements."""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.edgetpu.target.hosts import HOSTS, Host
from edgetpu_pipeline.edgetpu.target.workload import CpuWork, Workload
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.mapping import Correction, HostName, LatencyEstimate

_SPREAD = 2
_CYCLES_A_MILLISECOND = 500_000
_INFERENCE_TERMS = ("call", "compute", "input", "output", "streaming", "cpu")
_PULL = 0.1  # How firmly a correction holds each factor to 1, against the relative errors.
_SMALLEST_FACTOR = 0.1


def milliseconds(work: Workload, host: Host, correction: Correction | None = None) -> dict[str, float]:
    """The terms of a frame's time. Nothing is taken to overlap, so they add up."""
    terms = {
        "call": host.call * work.calls,
        "compute": (host.cycle * work.cycles + host.written_word * work.written_words) / _CYCLES_A_MILLISECOND,
        "input": host.upload * work.input_bytes / 1e6,
        "output": host.output * work.output_bytes / 1e6,
        "streaming": host.upload * work.streamed_bytes / 1e6,
        "cpu": _on_cpu(work.cpu, host),
        "front": _on_cpu(work.front, host),
        "tail": _on_cpu(work.tail, host),
        "decoding": _on_cpu(work.decoding, host),
    }
    factors = correction.factors if correction else {}
    return {name: value * factors.get(name, 1) for name, value in terms.items()}


def frame_milliseconds(work: Workload, host: Host, correction: Correction | None = None) -> float:
    return sum(milliseconds(work, host, correction).values())


def estimate_latency(work: Workload, host: Host, correction: Correction | None = None) -> LatencyEstimate:
    terms = milliseconds(work, host, correction)
    total, inference = sum(terms.values()), sum(terms[name] for name in _INFERENCE_TERMS)
    output = terms.pop("output")
    terms["transfer"] = terms.pop("input") + output
    return LatencyEstimate(
        host=host.name,
        low=predicted_time(total / _SPREAD),
        typical=predicted_time(total),
        high=predicted_time(total * _SPREAD),
        terms={name: predicted_time(value) for name, value in terms.items()},
        output_transfer=predicted_time(output),
        inference=predicted_time(inference),
        corrected_from=correction.measurements if correction else 0,
    )


def correction_from(measured: Sequence[tuple[Workload, float]], host: HostName) -> Correction:
    """Least squares on the relative error, with a factor for each term of an inference.

    The factors are pulled towards 1, so a term that the measured models do not exercise stays as it is.
    """
    if not measured or not all(0 < time < np.inf for _, time in measured):
        raise ValueError("A correction needs at least one measured time, and each must be above zero.")
    predicted = [milliseconds(work, HOSTS[host]) for work, _ in measured]
    times = np.array([time for _, time in measured])
    shares = np.array([[terms[name] for name in _INFERENCE_TERMS] for terms in predicted]) / times[:, None]
    pull = _PULL**2 * np.diag(np.square(shares).max(0) + _PULL**2)
    changes = np.linalg.solve(shares.T @ shares + pull, shares.T @ (1 - shares.sum(1)))
    factors = np.maximum(1 + changes, _SMALLEST_FACTOR).round(3).tolist()
    return Correction(host=host, factors=dict(zip(_INFERENCE_TERMS, factors, strict=True)), measurements=len(times))


def predicted_time(value: float) -> Figure:
    return Figure(value=round(value, 2), unit="ms", provenance="predicted")


def _on_cpu(work: CpuWork, host: Host) -> float:
    # The fitted term already covers the few convolutions in a tail. The other takes over when many are stranded.
    return max(host.cpu_elements * work.elements / 1e6, host.cpu_macs * work.macs / 1e9)
