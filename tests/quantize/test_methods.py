"""Each method on a small model that needs it."""

import math

import numpy as np
import pytest

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.graph import Builder, Quantization, Tensor, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.layers import Layer
from edgetpu_pipeline.quantize.candidates import Candidates, Methods
from edgetpu_pipeline.quantize.gptq import Blocks, Budget, round_gptq
from edgetpu_pipeline.quantize.observers import calibrate
from edgetpu_pipeline.quantize.qparams import span
from edgetpu_pipeline.quantize.ranges import least_error_range
from edgetpu_pipeline.quantize.saturation import live_ranges
from edgetpu_pipeline.quantize.scoring import Gain, Score
from edgetpu_pipeline.quantize.search import Trial, split_holdout
from tests.helpers.quantizing import Case, closeness, kinds, normal, stacked

SHAPE = (1, 12, 12, 8)
FIT = Budget(samples=40, memory=1 << 26, patches_per_input=8, patch_values=1 << 20)
SPREAD = np.array([60, 1, 1, 2, 1, 3, 1, 1], np.float32)
SHUFFLE = np.eye(8, dtype=np.float32).reshape(8, 2, 2, 2).swapaxes(0, 3).copy()


def graph_of(build, shape=SHAPE):
    builder, x = Builder("layer"), Tensor("x", shape)
    return builder.graph([x], [build(builder, x)])


def made(case, **methods):
    return Candidates(case.graph, case.tail, Feeds(case.samples, ModelInputs.unquantized(case.inputs))).make(
        Methods(**methods)
    )


def gain(case, **methods):
    return case.sqnr(made(case, **methods).graph) - case.sqnr(made(case).graph)


def hard_swish(b, x):
    return b.binary("MUL", x, b.binary("MUL", b.binary("ADD", x, 3.0, activation="RELU6"), 1 / 6))


def swish(b, x):
    return b.binary("MUL", x, b.unary("LOGISTIC", x))


@pytest.mark.parametrize(
    ("build", "low", "high"),
    [
        (hard_swish, -3, math.inf),
        (lambda b, x: b.unary("HARD_SWISH", b.pool("MAX_POOL_2D", x, (2, 2), (2, 2))), -3, math.inf),
        (swish, -6.25, math.inf),
        (lambda b, x: b.unary("LOGISTIC", b.binary("MUL", x, -2.0)), -2.57, 3.12),
        (lambda b, x: b.unary("RELU", b.reshape(x, (144, 8))), 0, math.inf),
        (lambda b, x: b.binary("MUL", b.unary("RELU", x), b.transpose(x, (0, 2, 1, 3))), -math.inf, math.inf),
        (lambda b, x: b.unary("RELU", b.pool("AVERAGE_POOL_2D", x, (2, 2), (2, 2))), -math.inf, math.inf),
        (lambda b, x: b.unary("RELU", b.conv(x, np.eye(8, dtype=np.float32)[::-1, None, None])), 0, math.inf),
        (lambda b, x: b.unary("RELU", b.conv(x, np.ones((1, 1, 1, 8), np.float32))), -math.inf, math.inf),
        (lambda b, x: b.unary("RELU", b.transpose_conv(x, SHUFFLE, stride=(2, 2))), 0, math.inf),
        (lambda b, x: b.unary("RELU", b.transpose_conv(x, SHUFFLE, stride=(1, 1))), -math.inf, math.inf),
        (lambda b, x: b.binary("MUL", x, 1e-9), -math.inf, math.inf),
    ],
)
def test_saturated_ranges_are_found_in_any_form(build, low, high):
    graph = graph_of(build)

    assert live_ranges(graph, None, {})[graph.inputs[0]] == pytest.approx((low, high), abs=0.08)


def test_a_sigmoid_in_the_tail_narrows_the_bodys_output():
    body = graph_of(lambda b, x: b.conv(x, normal(2, 1, 1, 8) * 20))
    tail = graph_of(lambda b, x: b.unary("LOGISTIC", x), body.outputs[0].shape)
    low, high = span(Case(body, tail=tail).quantize().graph.outputs[0].quantization)

    assert -10 < low < -8 and 8 < high < 10


