"""Seeded samples, which the models' maker and the tests share."""

import numpy as np

_VALUES_IN_ALL = 1_500_000


def samples_for(shape):
    """Pictures of coloured blocks for three channels, else normal values. Large shapes get few."""
    random, count = np.random.default_rng(0), int(np.clip(_VALUES_IN_ALL // np.prod(shape), 3, 40))
    if len(shape) < 3 or shape[2] != 3:
        return random.normal(size=(count, *shape)).astype(np.float32)
    blocks = random.integers(0, 256, (count, shape[0] // 4, shape[1] // 4, 3), np.uint8)
    return blocks.repeat(4, axis=1).repeat(4, axis=2)
