"""Each built operator on TFLite 2.5 against PyTorch's own quantized kernel, on the same quantized values."""

import numpy as np
import pytest

from tests.helpers.integer_graphs import run_old
from tests.helpers.qdq import Kept
from tests.importers.pytorch.outcomes import exported

pytestmark = pytest.mark.slow

EXACT = "relu relu6 relu6_in_place max_pool nearest mul_scalar add_scalar add_scalar_negative"
WITHIN_A_STEP = """
    conv conv_per_channel conv_asymmetric conv_reduced_range conv1d conv_transpose linear batch_norm batch_norm_relu
    add add_relu mul cat add_scalar_new_scale hardswish hardsigmoid leaky_relu sigmoid tanh average_pool global_pool
    bilinear decomposed_operators
"""
BOUNDS = dict.fromkeys(EXACT.split(), 0) | dict.fromkeys(WITHIN_A_STEP.split(), 1)


@pytest.mark.parametrize("name", BOUNDS)
def test_an_operator_keeps_within_its_bound(name):
    export = exported("operators", name)
    kept = Kept(export.model, format="torch_function", count=0)
    (x,), (y,), (values,) = kept.body.inputs, kept.body.outputs, export.inputs.values()

    (steps,) = run_old(kept.body, [x.stored(np.moveaxis(values, 1, -1))])
    steps = np.moveaxis(steps, -1, 1) if kept.built.transposed_outputs else steps

    assert kept.is_exact
    assert np.abs(steps.astype(int) - y.stored(export.expected["output"])).max() <= BOUNDS[name]
