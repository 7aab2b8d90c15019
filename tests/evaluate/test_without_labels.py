"""The gates that need no labels, and the one on a source that does not work."""

import numpy as np
import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.box_counts import BoxCounter
from edgetpu_pipeline.evaluate.estimate_gates import estimated_drop_gate
from edgetpu_pipeline.evaluate.gates import accuracy_gates
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import Builder, Tensor, write_graph
from edgetpu_pipeline.recipe.gates import GatesSection
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.estimate import Estimate, LossEstimate
from tests.evaluate.test_detection import DECODER, OBJECTS, detected, output_for
from tests.helpers.datasets import opened, recipe_of, shaped_model
from tests.helpers.scoring import scored

CLASSES = np.arange(40) % 4
SURE = 10 * np.eye(4)[CLASSES]


def gates(evaluation, **limits):
    return {gate.name: gate for gate in accuracy_gates(evaluation.accuracy, GatesSection(**limits))}


def compared(tmp_path, source, built, **arrays):
    np.savez(tmp_path / "set.npz", **{name: np.asarray(values) for name, values in arrays.items()})
    keys = {"eval": tmp_path / "set.npz", "preprocess__arrays": "values"}
    return evaluate(Built(write_graph(built)), source, opened(tmp_path, source, **keys), recipe_of(**keys))


def test_the_limit_applies_to_an_estimate_that_says_what_it_is(tmp_path):
    result = scored(tmp_path, SURE, answers=np.eye(4)[np.r_[CLASSES[:36], 0, 0, 0, 0] % 4], ending="SOFTMAX")
    gate, (loss,) = gates(result)["accuracy_drop"], result.accuracy.estimate.losses
    assert (gate.status, gate.figure.value) == ("failed", pytest.approx(7.5, abs=0.1))
    assert loss.interval[0] < 5 and loss.interval[1] > 10 and "Estimated without labels" in gate.message
    assert gates(result, max_accuracy_drop=8)["accuracy_drop"].status == "passed"


@pytest.mark.parametrize(("lead", "status"), [(0, "not_checked"), (0.6, "failed")], ids=["untrained", "cosine head"])
def test_an_untrained_source_has_no_accuracy_to_lose(tmp_path, lead, status):
    random = np.random.default_rng(0)
    own = random.normal(0, 0.1, (20, 1000)) + lead * np.eye(20, 1000)
    result = scored(tmp_path, own, answers=own + random.normal(0, 0.2, own.shape))
    assert gates(result)["accuracy_drop"].status == status


@pytest.mark.parametrize(
    ("drop", "low", "status"), [(2, 0, "passed"), (2.5, 1, "not_checked"), (2.5, 2.1, "failed"), (3.1, 0, "failed")]
)
def test_an_estimate_over_the_limit_never_passes(drop, low, status):
    loss = LossEstimate(output="y", kind="classes", drop=Figure(value=drop, provenance="cpu"), interval=(low, 9))
    assert estimated_drop_gate(Estimate(losses=(loss,)), 20, 2).status == status


@pytest.mark.parametrize(("drop", "status"), [(0, "not_checked"), (9, "not_checked"), (11, "failed")])
def test_a_few_samples_show_only_gross_damage(drop, status):
    loss = LossEstimate(output="y", kind="classes", drop=Figure(value=drop, provenance="cpu"))
    assert estimated_drop_gate(Estimate(losses=(loss,)), 2, 2).status == status


def test_samples_that_all_get_one_class_verify_nothing(tmp_path):
    gate = gates(scored(tmp_path, SURE[::4] + np.arange(10)[:, np.newaxis], ending="SOFTMAX"))["accuracy_drop"]
    assert gate.status == "not_checked" and "the same class" in gate.message


def test_coordinates_agree_by_value(tmp_path):
    points = np.linspace(20, 170, 40) + np.random.default_rng(0).normal(0, 5, (20, 40))
    assert scored(tmp_path, points, span=(0, 192)).accuracy.outputs[0].agreement_of == "values"


def two_heads(gain):
    build, x = Builder(), Tensor("x", (1, 4))
    return build.graph([x], [build.unary("SOFTMAX", x, beta=1.0), build.binary("MUL", x, [gain], Tensor("b", (1, 4)))])


def test_labels_for_one_output_do_not_excuse_another(tmp_path):
    result = compared(tmp_path, two_heads(1.0), two_heads(0.5), x=SURE.astype(np.float32), labels=CLASSES)
    gate = gates(result)["accuracy_drop"]
    assert result.accuracy.metrics[0].drop.value == 0
    assert gate.status == "failed" and " of b " in gate.message


def arg_max(bias):
    build, x, y = Builder(), Tensor("x", (1, 4)), Tensor("y", (1,), "int32")
    build.append("ARG_MAX", [build.binary("ADD", x, bias), build.constant(1, "int32")], [y], output_type=2)
    return build.graph([x], [y])


@pytest.mark.parametrize(("margin", "status"), [(0.01, "passed"), (5, "failed")])
def test_class_numbers_are_judged_by_the_scores_behind_them(tmp_path, margin, status):
    scores = np.concatenate([SURE[:30], np.tile([5 + margin, 5, 0, 0], (10, 1))]).astype(np.float32)
    result = compared(tmp_path, arg_max([0.0] * 4), arg_max([0, 1.1 * margin, 0, 0]), x=scores)
    assert (result.accuracy.outputs[0].agreement.value, gates(result)["accuracy_drop"].status) == (75, status)


