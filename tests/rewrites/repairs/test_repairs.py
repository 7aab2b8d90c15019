import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Quantization, Tensor
from edgetpu_pipeline.rewrites.repairs.passes import repair
from edgetpu_pipeline.rewrites.versions import set_versions
from tests.helpers.integer_graphs import int8, kinds, lsb_between, random_bytes, run, run_old, weights
from tests.helpers.old_runtimes import OldRuntimeError

seeds = st.integers(0, 10_000)
scales = st.floats(0.01, 0.2)
zero_points = st.integers(-100, 100)
MAP = (1, 6, 6, 4)


def repaired(graph, name):
    result = repair(graph)
    assert name in [applied.name for applied in result.applied]
    assert not repair(result.graph).applied
    for side in ("inputs", "outputs"):
        assert [(x.name, x.shape) for x in getattr(result.graph, side)] == [
            (x.name, x.shape) for x in getattr(graph, side)
        ]
    return result.graph


def test_a_sound_model_comes_back_as_it_is():
    x, net = int8("x", MAP), Builder()
    graph = net.graph([x], [net.conv(x, weights((3, 3, 3, 4)), activation="RELU6")])
    assert repair(graph).graph is graph


@given(seeds, st.sampled_from([(1, 12), (5, 12), (1, 3, 12), (1, 2, 2, 3)]), st.booleans())
def test_per_channel_dense_keeps_its_answers_on_old_runtimes(seed, shape, has_bias):
    x, net = int8("x", shape, zero_point=5), Builder()
    net.dense(x, weights((7, 12), seed), np.linspace(-1, 1, 7), out=int8("y", (x.size // 12, 7), 0.04))
    dense = net.operators[0] if has_bias else net.operators[0].with_input(2, None)
    graph = net.graph([x], dense.outputs).but(operators=(dense,))
    feed = random_bytes(graph, seed)
    (expected,) = run(graph, feed)
    assert lsb_between(run_old(graph, feed)[0], expected) > 5, "the fault that this repairs"
    assert lsb_between(run_old(repaired(graph, "per-channel-dense"), feed)[0], expected) <= 1


@given(seeds, st.booleans())
def test_float_io_becomes_the_models_own_integers(seed, reshaped_first):
    x, net = Tensor("x", (1, 36, 4) if reshaped_first else MAP), Builder()
    stored = net.unary("QUANTIZE", net.reshape(x, MAP) if reshaped_first else x, int8("stored", MAP))
    y = net.conv(stored, weights((3, 1, 1, 4), seed))
    graph = net.graph([x], [net.unary("DEQUANTIZE", y, Tensor("y", y.shape))])
    mended = repaired(graph, "float-input")
    assert not any(tensor.is_float for tensor in mended.tensors)
    feed = random_bytes(mended, seed)
    (expected,) = run(graph, [mended.inputs[0].real(feed[0])])
    assert lsb_between(run_old(mended, feed)[0], mended.outputs[0].stored(expected)) <= 1


@given(seeds, st.booleans())
def test_a_leading_cast_goes(seed, normalized_in_float):
    x, net = Tensor("x", MAP, "uint8"), Builder()
    pixels = net.unary("CAST", x, Tensor("pixels", MAP))
    if normalized_in_float:
        pixels = net.binary("SUB", net.binary("MUL", pixels, 1 / 128), 1.0)
    stored = int8("stored", MAP, 1 / 128) if normalized_in_float else int8("stored", MAP, 1, -128)
    graph = net.graph([x], [net.pool("MAX_POOL_2D", net.unary("QUANTIZE", pixels, stored), (2, 2), (2, 2))])
    mended, feed = repaired(graph, "cast-input"), random_bytes(graph, seed)
    assert not any(tensor.is_float for tensor in mended.tensors)
    assert lsb_between(run_old(mended, feed)[0], run(graph, feed)[0]) <= 1


# Each with the range of its input, of its output, and the most LSB that it may be off.
ISLANDS = {
    "square": (lambda net, x: net.unary("SQUARE", x), (-3, 3), (0, 9), 1),
    "negation": (lambda net, x: net.unary("NEG", x), (-2, 5), (-5, 2), 1),
    "elu": (lambda net, x: net.unary("ELU", x), (-6, 6), (-1, 6), 3),
    "division": (lambda net, x: net.binary("DIV", x, [2, 3, 4, 5]), (-4, 4), (-2, 2), 1),
    "variance": (lambda net, x: net.reduce("MEAN", net.unary("SQUARE", x), [1, 2]), (-3, 3), (0, 5), 2),
    "chain": (lambda net, x: net.unary("NEG", net.binary("ADD", net.unary("SQUARE", x), x)), (-2, 2), (-6, 1), 2),
}


def with_island(make, given_range, result_range):
    x, net = Tensor("x", MAP, "int8", Quantization.covering(*given_range)), Builder("block")
    result = make(net, net.unary("DEQUANTIZE", x, Tensor("real", MAP)))
    stored = net.unary("QUANTIZE", result, Tensor("y", result.shape, "int8", Quantization.covering(*result_range)))
    return net.graph([x], [stored, net.conv(stored, weights((3, 1, 1, 4)))])


@pytest.mark.parametrize("name", ISLANDS)
@given(seed=seeds)
def test_a_float_island_maps_and_stays_close(name, seed):
    *recipe, most_lsb = ISLANDS[name]
    graph = with_island(*recipe)
    mended, feed = repaired(graph, "float-island"), random_bytes(graph, seed)
    assert not any(tensor.is_float for tensor in mended.tensors)
    assert not predict(set_versions(mended), Target()).cpu_op_indices
    assert lsb_between(run_old(mended, feed)[0], run(graph, feed)[0]) <= most_lsb


def test_an_island_with_no_8_bit_form_stays():
    graph = with_island(lambda net, x: net.unary("SIN", x), (-3, 3), (-1, 1))
    assert repair(graph).graph is graph


@given(seeds, scales, zero_points)
def test_joined_tensors_come_to_share_qparams(seed, scale, zero_point):
    a, b, net = int8("a", MAP, scale, zero_point), int8("b", MAP, 0.3, 7), Builder()
    graph = net.graph([a, b], [net.concat([a, b], 3, int8("y", (1, 6, 6, 8), 0.3, 7))])
    feed = random_bytes(graph, seed)
    with pytest.raises(OldRuntimeError):
        run_old(graph, feed)
    expected = graph.outputs[0].stored(np.concatenate([a.real(feed[0]), b.real(feed[1])], 3))
    assert lsb_between(run_old(repaired(graph, "disagreeing-inputs"), feed)[0], expected) <= 1


@given(seeds, scales, zero_points, st.sampled_from([("MAX_POOL_2D", np.max), ("AVERAGE_POOL_2D", np.mean)]))
def test_pooling_is_rescaled_afterwards(seed, scale, zero_point, pooling):
    kind, function = pooling
    x, y, net = int8("x", MAP, scale, zero_point), int8("y", (1, 3, 3, 4), 0.25, 3), Builder()
    graph = net.graph([x], [net.pool(kind, x, (2, 2), (2, 2), out=y)])
    feed = random_bytes(graph, seed)
    expected = y.stored(function(x.real(feed[0]).reshape(1, 3, 2, 3, 2, 4), axis=(2, 4)))
    assert lsb_between(run_old(repaired(graph, "disagreeing-output"), feed)[0], expected) <= 1


@given(seeds)
def test_a_sigmoid_gets_the_qparams_that_its_kernel_dictates(seed):
    x, y, net = int8("x", MAP), int8("y", MAP, 1 / 200, -100), Builder()
    graph = net.graph([x], [net.unary("LOGISTIC", x, y)])
    feed = random_bytes(graph, seed)
    expected = y.stored(1 / (1 + np.exp(-x.real(feed[0]))))
    assert lsb_between(run_old(repaired(graph, "disagreeing-output"), feed)[0], expected) <= 1


def gathered(net, x):
    y = net.emit("GATHER", [x, net.constant([3, 0], "int32")], (1, 6, 6, 2), int8("y", (1, 6, 6, 2), 0.1, 7), axis=3)
    return y, lambda values: values[..., [3, 0]]


def padded(net, x):
    widths = [(0, 0), (1, 1), (1, 1), (0, 0)]
    border = Tensor.constant("border", np.array([100], np.int8), Quantization.of(0.02))
    y = net.emit("PADV2", [x, net.constant(widths, "int32"), border], (1, 8, 8, 4), int8("y", (1, 8, 8, 4), 0.1, 7))
    return y, lambda values: np.pad(values, widths, constant_values=2)


def log_softmax(net, x):
    y = net.unary("LOG_SOFTMAX", x, int8("y", MAP, 0.05, 100))
    return y, lambda values: values - np.log(np.exp(values).sum(-1, keepdims=True))


def normalized(net, x):
    y = net.unary("L2_NORMALIZATION", x, int8("y", MAP, 0.01, 5))
    return y, lambda values: values / np.linalg.norm(values, axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (gathered, "disagreeing-output"),
        (padded, "disagreeing-inputs"),
        (log_softmax, "disagreeing-output"),
        (normalized, "disagreeing-output"),
    ],
)
def test_the_repair_knows_the_same_kernel_rules_as_the_quantizer(build, name):
    x, net = int8("x", MAP, 0.07), Builder()
    y, function = build(net, x)
    graph = net.graph([x], [y])
    # Whatever its qparams, the LOG_SOFTMAX of TFLite 2.5 can be wrong on a row that spans most of int8.
    feed = [values // 2 for values in random_bytes(graph)]
    expected = y.stored(function(x.real(feed[0])))
    with contextlib.suppress(OldRuntimeError):  # Some kernels refuse the model, and others misread it.
        assert lsb_between(run_old(graph, feed)[0], expected) > 5, "the fault that this repairs"
    assert lsb_between(run_old(repaired(graph, name), feed)[0], expected) <= 1


@given(seeds, st.sampled_from(["int64", "float32", "absent"]))
def test_a_bias_becomes_int32(seed, form):
    x, net = int8("x", MAP), Builder()
    sound = net.graph([x], [net.conv(x, weights((3, 1, 1, 4), seed), [0, 0, 0] if form == "absent" else [1, -2, 0.5])])
    (conv,) = sound.operators
    bias = conv.input(2)
    odd = {
        "int64": Tensor.constant("bias", bias.data.astype(np.int64), bias.quantization),
        "float32": Tensor.constant("bias", bias.values),
        "absent": None,
    }
    graph, feed = sound.but(operators=(conv.with_input(2, odd[form]),)), random_bytes(sound, seed)
    assert lsb_between(run_old(repaired(graph, "int32-bias"), feed)[0], run(sound, feed)[0]) <= 1


def test_a_dead_channels_bias_that_overflows_int32_keeps_its_value():
    x, y, net = int8("x", MAP), int8("y", (1, 6, 6, 2)), Builder()
    kernel = Tensor.constant("weights", np.full((2, 1, 1, 4), 100, np.int8), Quantization((1e-3, 1e-12), (0, 0)))
    bias = Tensor.constant("bias", np.array([0, 2 / 5e-14], np.int64), Quantization((5e-5, 5e-14), (0, 0)))
    graph = net.graph([x], [net.conv(x, kernel, bias, out=y)])
    (result,) = run_old(repaired(graph, "int32-bias"), random_bytes(graph))
    np.testing.assert_allclose(y.real(result)[..., 1], 2, atol=0.051)


@given(seeds, st.floats(1e-10, 2e-9))
def test_a_dead_layer_loads_on_old_runtimes(seed, scale):
    x, dead, net = int8("x", MAP), int8("dead", MAP, scale, -128), Builder()
    silent = Tensor.constant("weights", np.zeros((4, 1, 1, 4), np.int8), Quantization.of(1e-9))
    graph = net.graph([x], [net.conv(x, silent, activation="RELU6", out=dead)])
    feed = random_bytes(graph, seed)
    with pytest.raises(OldRuntimeError, match="overflow"):
        run_old(graph, feed)
    mended = repaired(graph, "dead-activation")
    assert kinds(mended) == ["CONV_2D"]
    assert not dead.real(run_old(mended, feed)[0]).any()


@given(seeds)
def test_a_dead_sum_loads_on_old_runtimes(seed):
    x, dead, net = int8("x", MAP, 0.1, 127), int8("dead", MAP, 7.8e-9, -128), Builder()
    graph = net.graph([x], [net.binary("ADD", x, x, dead, activation="RELU")])
    assert not dead.real(run_old(repaired(graph, "dead-sum"), random_bytes(graph, seed))[0]).any()
