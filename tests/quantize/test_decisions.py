"""The quantizer keeps what a user sees: scores at a threshold, and ranges that a few samples cannot ruin."""

from dataclasses import replace

import numpy as np
import pytest

from edgetpu_pipeline import Recipe
from edgetpu_pipeline.build import build_edgetpu
from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.heads import Head, describe_heads
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.losses import OutputFacts
from edgetpu_pipeline.evaluate.losses.logits import mask_logits, score_logits
from edgetpu_pipeline.graph import Builder, Tensor, load_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.qparams import span
from edgetpu_pipeline.quantize.candidates import Candidates, Methods
from edgetpu_pipeline.quantize.logits import with_sigmoids
from edgetpu_pipeline.quantize.objective import OutputUse
from edgetpu_pipeline.quantize.saturation import live_ranges
from edgetpu_pipeline.quantize.scoring import Score
from edgetpu_pipeline.quantize.search import Trial
from edgetpu_pipeline.rewrites.tail.narrow_channels import widen_narrow_channels
from tests.helpers.quantizing import Case, closeness, kinds, normal, stacked
from tests.helpers.samples import samples_of

SHAPE = (1, 12, 12, 8)


def graph_of(build, shape=SHAPE):
    builder, x = Builder("layer"), Tensor("x", shape)
    return builder.graph([x], [build(builder, x)])


def made(case, **methods):
    feeds = Feeds(case.samples, ModelInputs.unquantized(case.inputs))
    return Candidates(case.graph, case.tail, feeds).make(Methods(**methods))


def is_equivalent(case, candidate):
    run = Interpreter(candidate.reference)
    return closeness(case.expected()[0], stacked([run(sample.arrays) for sample in case.unseen])[0]) > 80


def before_a_sigmoid(body, draw=None):
    return Case(body, draw, tail=graph_of(lambda b, x: b.unary("LOGISTIC", x), body.outputs[0].shape))


def use_of(case, **facts):
    return OutputUse(OutputFacts(describe_heads(case.graph, case.inputs), **facts))


def test_scores_that_the_tail_joins_with_boxes_and_parts_again_are_bounded_alone():
    builder, boxes, scores = Builder(), Tensor("boxes", (1, 4, 4, 4)), Tensor("scores", (1, 4, 4, 3))
    rows = builder.reshape(builder.concat([boxes, scores], 3), (1, 16, 7))
    parts = builder.slice(rows, 2, 0, 4), builder.unary("LOGISTIC", builder.slice(rows, 2, 4, 7))
    tail = builder.graph([boxes, scores], [builder.concat(parts, 2)])
    builder, x = Builder(), Tensor("x", (1, 4, 4, 2))
    body = builder.graph([x], [builder.conv(x, normal(count, 1, 1, 2)) for count in (4, 3)])

    live = live_ranges(body, tail, {})

    assert live[body.outputs[0]] == (-np.inf, np.inf)
    assert live[body.outputs[1]] == pytest.approx((-8.5, 8.5), abs=0.1)


def test_extremes_of_the_background_are_clipped_where_that_saves_the_scores():
    def draw(rng, tensor):
        is_background = rng.random(tensor.shape[:3]) < 0.9
        level = np.where(is_background, -rng.uniform(0.2, 4, is_background.shape), 0)
        return level[..., None] * [1, 0] + rng.normal(size=tensor.shape) * [0, 1]

    def build(b, x):
        hidden = b.conv(x, np.array([[127, 2], [127, -1]], np.float32)[:, None, None])
        return b.reshape(b.conv(hidden, np.array([[[[1.27, -0.3]]]], np.float32)), (1, 144, 1))

    case = Case(graph_of(build, (1, 12, 12, 2)), draw)
    use = use_of(case, logits=frozenset({0}))
    firing = case.expected()[0] > -2
    errors = {
        effort: np.abs(case.outputs(case.quantize(effort, use).graph)[0] - case.expected()[0])[firing].mean()
        for effort in ("fast", "default")
    }

    assert errors["default"] < errors["fast"] / 3


def test_a_level_that_never_fired_in_calibration_can_still_give_a_high_score():
    case = before_a_sigmoid(graph_of(lambda b, x: b.conv(x, normal(4, 1, 1, 8), np.full(4, -14.0))))
    low, high = span(case.quantize().graph.outputs[0])

    assert case.expected()[0].max() < 2
    assert low > -9 and high > 5


