"""Rounds weights so that their errors cancel on the inputs that the layer really sees.

The method is that of GPTQ, in its LDL form: weights are rounded in turn, and each makes up for the errors of those
before it as far as their inputs are correlated. Many small problems are solved at once, along the first axis.
"""

import numpy as np

from edgetpu_pipeline.quantize.weights import MOST_STEPS

_PANEL = 32


def round_together(steps: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """`steps` is (problems, inputs, outputs), and `covariance` is (problems, inputs, inputs) and positive definite."""
    problems = np.arange(len(steps))[:, None]
    # The inputs that vary most come last, and are rounded first, while there are others left to make up for them.
    order = np.argsort(np.diagonal(covariance, axis1=1, axis2=2), axis=1, kind="stable")
    factor = np.linalg.cholesky(covariance[problems[:, :, None], order[:, :, None], order[:, None, :]])
    feedback = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None, :]).transpose(0, 2, 1).astype(np.float32, "C")
    exact = steps[problems, order]
    errors = np.zeros_like(exact)
    for stop in range(exact.shape[1], 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        wanted = exact[:, start:stop] + feedback[:, start:stop, stop:] @ errors[:, stop:]
        for index in range(stop - 1, start - 1, -1):
            owed = feedback[:, index, None, index + 1 : stop] @ errors[:, index + 1 : stop]
            rounded = np.rint(wanted[:, index - start] + owed[:, 0]).clip(-MOST_STEPS, MOST_STEPS)
            errors[:, index] = exact[:, index] - rounded
    result = np.empty(exact.shape, np.int8)
    result[problems, order] = np.rint(exact - errors)
    return result