@pytest.mark.parametrize(
    "between",
    [
        lambda b, x: b.unary("RELU", x),
        hard_swish,
        lambda b, x: b.binary("MAXIMUM", x, b.binary("MUL", x, 0.1)),
        lambda b, x: b.binary("ADD", x, b.conv(x, normal(1, 3, 3, 8) * 0.2, depthwise=True)),
        lambda b, x: b.concat(
            [b.slice(x, 3, 0, 3), b.pool("MAX_POOL_2D", b.slice(x, 3, 3, 8), (2, 2), (1, 1), "SAME")], 3
        ),
        lambda b, x: b.binary("MUL", x, b.unary("LOGISTIC", b.conv(b.reduce("MEAN", x, (1, 2)), normal(8, 1, 1, 8)))),
        swish,
    ],
)
def test_equalization_keeps_the_function_and_saves_narrow_channels(between):
    def build(b, x):
        x = between(b, b.conv(x, normal(8, 1, 1, 8) * SPREAD[:, None, None, None], normal(8)))
        return b.conv(x, normal(4, 1, 1, 8) / SPREAD)

    case = Case(graph_of(build))
    run = Interpreter(made(case, equalization=1.0).reference)

    assert closeness(case.expected()[0], stacked([run(sample.arrays) for sample in case.unseen])[0]) > 90
    assert gain(case, equalization=1.0, clip_saturated=True) > 3


def test_a_swish_gets_no_extra_operator_for_a_small_gain():
    case = Case(graph_of(lambda b, x: b.conv(swish(b, b.conv(x, normal(8, 1, 1, 8))), normal(4, 1, 1, 8))))

    assert kinds(case.quantize().graph) == kinds(case.graph)


def test_channels_that_reach_the_bound_of_a_relu6_are_not_equalized():
    def build(b, x):
        x = b.conv(x, normal(8, 1, 1, 8) * SPREAD[:, None, None, None] / 20, activation="RELU6")
        return b.conv(x, normal(4, 1, 1, 8))

    case = Case(graph_of(build))
    before, after = (Layer(graph.operators[0]).matrix for graph in (case.graph, made(case, equalization=1.0).reference))
    factors = (after / before).mean(1)

    assert factors[0] == pytest.approx(1)
    assert factors[1] > 4


def test_a_channel_that_seldom_fires_is_not_equalized():
    def draw(rng, tensor):
        return np.abs(rng.standard_normal(tensor.shape)) * [1, 0.01, 0.01 * (rng.random() < 0.1)]

    graph = graph_of(lambda b, x: b.dense(b.dense(x, np.diag([1, 1, 0.9]), activation="RELU"), normal(2, 3)), (1, 3))
    factors = np.diag(Layer(made(Case(graph, draw), equalization=1.0).reference.operators[0]).matrix)

    assert factors[1] > 4
    assert factors[2] == pytest.approx(0.9)


def observed(draw, shape):
    graph = graph_of(lambda b, x: b.unary("ABS", x), shape)
    rng = np.random.default_rng(0)
    return calibrate(graph, [(draw(rng, shape).astype(np.float32),) for _ in range(64)])[graph.inputs[0]]


def test_the_search_clips_the_tail_of_a_large_map_and_leaves_headroom_in_a_small_one():
    large, small = (observed(lambda rng, shape: rng.laplace(size=shape), (1, side, side, 8)) for side in (96, 1))

    assert least_error_range(large, clipping_weight=1)[1] < 0.8 * large.range[1]
    assert least_error_range(large, clipping_weight=1, may_narrow=False)[1] >= large.range[1]
    assert least_error_range(small, clipping_weight=1)[1] > small.range[1]


def test_the_search_leaves_no_headroom_beyond_a_bound():
    seen = observed(lambda rng, shape: rng.normal(size=shape).clip(0, 1), (1, 2, 2, 8))

    assert least_error_range(seen, clipping_weight=1) == (0, 1)


def test_padding_a_relu6_does_not_widen_it():
    def build(b, x):
        x = b.conv(x, normal(8, 1, 1, 8) * np.linspace(0.5, 1, 8).reshape(8, 1, 1, 1), activation="RELU6")
        return b.conv(b.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), normal(4, 3, 3, 8), padding="VALID")

    first = made(Case(graph_of(build, (1, 2, 2, 8))), search_ranges=True).graph.operators[0]

    assert span(first.output.quantization) == pytest.approx((0, 6))


def test_a_global_average_gets_a_finer_scale_than_its_input():
    case = Case(graph_of(lambda b, x: b.pool("AVERAGE_POOL_2D", x, (12, 12), (12, 12))))

    assert case.sqnr(case.quantize().graph) > 33