@pytest.mark.parametrize(("logits", "widest"), [(frozenset({0}), 18), (frozenset(), 2000)])
def test_an_output_is_bounded_only_if_it_is_declared_as_logits(logits, widest):
    case = Case(graph_of(lambda b, x: b.conv(x, normal(2, 1, 1, 8) * 50)))
    low, high = span(case.quantize("fast", use_of(case, logits=logits)).graph.outputs[0])

    assert widest / 4 < high - low < widest


def anchors(make):
    return [[make(np.random.default_rng(seed).standard_normal((1, 200, 3)))] for seed in range(8)]


@pytest.mark.parametrize(
    ("answers", "found"),
    [
        (anchors(lambda x: 4 * x - 9), {0}),
        (anchors(lambda x: 20 * x), set()),  # Offsets.
        (anchors(lambda x: -20 * np.abs(x) - 1), set()),  # Decibels.
    ],
)
def test_logits_of_anchors_are_inferred(answers, found):
    assert score_logits([Head(0, "y", "other", 0)], answers) == found


@pytest.mark.parametrize(
    ("make", "found"),
    [
        (lambda distance: np.where(distance < 8, 60.0, -20.0), {0}),
        (lambda distance: 8 - distance, set()),  # A signed distance.
        (lambda distance: distance, set()),  # A depth.
    ],
)
def test_logits_of_a_mask_are_inferred(make, found):
    distance = np.hypot(*np.mgrid[-32:32, -32:32]).reshape(1, 64, 64, 1)

    assert mask_logits([Head(0, "y", "map", 1, dense=True)], [[make(distance)]]) == found


def test_a_term_of_a_clamped_sum_stays_within_what_matters_after_equalization():
    def build(b, x):
        x = b.conv(x, normal(8, 1, 1, 8) * np.geomspace(0.05, 2, 8).reshape(8, 1, 1, 1), activation="RELU6")
        term = b.conv(x, normal(8, 1, 1, 8) * 0.02, np.resize([-30.0, 0], 8))
        return b.conv(b.binary("ADD", x, term, activation="RELU6"), normal(4, 1, 1, 8))

    case = Case(graph_of(build))
    bounded, plain = (made(case, equalization=1.0, clip_saturated=clips).graph for clips in (True, False))

    assert span(bounded.operators[1].output)[0] == pytest.approx(-6, abs=0.1)
    assert case.sqnr(bounded) > case.sqnr(plain) + 1


@pytest.mark.parametrize(("reader", "added"), [((4, 1, 1, 8), 0), ((4, 3, 3, 8), 1)])
def test_centring_keeps_the_function_and_narrows_channels_that_lie_apart(reader, added):
    offsets = np.linspace(-100, 100, 8)

    def build(b, x):
        x, weights = b.conv(x, normal(8, 1, 1, 8), offsets), normal(8, 1, 1, 8) / 3
        x = b.binary("ADD", x, b.conv(x, weights, -weights[:, 0, 0] @ offsets))
        weights = normal(4, 1, 1, 8)
        y = b.conv(x, weights, -weights[:, 0, 0] @ offsets)
        return b.binary("ADD", y, b.conv(x, normal(*reader, seed=1) / 1000))

    case = Case(graph_of(build))
    centred = made(case, centre=True)

    assert is_equivalent(case, centred)
    assert len(centred.graph.operators) == len(case.graph.operators) + added
    assert case.sqnr(centred.graph) > case.sqnr(made(case).graph) + 10


def test_one_huge_weight_does_not_round_away_those_that_decide():
    weights = np.array([-600, 1.5, -1.5, 1, -1, 2, -2, 1.2], np.float32).reshape(1, 1, 1, 8)

    def draw(rng, tensor):
        return rng.standard_normal(tensor.shape) * [0, 1, 1, 1, 1, 1, 1, 1] + [rng.random() < 0.5, *[0] * 7]

    case = before_a_sigmoid(graph_of(lambda b, x: b.conv(x, weights, np.full(1, -3.0))), draw)
    split, wanted = made(case, clip_saturated=True), case.expected()[0]

    assert is_equivalent(case, split)
    assert kinds(split.graph) == ["CONV_2D", "CONV_2D", "ADD"]
    assert np.abs(case.outputs(split.graph)[0] - wanted)[np.abs(wanted) < 3].mean() < 0.15


