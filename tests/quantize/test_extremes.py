"""Values that break kernels: each model must load and run on the old runtimes, or be refused in plain words."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Tensor
from tests.helpers.quantizing import Case, normal

SHAPE = (1, 6, 6, 4)


def case_of(build, **keys):
    builder, x = Builder("layer"), Tensor("x", SHAPE)
    return Case(builder.graph([x], [build(builder, x)]), **keys)


def block(b, x, gain, bias=0.0):
    """One of everything whose kernel has a limit on its scales."""
    x = b.conv(x, normal(4, 3, 3, 4) * gain, np.full(4, bias), activation="RELU6")
    y = b.conv(x, normal(1, 3, 3, 4) * gain, depthwise=True)
    gate = b.unary("LOGISTIC", b.reduce("MEAN", y, (1, 2)))
    return b.binary("ADD", x, b.binary("MUL", b.unary("HARD_SWISH", y), gate))


@given(st.integers(-12, 4), st.sampled_from([0.0, -1e-9, 1.0, -1e4, 1e12]), st.sampled_from(["fast", "default"]))
def test_any_magnitude_of_weights_and_biases_runs(exponent, bias, effort):
    def build(b, x):
        x = block(b, block(b, x, 10.0**exponent, bias), 10.0**exponent)
        return b.unary("SOFTMAX", b.dense(b.reshape(x, (1, 144)), normal(3, 144)), beta=1.0)

    case = case_of(build, count=12)
    quantized = case.quantize(effort).graph

    for runtime in (None, "2.5", "2.6"):
        np.testing.assert_allclose(case.outputs(quantized, runtime)[0].sum(-1), 1, atol=0.02)


def test_activations_that_vanish_are_still_followed():
    def build(b, x):
        for seed in range(4):
            x = b.conv(x, normal(4, 1, 1, 4, seed=seed) * 1e-3, activation="RELU")
        return x

    case = case_of(build)

    assert np.abs(case.expected()[0]).max() < 1e-9
    assert case.sqnr(case.quantize().graph, "2.5") > 31


def test_a_dead_channel_keeps_its_bias():
    weights = normal(3, 1, 1, 4) * np.reshape([1, 0, 1e-20], (3, 1, 1, 1))
    case = case_of(lambda b, x: b.conv(x, weights, [0, 2, -3]))

    np.testing.assert_allclose(case.outputs(case.quantize().graph, "2.5")[0][..., 1:] - [2, -3], 0, atol=0.06)


def test_large_weights_on_a_dead_input_do_not_coarsen_the_output():
    def build(b, x):
        x = b.conv(x, normal(2, 1, 1, 4), [0, -100], activation="RELU")
        return b.conv(x, np.reshape([1, 3000], (1, 1, 1, 2)), depthwise=True)

    case = case_of(build)
    quantized = case.quantize().graph

    assert quantized.outputs[0].quantization.scale < 2 * case.expected()[0].max() / 255
    assert case.sqnr(quantized, "2.5") > 26


def test_a_dead_layer_is_named_and_harms_nothing_else():
    def build(b, x):
        return b.binary("ADD", x, b.conv(x, normal(4, 1, 1, 4), np.full(4, -1e3), activation="RELU6"))

    case = case_of(build)
    quantized = case.quantize()

    assert [notice.code for notice in quantized.notices] == ["dead_layer"]
    assert case.sqnr(quantized.graph, "2.6") > 38


def test_constant_samples_give_a_model_that_runs():
    case = case_of(lambda b, x: block(b, x, 1.0), draw=lambda rng, tensor: np.zeros(tensor.shape))

    assert not case.outputs(case.quantize().graph, "2.5")[0].any()


@pytest.mark.parametrize(("count", "least_db"), [(1, 17), (2, 28), (5, 33)])
def test_a_handful_of_samples_is_enough_and_is_said_to_be_few(count, least_db):
    case = case_of(lambda b, x: b.conv(x, normal(4, 3, 3, 4)), count=count)
    quantized = case.quantize()

    assert case.sqnr(quantized.graph) > least_db
    assert "too few to hold any out" in quantized.choices[0].reason


def test_an_attention_mask_does_not_swamp_the_logits():
    mask = np.where(np.arange(4) < 3, 0, -1e9)
    case = case_of(lambda b, x: b.unary("SOFTMAX", b.binary("ADD", x, mask), beta=1.0))

    assert case.sqnr(case.quantize().graph, "2.5") > 37


def test_infinity_is_traced_to_its_layer():
    with pytest.raises(InputError, match="MUL in the layer layer gives NaN or infinity"):
        case_of(lambda b, x: b.binary("MUL", b.binary("MUL", x, 1e30), 1e30)).quantize()


def test_a_nan_in_the_weights_is_traced_to_its_layer():
    weights = normal(4, 1, 1, 4)
    weights[0, 0, 0, 0] = np.nan

    with pytest.raises(InputError, match="CONV_2D in the layer layer"):
        case_of(lambda b, x: b.conv(x, weights, activation="RELU")).quantize()