def weighted_sum(weight):
    build, wide, narrow = Builder(), Tensor("wide", (1, 8)), Tensor("narrow", (1, 8))
    return build.graph([wide, narrow], [build.binary("ADD", wide, build.binary("MUL", narrow, [weight]))])


@pytest.mark.parametrize(("weight", "status"), [(0.1, "passed"), (0.0, "failed")])
def test_each_input_that_moves_the_source_must_move_the_build(tmp_path, weight, status):
    wide, narrow = np.random.default_rng(0).normal(0, 1, (2, 30, 8)).astype(np.float32)
    result = compared(tmp_path, weighted_sum(0.1), weighted_sum(weight), wide=wide, narrow=narrow)
    assert (gates(result)["accuracy_drop"].status, gates(result)["input_response"].status) == ("passed", status)
    assert [each.input for each in result.accuracy.estimate.inputs if each.ignored] == ["narrow"] * (not weight)
    assert "input_response" not in gates(result, allow_ignored_inputs=True)


def test_boxes_are_counted_for_each_class(tmp_path):
    stray = (2, 120, 10, 160, 40)
    boxes = detected(tmp_path, None, [(OBJECTS[0], stray)] * 3 + [OBJECTS] * 9).accuracy.estimate.boxes
    counts = {each.name: (each.found, each.missed, each.false) for each in (boxes.total, *boxes.classes)}
    assert counts == {"all": (21, 3, 3), "zebra": (12, 0, 0), "ant": (9, 3, 0), "moth": (0, 0, 3)}
    assert boxes.total.confidence_shift.value == pytest.approx(-0.9 * 3 / 24)


def test_a_detector_must_find_half_of_the_boxes_at_the_threshold(tmp_path):
    result = detected(tmp_path, None, [()] * 7 + [OBJECTS] * 5)
    gate = gates(result)["boxes_found"]
    assert (gate.status, gate.figure.value) == ("failed", pytest.approx(100 * 10 / 24))
    assert gates(result, min_boxes_found=40)["boxes_found"].status == "passed"


@pytest.mark.parametrize(("threshold", "counts"), [(0.25, (1, 0)), (0.5, (0, 1))])
def test_boxes_count_from_the_users_threshold(threshold, counts):
    counter, output = BoxCounter(DECODER, threshold), output_for(OBJECTS[:1])[np.newaxis]
    counter.add((output,), (np.where(output == np.float32(0.9), 0.4, output),))
    total = counter.result(str, "cpu").total
    assert (total.found, total.missed, total.confidence_shift.value) == (*counts, pytest.approx(-0.5))


def test_a_detector_that_goes_from_zero_to_zero_fails(tmp_path):
    result = detected(tmp_path, "yolo", [()] * 12, wanted=())
    assert (gates(result)["source_accuracy"].status, gates(result)["accuracy_drop"].status) == ("failed", "not_checked")
    assert "preprocessing" in gates(result)["source_accuracy"].message
    assert "source_accuracy" not in gates(result, allow_poor_source=True)


def test_without_labels_a_detector_that_finds_nothing_verifies_nothing(tmp_path):
    assert gates(detected(tmp_path, None, [()] * 12, wanted=()))["accuracy_drop"].status == "not_checked"


def test_impossible_boxes_fail_without_labels(tmp_path):
    huge = [(0, -200, -200, 400, 400)]
    assert "impossible" in gates(detected(tmp_path, None, [huge] * 12, wanted=huge))["source_accuracy"].message


@pytest.mark.parametrize(
    ("labels", "said", "cause"),
    [
        ((CLASSES + np.arange(40) // 4) % 4, CLASSES, "guessing"),
        (np.arange(80) % 4 == 0, np.zeros(80, int), "guessing"),
        (CLASSES % 3, CLASSES % 3 + 1, "off by one"),
    ],
    ids=["unrelated", "always the commonest", "shifted"],
)
def test_a_classifier_near_chance_fails(tmp_path, labels, said, cause):
    result = scored(tmp_path, np.eye(4)[said], labels=labels.astype(int))
    assert cause in gates(result)["source_accuracy"].message


def test_a_source_far_below_its_build_fails(tmp_path):
    half_right = np.where(np.arange(40) < 20, CLASSES, (CLASSES + 2) % 4)
    assert "source_accuracy" not in gates(scored(tmp_path, np.eye(4)[half_right], labels=CLASSES))
    result = scored(tmp_path, np.eye(4)[half_right], labels=CLASSES, answers=SURE)
    assert "far worse than the build's 100.0 %" in gates(result)["source_accuracy"].message


@pytest.mark.parametrize(("name", "ending", "cause"), [("z", "RELU", "no output"), (None, "LOGISTIC", "already")])
def test_logits_must_name_an_output_that_can_hold_them(tmp_path, name, ending, cause):
    model = shaped_model(ending=ending)
    with pytest.raises(InputError, match=cause):
        opened(tmp_path, model, evaluate__logits=[name or model.public_name(model.outputs[0])])