def test_ordinary_weights_of_logits_are_not_split():
    case = before_a_sigmoid(graph_of(lambda b, x: b.conv(x, normal(4, 1, 1, 8), np.full(4, -6.0))))

    assert kinds(case.quantize().graph) == ["CONV_2D"]


def test_confidence_correction_removes_the_shift_where_scores_fire():
    def build(b, x):
        # The small weights all round down, which costs most where the input is large, as it is where scores fire.
        weights = np.concatenate([[127], np.full(63, 1.4)]).reshape(1, 1, 1, 64) / 127
        return b.conv(b.conv(x, np.r_[0, np.ones(63)].reshape(64, 1, 1, 1)), weights, np.full(1, -8.0))

    case = before_a_sigmoid(
        graph_of(build, (1, 12, 12, 1)), lambda rng, t: np.where(rng.random(t.shape) < 0.05, rng.uniform(12, 14), 0.0)
    )
    wanted = case.expected()[0]
    before, after = (
        (case.outputs(made(case, correct_confidence=corrects).graph)[0] - wanted)[wanted > -1].mean()
        for corrects in (False, True)
    )

    assert before < -2
    assert abs(after) < 0.15


def with_scaled_samples(case, factors):
    rows = [[sample.arrays[0] * np.float32(factors.get(at, 1))] for at, sample in enumerate(case.samples)]
    case.samples = samples_of(case.inputs, rows)
    return [case.samples.entries[at].name for at in factors]


def regressor():
    return graph_of(lambda b, x: b.dense(b.dense(x, normal(16, 8), activation="RELU"), normal(3, 16)), (1, 8))


def test_outlier_samples_are_rejected_and_named():
    case = Case(regressor())
    names = with_scaled_samples(case, {3: 300, 17: 100})
    result = case.quantize(use=use_of(case))
    (notice,) = result.notices

    assert (notice.code, notice.level) == ("outlier_samples", "warning")
    assert f"2 outlier samples ({names[0]}, {names[1]})" in notice.message
    assert case.sqnr(result.graph) > 30 > 10 > case.sqnr(case.quantize().graph)


def test_rare_large_samples_are_kept_where_the_others_can_afford_them():
    case = Case(regressor())
    with_scaled_samples(case, dict.fromkeys((3, 17, 21), 10))
    result = case.quantize(use=use_of(case))

    assert [notice.code for notice in result.notices] == ["outlier_samples_kept"]
    assert span(result.graph.inputs[0])[1] > 10


def test_samples_whose_loudness_varies_widely_are_no_outliers():
    case = Case(regressor(), lambda rng, tensor: rng.standard_normal(tensor.shape) * rng.lognormal(0, 1.5))

    assert case.quantize(use=use_of(case)).notices == ()


def test_a_clear_change_of_the_loss_overrules_the_sqnr_and_an_unclear_one_does_not():
    ones, trial = np.ones((20, 1)), Trial("method", {})
    best = Score(ones, ones, ones)
    unclear = np.resize([[0.2], [2.2]], (20, 1))

    assert not trial.verdict(Score(ones, ones / 2, ones * 1.5), best, "samples")[0]
    assert trial.verdict(Score(ones, ones * 2, ones / 2), best, "samples")[0]
    assert trial.verdict(Score(ones, ones / 2, unclear), best, "samples")[0]
    assert not trial.verdict(Score(ones, ones * 2, 2 - unclear), best, "samples")[0]


def built(keys):
    report = build_edgetpu(Recipe.load(".", {"quantize.effort": "fast", **keys}))
    return report, load_graph(Recipe.load(".").out / "colours_quant.tflite")


def test_a_recipe_overrides_the_range_of_a_layer(project):
    _, graph = built({"quantize.ranges": {"middle": [0, 5.1]}})
    (middle,) = (op for op in graph.operators if op.kind == "DEPTHWISE_CONV_2D")

    assert span(middle.output) == pytest.approx((0, 5.1))


