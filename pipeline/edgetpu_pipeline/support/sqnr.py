"""The signal-to-quantization-noise ratio (SQNR), by which every stage compares a model's outputs with a reference's."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

MAX_SQNR_DB = 100.0


def energy(values: np.ndarray) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def energies(reference: np.ndarray, actual: np.ndarray) -> tuple[float, float]:
    """The energy of the signal, and that of the noise."""
    return energy(reference), energy(np.subtract(actual, reference, dtype=np.float64))


def output_energies(pairs: Iterable[tuple[Sequence[np.ndarray], Sequence[np.ndarray]]]) -> np.ndarray:
    """A row of signal and noise for each output, summed over each sample's reference outputs and actual outputs."""
    by_sample = [[energies(*output) for output in zip(*pair, strict=True)] for pair in pairs]
    return np.sum(by_sample, axis=0) if by_sample else np.zeros((0, 2))


def sqnr_db(signal: float, noise: float, limit: float = MAX_SQNR_DB) -> float:
    """The ratio of two energies in decibels, kept within ±`limit` so that it is always a finite number."""
    if noise == 0:
        return limit
    ratio = float(signal) / float(noise)
    if not ratio > 0:  # There is no signal, or the noise is not a number.
        return -limit
    return max(-limit, min(limit, 10 * math.log10(ratio)))


def mean_sqnr_db(signals: Iterable[float], noises: Iterable[float]) -> float:
    """The mean over a model's outputs, so that a large output does not outweigh a small one."""
    return float(np.mean(list(map(sqnr_db, signals, noises))))
