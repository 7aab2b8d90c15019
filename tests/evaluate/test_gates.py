import numpy as np
import pytest

from edgetpu_pipeline.evaluate.gates import accuracy_gates, latency_gate, mapping_gates
from edgetpu_pipeline.recipe.gates import GatesSection
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.records.device import Latency
from edgetpu_pipeline.records.mapping import Cost, Mapping, Placement
from tests.helpers.scoring import scored

RANDOM = np.random.default_rng(0)
HUNDRED = np.tile(np.eye(4), (25, 1))


def statuses(gates):
    return {gate.name: gate.status for gate in gates}


def failed(evaluation, **limits):
    return {
        gate.name for gate in accuracy_gates(evaluation.accuracy, GatesSection(**limits)) if gate.status == "failed"
    }


def detector_output(box_range, absent=0):
    """(samples, 4 + classes, candidates)"""
    boxes, scores = RANDOM.uniform(0, box_range, (6, 4, 50)), RANDOM.uniform(0, 1, (6, 8, 50)) ** 8
    scores[:, :absent] *= 1e-3
    return np.concatenate([boxes, scores], axis=1)


@pytest.mark.parametrize(("lost", "gates"), [(2, set()), (3, {"accuracy_drop"})])
def test_a_drop_of_over_two_points_fails(tmp_path, lost, gates):
    answers = np.concatenate([1 - HUNDRED[:lost], HUNDRED[lost:]])
    result = scored(tmp_path, HUNDRED, labels=np.arange(100) % 4, answers=answers)
    assert failed(result) == gates
    assert failed(result, max_accuracy_drop=5, min_agreement=99, min_sqnr_db=30) == {"agreement", "sqnr"}


def two_classes(margins):
    """Logits of samples that alternate between two classes, each ahead of the other by its margin."""
    return np.eye(2)[np.arange(len(margins)) % 2] * np.array(margins)[:, None]


@pytest.mark.parametrize(
    ("samples", "lost", "margin", "status"),
    [(60, 2, 0.05, "not_checked"), (60, 2, 6, "failed"), (60, 3, 0.05, "failed"), (30, 2, 0.05, "failed")],
)
def test_two_near_ties_in_a_small_set_fail_no_build(tmp_path, samples, lost, margin, status):
    own, ours = (two_classes([sign * margin] * lost + [6] * (samples - lost)) for sign in (1, -1))
    result = scored(tmp_path, own, labels=np.arange(samples) % 2, answers=ours, ending="SOFTMAX")
    assert statuses(accuracy_gates(result.accuracy, GatesSection()))["accuracy_drop"] == status


def test_damage_that_a_few_labels_hide_is_not_passed(tmp_path):
    own, ours, labels = two_classes([6] * 30), two_classes([-6] * 6 + [6] * 24), np.arange(30) % 2
    labels[:3] = 1 - labels[:3]  # So half of the changed answers happen to become right.
    result = scored(tmp_path, own, labels=labels, answers=ours, ending="SOFTMAX")
    (gate,) = (gate for gate in accuracy_gates(result.accuracy, GatesSection()) if gate.name == "accuracy_drop")
    assert (gate.figure.value, gate.status) == (0, "not_checked")


def test_what_was_not_measured_is_not_checked(tmp_path):
    assert set(statuses(accuracy_gates(None, GatesSection(min_sqnr_db=1))).values()) == {"not_checked"}
    too_few = scored(tmp_path, HUNDRED[:4], ending="SOFTMAX").accuracy
    assert statuses(accuracy_gates(too_few, GatesSection()))["accuracy_drop"] == "not_checked"


@pytest.mark.parametrize(
    "answers", [np.full((100, 4), 0.25), RANDOM.uniform(0, 0.1, (100, 4)) + np.eye(4)[0]], ids=["constant", "one class"]
)
def test_a_collapse_fails(tmp_path, answers):
    result = scored(tmp_path, HUNDRED * 5, answers=answers, ending="SOFTMAX")
    assert failed(result) == {"collapse", "accuracy_drop"}
    assert failed(result, allow_collapse=True) == {"accuracy_drop"}


@pytest.mark.parametrize(
    ("values", "ending"),
    [
        (np.ones((20, 4)), None),
        (RANDOM.normal(0, 1e-3, (20, 1)), "LOGISTIC"),
        (RANDOM.normal(0, 1e-3, (20, 1000)), "SOFTMAX"),
    ],
    ids=["constant", "undecided", "untrained"],
)
def test_an_output_that_never_varied_has_not_collapsed(tmp_path, values, ending):
    assert not failed(scored(tmp_path, values, ending=ending, span=(0, 1)))


