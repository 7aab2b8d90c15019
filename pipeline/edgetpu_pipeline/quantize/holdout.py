"""Sets calibration samples aside, so that methods are judged on samples that they were not fitted to."""

import numpy as np

from edgetpu_pipeline.data.samples import Samples

FEWEST_TO_SPLIT = 10
_SHARE = 0.2
_MOST_HELD_OUT = 48


def split_holdout(samples: Samples) -> tuple[Samples, Samples]:
    """The samples to calibrate on, and those held out. With too few to spare any, both are all of them.

    Both come in a seeded random order, so that the first few of either are a fair sample of a sorted folder.
    """
    order = np.random.default_rng(0).permutation(len(samples)).tolist()
    if len(samples) < FEWEST_TO_SPLIT:
        return samples.subset(order), samples.subset(order)
    held_out = min(round(len(samples) * _SHARE), _MOST_HELD_OUT)
    return samples.subset(order[held_out:]), samples.subset(order[:held_out])