def test_bias_correction_removes_the_shift_from_rounded_weights():
    weights = np.full((2, 1, 1, 64), 0.4)
    weights[:, 0, 0, :2] = 127, 0
    graph = graph_of(lambda b, x: b.conv(x, weights), (1, 4, 4, 64))
    case = Case(graph, lambda rng, tensor: rng.normal(1, 0.1, tensor.shape))

    assert gain(case, correct_bias=True) > 15


def test_rounding_errors_cancel_on_correlated_inputs():
    inputs = normal(2, 500, 3) @ normal(2, 3, 40) + 0.1 * normal(2, 500, 40)
    steps = normal(2, 40, 6) * 30

    def error(rounded):
        return np.square(inputs @ (rounded - steps)).sum()

    assert error(round_gptq(steps, inputs.mT @ inputs)) < error(np.rint(steps)) / 5


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.conv(x, normal(3, 3, 2, 70), normal(3), stride=(2, 1)),
        lambda b, x: b.conv(x, normal(3, 3, 3, 70), dilation=(2, 2), padding="VALID"),
        lambda b, x: b.conv(x, normal(1, 5, 5, 140), normal(140), depthwise=True, stride=(2, 2)),
        lambda b, x: b.transpose_conv(x, normal(3, 3, 4, 70), normal(3)),
        lambda b, x: b.transpose_conv(x, normal(3, 3, 3, 70), padding="VALID"),
        lambda b, x: b.dense(x, normal(3, 490), normal(3)),
    ],
)
def test_a_layer_in_blocks_gives_what_the_kernel_gives(build):
    graph, values = graph_of(build, (2, 6, 7, 70)), normal(2, 6, 7, 70)
    layer = Layer(graph.operators[0])
    blocks, reads = Blocks(layer), layer.taps(np.arange(graph.outputs[0].size // layer.channels))
    patches = values.reshape(-1, layer.depth)[reads] * (reads >= 0)[..., None]
    sums = blocks.apply(blocks.of_patches(patches), blocks.of_matrix(layer.matrix)) + layer.bias

    np.testing.assert_allclose(sums.ravel(), Interpreter(graph)([values])[0].ravel(), atol=1e-3)
    np.testing.assert_array_equal(blocks.matrix(blocks.of_matrix(layer.matrix)), layer.matrix)


def test_gptq_saturates_weights_that_leave_int8():
    in_lsb = np.array([[[130.0, -130.0]]], np.float32)
    assert round_gptq(in_lsb, np.ones((1, 1, 1))).tolist() == [[[127, -127]]]


def test_gptq_filters_out_the_noise_of_earlier_layers():
    def build(b, x):
        # The second layer takes the difference of channels that are nearly alike, which magnifies their errors.
        gains = np.linspace(1, 1.3, 16).reshape(16, 1, 1, 1)
        return b.conv(b.conv(x, gains), np.resize([1.0, -0.9], (1, 1, 1, 16)))

    case = Case(graph_of(build, (1, 12, 12, 1)), lambda rng, tensor: rng.integers(-128, 128, tensor.shape))

    assert gain(case, gptq=FIT) > gain(case, correct_bias=True) + 1.5


def test_gptq_does_not_drag_scores_that_are_mostly_clipped():
    body = graph_of(lambda b, x: b.conv(x, normal(4, 1, 1, 8) * 3, np.full(4, -18.0)))
    case = Case(body, tail=graph_of(lambda b, x: b.unary("LOGISTIC", x), body.outputs[0].shape))
    expected, actual = case.expected()[0], case.outputs(made(case, clip_saturated=True, gptq=FIT).graph)[0]

    assert abs((actual - expected)[(expected > -4) & (expected < 4)].mean()) < 0.05


def test_learned_ranges_and_weights_are_kept():
    learned, weight_qparams = Quantization.of(0.11, -20), Quantization((0.02, 0.03), (0, 0))
    steps = np.arange(-8, 8, dtype=np.int8).reshape(2, 1, 1, 8)

    def build(b, x):
        weights = Tensor.constant("w", weight_qparams.dequantize(steps), weight_qparams)
        hidden = b.conv(x, weights, out=Tensor("hidden", (1, 12, 12, 2), quantization=learned))
        return b.conv(hidden, normal(3, 1, 1, 2))

    case = Case(graph_of(build))
    quantized = case.quantize("best").graph
    first = quantized.operators[0]

    assert (first.output.quantization, first.input(1).quantization) == (learned, weight_qparams)
    np.testing.assert_array_equal(first.input(1).data, steps)
    assert case.sqnr(quantized) > 20


def test_a_difference_within_noise_does_not_decide():
    noise = np.exp(normal(20, 1))
    before = Score(np.ones((20, 1)), noise)
    unclear = Score(before.signal, noise * np.resize([[0.5], [1.9]], (20, 1))).gain_over(before)
    worse, better = (Score(before.signal, noise * factor).gain_over(before) for factor in (1.2, 0.8))
    usual, long_shot = Trial("usual", {}), Trial("long shot", {}, needs_proof=True)

    assert [usual.passes(gain) for gain in (worse, unclear, better)] == [False, True, True]
    assert [long_shot.passes(gain) for gain in (worse, unclear, better)] == [False, False, True]


def test_a_guard_may_cost_its_allowed_loss_and_no_more():
    guard = Trial("guard", {}, allowed_loss_db=0.5)

    assert guard.passes(Gain(-0.4, standard_error=0.01))
    assert not guard.passes(Gain(-0.6, standard_error=0.01))


def test_min_max_is_chosen_when_nothing_beats_it():
    case = Case(graph_of(lambda b, x: b.reshape(x, (144, 8))), lambda rng, tensor: rng.integers(256, size=tensor.shape))
    choices = case.quantize().choices

    assert [choice.method for choice in choices if choice.kept] == ["min/max"]
    assert "8 held-out samples" in choices[0].reason


def test_min_max_still_leaves_the_outputs_headroom(monkeypatch):
    monkeypatch.setattr("edgetpu_pipeline.quantize.search.trials", lambda *arguments: [])
    case = Case(
        graph_of(
            lambda b, x: b.conv(b.conv(x, normal(8, 1, 1, 8), activation="RELU"), normal(3, 1, 1, 8)), (1, 1, 1, 8)
        )
    )
    result = case.quantize()

    assert [choice.method for choice in result.choices if choice.kept] == ["min/max", "output headroom"]
    assert result.graph.outputs[0].quantization.scale > made(case).graph.outputs[0].quantization.scale


def test_held_out_samples_are_not_calibrated_on():
    samples = Case(graph_of(swish)).samples
    calibration, held_out = ([entry.name for entry in part.entries] for part in split_holdout(samples))

    assert len(held_out) == 8
    assert sorted(calibration + held_out) == sorted(entry.name for entry in samples.entries)


def test_the_same_inputs_give_the_same_bytes():
    case = Case(
        graph_of(
            lambda b, x: b.conv(hard_swish(b, b.conv(x, normal(16, 3, 3, 8))), normal(4, 1, 1, 16)), (1, 32, 32, 8)
        )
    )

    assert write_graph(case.quantize("best").graph) == write_graph(case.quantize("best").graph)


def separable(gains, biases):
    def build(b, x):
        x = b.conv(x, normal(8, 1, 1, 8) * np.reshape(gains, (8, 1, 1, 1)), biases, activation="RELU")
        x = b.conv(x, normal(1, 3, 3, 8), np.full(8, 0.5), depthwise=True, activation="RELU")
        return b.conv(x, normal(4, 1, 1, 8))

    return Case(graph_of(build), lambda rng, tensor: rng.integers(-128, 128, tensor.shape) / 64)


def test_dead_channels_lend_their_levels_to_live_ones():
    case = separable([1, 1, 1, 0, 0, 0, 0, 0], [0, 0, 0, -1, -1, -1, 0, 0])
    run = Interpreter(made(case, use_spares=True).reference)

    assert closeness(case.expected()[0], stacked([run(sample.arrays) for sample in case.unseen])[0]) > 45
    assert gain(case, use_spares=True, correct_bias=True) > gain(case, correct_bias=True) + 0.5


def test_a_channel_that_is_only_quiet_is_not_taken_for_dead():
    case = separable(np.ones(8), [0, 0, 0, 0, 0, 0, 0, -20])

    assert made(case, use_spares=True).reference.operators == case.graph.operators


def test_gptq_keeps_compensated_weights_within_int8():
    # The second weight is rounded first, and its error pushes the first past the end of the range.
    covariance = np.array([[[1.0, 3.0], [3.0, 10.0]]])
    weights = np.array([[[127, -127], [0.4, -0.4]]], np.float32)

    assert round_gptq(weights, covariance).tolist() == [[[127, -127], [0, 0]]]