@pytest.mark.parametrize(("noise", "warned"), [(0.01, False), (3, True)])
def test_an_output_that_is_mostly_noise_is_warned_of(tmp_path, noise, warned):
    values = np.random.default_rng(1).normal(0, 1, (2, 50, 4))
    result = scored(tmp_path, values[0], answers=values[0] + noise * values[1])
    assert any(notice.code == "output_is_noisy" for notice in result.notices) == warned


@pytest.mark.parametrize("fields_last", [False, True])
def test_scores_beside_pixel_boxes_fail(tmp_path, fields_last):
    values = detector_output(320)
    result = scored(tmp_path, values.transpose(0, 2, 1) if fields_last else values, span=(0, 320))
    assert (failed(result), failed(result, min_output_levels=0)) == ({"output_levels"}, set())
    assert result.accuracy.outputs[0].starved_channels == tuple(range(4, 12))


def test_a_regressions_narrow_value_beside_a_wide_one_fails(tmp_path):
    values = RANDOM.uniform(0, 1, (20, 2)) * [10, 0.05]
    assert failed(scored(tmp_path, values, span=(0, 10), task="regression")) == {"output_levels"}


@pytest.mark.parametrize(
    ("values", "ending", "span"),
    [
        (np.eye(1000)[:30] * 12 + RANDOM.normal(0, 1, (30, 1000)), "SOFTMAX", (0, 1)),
        (detector_output(1, absent=5), None, (0, 1)),
        (detector_output(1, absent=8), None, (0, 1)),
        (np.maximum(RANDOM.normal(0, 1, (40, 256)) * RANDOM.uniform(0, 8, 256) - 1, 0), None, (0, 30)),
    ],
    ids=["rare classes", "absent classes", "no objects", "embedding"],
)
def test_healthy_outputs_with_quiet_channels_pass(tmp_path, values, ending, span):
    assert not failed(scored(tmp_path, values, ending=ending, span=span))


def figure(value, provenance="predicted"):
    return Figure(value=value, provenance=provenance)


def mapping_statuses(refused, compiled=None, **limits):
    """The mapping has `refused` operators on the CPU, and one more that is expected there."""
    operators = tuple(
        Placement(index=n, kind="GATHER", layer="pick", verdict="refused", runs_on="cpu", expected_on_cpu=n == refused)
        for n in range(refused + 1)
    )
    mapping = Mapping.model_construct(operators=operators, culprit_index=0 if refused else None)
    cost = Cost.model_construct(streamed_bytes=figure(9_000_000))
    measured = {key: figure(value, "compiler") for key, value in (compiled or {}).items()}
    compilation = Compilation(status="compiled" if compiled else "no_compiler", command="", **measured)
    return statuses(mapping_gates(mapping, cost, compilation, GatesSection(**limits)))


def test_cpu_operators_go_by_the_compiler_where_there_is_one():
    assert mapping_statuses(0) == mapping_statuses(2, max_cpu_operators=2) == {"cpu_operators": "passed"}
    assert mapping_statuses(1) == mapping_statuses(0, {"cpu_operators": 2}) == {"cpu_operators": "failed"}
    assert mapping_statuses(5, {"cpu_operators": 1}) == {"cpu_operators": "passed"}


@pytest.mark.parametrize(
    ("compiled", "status"),
    [(None, "not_checked"), ({"streamed_bytes": 0}, "passed"), ({"streamed_bytes": 1}, "failed")],
)
def test_an_estimate_never_decides_the_streamed_bytes(compiled, status):
    assert mapping_statuses(0, compiled, max_streamed_bytes=0)["streamed_bytes"] == status


@pytest.mark.parametrize(
    ("provenance", "limit", "status"), [("edgetpu", 5, "passed"), ("edgetpu", 4, "failed"), ("cpu", 4, "not_checked")]
)
def test_latency_counts_only_on_an_edge_tpu(provenance, limit, status):
    latency = Latency.model_construct(p50=figure(5, provenance))
    assert latency_gate(latency, provenance, GatesSection(max_latency_ms=limit)).status == status
    assert latency_gate(latency, provenance, GatesSection()) is None
