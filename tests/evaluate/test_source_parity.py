import numpy as np
import pytest

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.source_parity import Answers, compare_output, parity_gate
from edgetpu_pipeline.records.accuracy import SourceParity

SCORES = Head(0, "scores", "vector", 10)
STEP = 0.1


def gate(output, limit=None):
    return parity_gate(SourceParity(framework="theirs", subject="built", samples=32, outputs=(output,)), limit)


def roundings(seed, shape=(32, 1, 10), noise=3.0):
    """A network's values, and two faithful roundings of it, `noise` steps away."""
    rng = np.random.default_rng(seed)
    exact = rng.normal(0, 4, shape)
    return exact, *(STEP * np.rint(exact / STEP + rng.normal(0, noise, shape)) for _ in range(2))


def test_the_figures_are_in_steps():
    theirs = np.tile(np.arange(10.0), (4, 1, 1))
    ours = theirs.copy()
    ours[0, 0, 8] += 15 * STEP  # Overtakes the best class.
    ours[1, 0, 0] -= 5 * STEP
    found = compare_output(Answers(theirs, ours, theirs), SCORES, STEP, is_selected=False)

    figures = (found.largest, found.mean, found.identical, found.top_1, found.top_5)
    assert [figure.value for figure in figures] == pytest.approx([15, 0.5, 95, 75, 100])


def test_either_of_two_tied_classes_is_the_frameworks_answer():
    theirs, ours = np.zeros((2, 1, 1, 10))
    theirs[..., [2, 7]], ours[..., 7] = 1, 1
    assert compare_output(Answers(theirs, ours), SCORES, STEP, is_selected=False).top_1.value == 100


def test_one_wrong_value_fails_a_float_import_and_float_noise_does_not():
    theirs, *_ = roundings(0)
    ours = theirs * (1 + 1e-6)
    assert gate(compare_output(Answers(theirs, ours), SCORES, None, is_selected=False)).status == "passed"

    ours[5, 0, 5] += np.ptp(theirs) / 255
    failed = compare_output(Answers(theirs, ours), SCORES, None, is_selected=False)
    assert (gate(failed).status, gate(failed).figure.value) == ("failed", pytest.approx(1, abs=0.01))
    assert gate(failed, limit=2).status == "passed"


@pytest.mark.parametrize(("wrong", "status"), [(np.s_[0, 0, 0, :3], "passed"), (np.s_[:, 0, 0, 0], "failed")])
def test_a_large_float_output_may_have_strays_but_no_wrong_corner(wrong, status):
    theirs, *_ = roundings(0, (32, 1, 64, 64))
    ours = theirs.copy()
    ours[wrong] += 1
    head = Head(0, "map", "other", 0)
    assert gate(compare_output(Answers(theirs, ours), head, None, is_selected=False)).status == status


@pytest.mark.parametrize("shape", [(32, 1, 10), (32, 1, 1), (4, 1, 10)])
def test_faithful_roundings_keep_the_bound(shape):
    head = Head(0, "y", "vector", shape[-1])
    for seed in range(100):
        exact, theirs, ours = roundings(seed, shape)
        assert gate(compare_output(Answers(theirs, ours, exact), head, STEP, is_selected=False)).status == "passed"


@pytest.mark.parametrize("in_the_import", [False, True])
def test_a_fault_does_not_widen_its_own_bound(in_the_import):
    exact, theirs, ours = roundings(0)
    fault = np.random.default_rng(1).normal(0, 10 * STEP, exact.shape)
    answers = Answers(theirs, ours + fault, exact + fault * in_the_import)
    assert gate(compare_output(answers, SCORES, STEP, is_selected=False)).status == "failed"


@pytest.mark.parametrize(("wrong", "status"), [(2, "passed"), (16, "failed")])
def test_class_numbers_are_judged_by_the_share_that_differs(wrong, status):
    theirs = np.arange(32.0).reshape(32, 1)
    ours = theirs + 500 * (theirs < wrong)
    found = compare_output(Answers(theirs, ours), Head(0, "class", "vector", 0, decided=True), None, is_selected=True)
    assert (found.largest, found.identical.value, gate(found).status) == (None, 100 - 100 * wrong / 32, status)
