import numpy as np
import pytest

from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.intervals import PairedTotals, central_interval, proportion_interval
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import Builder, Tensor, write_graph
from edgetpu_pipeline.support.sqnr import sqnr_db
from tests.helpers.datasets import codes, opened, recipe_of, write_image, write_text
from tests.helpers.scoring import echo_model, figures, scored

TEN = np.eye(10)


def test_sqnr_is_always_finite():
    assert [sqnr_db(100, 1), sqnr_db(0, 0), sqnr_db(0, 1), sqnr_db(1, float("inf"))] == [20, 100, -100, -100]


def test_top_1_top_5_and_agreement(tmp_path):
    answers = TEN.copy()
    answers[3], answers[9] = TEN[0] * 2 + TEN[3], 1 - TEN[9]
    result = scored(tmp_path, TEN, labels=np.arange(10), answers=answers)
    assert figures(result) == {"top-1": (100, 80), "top-5": (100, 90)}
    (output,), worst = result.accuracy.outputs, result.accuracy.worst_samples[0]
    assert (output.agreement.value, output.sqnr.value) == (80, pytest.approx(10 * np.log10(10 / 14)))
    assert (worst.name, worst.truth.text, worst.built.text) == ("set.npz[9]", "class 9", "class 0 (1.00)")


def test_one_score_is_two_classes(tmp_path):
    result = scored(tmp_path, [[-2], [0.3], [1], [-0.3]], labels=[0, 1, 1, 1], ending="LOGISTIC")
    assert figures(result) == {"top-1": (75, 75)}


def test_without_labels_the_reference_is_the_truth(tmp_path):
    result = scored(tmp_path, TEN, answers=TEN[[1, *range(1, 10)]], ending="SOFTMAX")
    assert (result.accuracy.metrics[0].against, figures(result)["top-1"]) == ("reference", (100, 90))


def test_labels_that_are_off_by_one_are_named(tmp_path):
    (notice,) = (n for n in scored(tmp_path, TEN[1:], labels=np.arange(9)).notices if n.code != "set_too_small")
    assert "--label-offset=1" in notice.remedy


def test_a_set_is_too_small_until_its_interval_clears_the_limit(tmp_path):
    assert "set_too_small" in codes(scored(tmp_path, TEN, labels=np.arange(10)).notices)
    assert not scored(tmp_path, np.tile(TEN, (20, 1)), labels=np.arange(200) % 10).notices


def test_intervals_cover_the_true_drop():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        lost, gained, _ = random.multinomial(150, [0.06, 0.03, 0.91])
        low, high = proportion_interval(lost, gained, 150)
        covered.append(low <= 3 <= high)
    assert 0.92 <= np.mean(covered) <= 0.99


def test_the_bootstrap_is_paired_beyond_its_buckets():
    random, totals = np.random.default_rng(0), PairedTotals()
    for difficulty in random.normal(0, 100, 2500):
        totals.add((difficulty, 1), (difficulty - random.normal(1, 1), 1))
    reference, built, (low, high) = totals.compare(lambda sums: sums[..., 0] / sums[..., 1])
    assert low < reference - built < high
    assert high - low == pytest.approx(2 * 1.96 / 50, rel=0.2)


def test_mae_and_rmse(tmp_path):
    labels = np.array([[0.5], [2.5]] * 4)
    result = scored(tmp_path, labels + 0.1, labels=labels, answers=labels + np.array([[0.0], [0.4]] * 4))
    expected = {"relative MAE": (10, 20), "MAE": (0.1, 0.2), "RMSE": (0.1, 0.08**0.5)}
    assert figures(result) == {name: pytest.approx(pair, rel=1e-5) for name, pair in expected.items()}
    first = result.accuracy.metrics[0]
    assert first.drop_interval[0] < first.drop.value == pytest.approx(10, rel=1e-5)


