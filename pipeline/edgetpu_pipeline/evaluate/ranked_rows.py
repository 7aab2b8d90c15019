"""Pairs the rows that two runs of a top-k give, since rows whose scores tie may come in any order, or not at all."""

from collections.abc import Sequence

import numpy as np

_MOST_NOISE = 1e-4  # Between two float runs' scores, relative to the largest or to 1.
_LEAST_NOISE = 1e-7

Tables = list[np.ndarray]


def paired_rows(theirs: Sequence[np.ndarray], ours: Sequence[np.ndarray]) -> tuple[Tables, Tables] | None:
    """Each array is one output, as (samples, 1, rows, ...). The results hold the rows that must agree, in one order.

    The rows that tie with the last are left out: others that tie with them fell beyond the cut. Returns None if no
    column holds the same falling scores on both sides, or if nothing would be left to compare.
    """
    columns = [[array.reshape(array.shape[0], array.shape[2], -1) for array in side] for side in (theirs, ours)]
    their_table, our_table = (np.concatenate(side, axis=-1) for side in columns)
    if (score := _score_column(their_table, our_table)) is None:
        return None
    pairs = [_paired(their_rows, our_rows, score) for their_rows, our_rows in zip(their_table, our_table, strict=True)]
    their_rows, our_rows = (np.concatenate(side) for side in zip(*pairs, strict=True))
    edges = np.cumsum([array.shape[-1] for array in columns[0]])[:-1]
    return (np.split(their_rows, edges, axis=1), np.split(our_rows, edges, axis=1)) if len(their_rows) else None


def _score_column(theirs: np.ndarray, ours: np.ndarray) -> int | None:
    steps = np.diff(theirs, axis=1)
    falls = (steps <= 0).all(axis=(0, 1)) & (steps < 0).any(axis=(0, 1))
    agrees = np.abs(theirs - ours).max(axis=(0, 1)) <= _MOST_NOISE * np.abs(theirs).max(axis=(0, 1), initial=1)
    return next(map(int, np.flatnonzero(falls & agrees)), None)


def _paired(theirs: np.ndarray, ours: np.ndarray, score: int) -> tuple[np.ndarray, np.ndarray]:
    # Two rows can swap only if their scores are nearer than the two runs' scores are at those places.
    noise = np.abs(theirs[:, score] - ours[:, score]) + _LEAST_NOISE
    is_apart = -np.diff(theirs[:, score]) > 2 * np.maximum(noise[1:], noise[:-1])
    order: list[int] = []
    for group in np.split(np.arange(len(theirs)), np.flatnonzero(is_apart) + 1)[:-1]:
        free = list(group)
        for row in theirs[group]:
            order.append(free.pop(int(np.abs(ours[free] - row).sum(axis=1).argmin())))
    return theirs[: len(order)], ours[order]