def test_a_recipe_keeps_the_last_layers_on_the_host(project):
    report, graph = built({"output.tail_from": "head"})

    assert set(kinds(graph)) == {"QUANTIZE", "CONV_2D", "DEPTHWISE_CONV_2D"}
    assert [each.layers for each in report.rewrites if each.name == "tail-stated"] == [("head",)]
    assert report.accuracy.outputs[0].agreement.value == 100


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"quantize.ranges": {"midle": [0, 1]}}, "no such layer"),
        ({"quantize.ranges": {"scores": [0, 1]}}, "fixed by the int8 kernel of SOFTMAX"),
        ({"quantize.ranges": {"middle": [1, 2]}}, "with 0 between"),
        ({"output.tail_from": "stem"}, "leave none for the Edge TPU"),
        ({"output.tail_from": "tail"}, "no such layer"),
        ({"output.tail_from": "head", "output.tail": "none"}, "should not have both"),
    ],
)
def test_a_bad_override_is_refused(project, keys, message):
    with pytest.raises(InputError, match=message):
        built(keys)


def with_a_delicate_head():
    """The answer is a small difference between large features, which 8 bits round away."""

    def build(b, x):
        x = b.reduce("MEAN", b.conv(x, normal(16, 3, 3, 8), activation="RELU"), (1, 2))
        b.origin = "head"
        common = np.tile(normal(1, 1, 1, 16) * 40, (2, 1, 1, 1))
        x = b.conv(x, common + normal(2, 1, 1, 16))
        return b.conv(x, np.array([1.0, -1.0]).reshape(1, 1, 1, 2))

    return Case(graph_of(build))


def test_a_small_head_that_loses_too_much_moves_to_the_tail():
    case = with_a_delicate_head()
    whole, split = (case.quantize("fast", replace(use_of(case), most_loss=limit)) for limit in (None, 2.0))
    run, wanted = Interpreter(split.longer_tail), case.expected()[0]
    given = stacked([run([features]) for features in case.outputs(split.graph)[0]])[0]

    assert (whole.longer_tail, kinds(split.longer_tail)[-2:]) == (None, ["CONV_2D", "CONV_2D"])
    assert [notice.code for notice in split.notices] == ["head_in_float"]
    assert np.std(given - wanted) < 0.1 * np.std(wanted) < np.std(case.outputs(whole.graph)[0] - wanted) / 2


def test_a_head_stays_on_the_edge_tpu_while_the_loss_is_within_the_limit():
    case = with_a_delicate_head()

    assert case.quantize("fast", replace(use_of(case), most_loss=100.0)).longer_tail is None


@pytest.mark.parametrize("by_point", [True, False])
def test_the_visibility_of_landmarks_gets_a_scale_of_its_own(by_point):
    fields = np.tile([100.0, 120.0, 0.0], (6, 1))
    biases = (fields if by_point else fields.T).ravel()
    graph = graph_of(lambda b, x: b.dense(x, normal(18, 64) * 2, biases), (1, 64))
    feeds = [sample.arrays for sample in Case(graph, lambda rng, x: rng.normal(0, 0.06, x.shape), count=8).samples]
    widened, (undo,) = widen_narrow_channels(graph, (), feeds)

    np.testing.assert_array_equal(undo.input(1).values.ravel() < 1 / 8, biases == 0)
    np.testing.assert_allclose(Interpreter(widened)(feeds[0])[0], Interpreter(graph)(feeds[0])[0], atol=1e-4)


def test_boxes_get_their_range_from_where_scores_fire():
    builder, x = Builder("head"), Tensor("x", (1, 12, 12, 2))
    logits = builder.conv(x, np.array([-10.0, 0]).reshape(1, 1, 1, 2), np.full(1, 2.0))
    boxes = builder.conv(x, np.array([900.0, 20]).reshape(1, 1, 1, 2))
    body = builder.graph([x], [logits, boxes])

    def draw(rng, tensor):
        return np.stack([rng.random(tensor.shape[:3]) < 0.9, rng.random(tensor.shape[:3])], axis=-1)

    case = Case(body, draw, tail=with_sigmoids(body, None, {0}))

    assert span(made(case).graph.outputs[1])[1] > 900
    assert span(made(case, box_ranges=True).graph.outputs[1]) == pytest.approx((0, 30), abs=0.1)