def test_the_users_metric_comes_first(tmp_path):
    code = "def margin(outputs, label):\n    return {'margin': outputs[0][0, label], 'one': 1}"
    function = f"{write_text(tmp_path / 'own.py', code)}:margin"
    result = scored(tmp_path, TEN, labels=np.arange(10), answers=TEN / 4, evaluate__metric=function)
    assert list(figures(result).items())[:2] == [("margin", (1, 0.25)), ("one", (1, 1))]


@pytest.mark.parametrize(("body", "message"), [("label / 0", "ZeroDivisionError"), ("'good'", "returned 'good'")])
def test_a_faulty_metric_is_bad_input(tmp_path, body, message):
    function = f"{write_text(tmp_path / 'own.py', f'def f(outputs, label): return {body}')}:f"
    with pytest.raises(InputError, match=message):
        scored(tmp_path, TEN, labels=np.arange(10), evaluate__metric=function)


def test_a_runner_that_stops_early_or_gives_nan_is_an_error(tmp_path):
    with pytest.raises(InputError, match="NaN"):
        scored(tmp_path, TEN, answers=TEN * np.nan)
    model, keys = echo_model((1, 10)), {"eval": tmp_path / "set.npz"}
    with pytest.raises(ToolError, match="no answer"):
        evaluate(Built(write_graph(model)), model, opened(tmp_path, model, **keys), recipe_of(**keys), lambda _: [])


def colour_segmenter(channels_first):
    """Its classes are red, green and blue."""
    builder, x = Builder(), Tensor("x", (1, 16, 16, 3))
    y = builder.unary("SOFTMAX", x, beta=1.0)
    return builder.graph([x], [builder.transpose(y, (0, 3, 1, 2)) if channels_first else y])


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
def test_iou_is_measured_on_the_picture(tmp_path, resize, channels_first):
    """Red to column 16 and green to 32, where the mask has green to 40; blue beyond, and one row that is ignored."""
    columns = np.arange(64)
    write_image(
        tmp_path / "set/images/a.png", np.tile(np.eye(3, dtype=np.uint8)[np.minimum(columns // 16, 2)] * 9, (32, 1, 1))
    )
    mask = np.tile(np.digitize(columns, [16, 40]).astype(np.uint8), (32, 1))
    mask[0] = 255
    write_image(tmp_path / "set/masks/a.png", mask)
    keys, reference = {"eval": tmp_path / "set", "preprocess__resize": resize}, colour_segmenter(channels_first)
    built = Built(write_graph(colour_segmenter(False)), transposed_outputs=(0,) if channels_first else ())
    accuracy = evaluate(built, reference, opened(tmp_path, reference, **keys), recipe_of(**keys)).accuracy
    ious = {metric.name: metric.built.value for metric in accuracy.classes}
    expected = (
        {"class 1": 100 * 16 / 24, "class 2": 50}
        if resize == "crop"
        else {"class 0": 100, "class 1": 100 * 16 / 24, "class 2": 75}
    )
    assert ious == pytest.approx(expected)
    assert (accuracy.metrics[0].name, accuracy.metrics[0].built.value) == (
        "mIoU",
        pytest.approx(np.mean([*ious.values()])),
    )
    assert accuracy.outputs[0].agreement.value == 100
    assert accuracy.worst_samples[0].picture_jpeg and accuracy.worst_samples[0].truth.mask_png


def test_a_segmenter_whose_input_is_plain_values_is_scored(tmp_path):
    values = np.random.default_rng(0).normal(size=(4, 8, 8, 1))
    result = scored(tmp_path, values, labels=(values > 0).astype(np.uint8), ending="LOGISTIC", preprocess__arrays=None)
    assert figures(result)["IoU"] == (100, 100)
    assert result.accuracy.outputs[0].agreement_of == "decisions"


def test_an_interval_is_not_moved_off_the_rounds_to_suit_the_measurement():
    assert central_interval(np.linspace(-1, 1, 201), -3, samples=100) == pytest.approx((-3, 0.95))
    assert central_interval(np.linspace(-1, 1, 201), 0, samples=3) is None
