"""How close each output stays to the reference's."""

import math

MAX_SQNR_DB = 100.0


def sqnr_db(signal_energy: float, noise_energy: float) -> float:
    """The ratio in decibels, kept within ±100 so that it is always a finite number."""
    if noise_energy == 0:
        return MAX_SQNR_DB
    ratio = float(signal_energy) / float(noise_energy)
    if not ratio > 0:  # No signal, or noise that is not a number.
        return -MAX_SQNR_DB
    return max(-MAX_SQNR_DB, min(MAX_SQNR_DB, 10 * math.log10(ratio)))
