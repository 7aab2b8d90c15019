"""The measures of loss, on answers that the tests dictate. Labels are drawn from the probabilities."""

import numpy as np
import pytest

from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.losses import OutputFacts, loss_measures, sample_losses
from edgetpu_pipeline.evaluate.losses.base import sigmoid, softmax
from edgetpu_pipeline.records.detection import BoxDecoder


def normal(seed, shape, deviation=1.0):
    return np.random.default_rng(seed).normal(0, deviation, shape).astype(np.float32)


def head(form, ending="", channels=0, index=0, **more):
    return Head(index, f"out{index}", form, channels, ending=ending, **more)


def judged(heads, wanted, given, **facts):
    """Each measure's kind and loss. `wanted` and `given` have an array for each output, with the samples first."""
    wanted, given = (
        [tuple(x[np.newaxis] for x in each) for each in zip(*side, strict=True)] for side in (wanted, given)
    )
    measures = loss_measures(OutputFacts(tuple(heads), takes_images=True, **facts), wanted[:32], len(wanted))
    return dict(zip((m.kind for m in measures), sample_losses(measures, wanted, given).mean(axis=0), strict=True))


def drawn(logits):
    return (logits + np.random.default_rng(9).gumbel(size=logits.shape)).argmax(axis=-1)


@pytest.mark.parametrize("noise", [0.3, 1.0, 3.0])
@pytest.mark.parametrize("ending", ["SOFTMAX", "FULLY_CONNECTED"])
def test_the_loss_in_classes_tracks_top_1_where_disagreement_does_not(noise, ending):
    logits = normal(0, (1000, 20), 3)
    ours = logits + normal(1, logits.shape, noise)
    labels = drawn(np.broadcast_to(logits, (20, *logits.shape)))
    truth = 100 * (np.mean(logits.argmax(1) == labels) - np.mean(ours.argmax(1) == labels))
    shown = softmax if ending == "SOFTMAX" else np.asarray
    assert judged([head("vector", ending)], [shown(logits)], [shown(ours)]) == {
        "classes": pytest.approx(truth, rel=0.15, abs=0.3)
    }
    assert 100 * np.mean(logits.argmax(1) != ours.argmax(1)) > 1.7 * truth


def test_scores_on_a_small_scale_do_not_hide_wrong_answers():
    cosines = np.eye(10)[np.arange(40) % 10] * 0.1 + normal(0, (40, 10), 0.01)
    ours = np.concatenate([cosines[:30], np.roll(cosines[30:], 1, axis=1)])
    assert judged([head("vector")], [cosines], [ours], task="classification", main=0)["classes"] > 10


@pytest.mark.parametrize(("shift", "low", "high"), [(0.2, 0, 0.5), (4, 10, 30)])
@pytest.mark.parametrize("stated", [False, True])
def test_a_masks_loss_is_in_points_of_iou(shift, low, high, stated):
    distances = np.hypot(*np.mgrid[-32:32, -32:32])[np.newaxis, ..., np.newaxis]
    logits = np.linspace(15, 25, 8).reshape(-1, 1, 1, 1) - distances
    shown, facts = (np.asarray, {"logits": frozenset({0})}) if stated else (sigmoid, {})
    mask = head("map", "" if stated else "LOGISTIC", 1, dense=True)
    assert low < judged([mask], [shown(logits)], [shown(logits - shift)], **facts)["mask"] < high


def test_a_small_class_that_is_lost_counts_as_much_as_a_large_one():
    classes = np.zeros((6, 32, 32), int)
    classes[:, :16], classes[:, 30:, 30:] = 1, 2
    wanted, given = (12 * np.eye(21)[each] for each in (classes, classes % 2))
    losses = judged([head("map", channels=21, dense=True)], [wanted], [given], task="segmentation", main=0)
    assert losses == {"mask": pytest.approx(100 / 3, abs=2)}


def test_blank_steps_do_not_dilute_a_sequences_mistakes():
    steps = np.zeros((10, 40), int)
    steps[:, ::10] = [1, 2, 3, 4]
    wanted, given = (softmax(12 * np.eye(30)[each]) for each in (steps, np.where(steps == 4, 5, steps)))
    assert judged([head("other", "SOFTMAX")], [wanted], [given]) == {"sequence": pytest.approx(25, abs=0.1)}


@pytest.mark.parametrize("offset", [0, 200])
def test_a_constant_offset_hides_no_error(offset):
    values = normal(0, (60, 2, 50)) + offset
    losses = judged([head("other")], [values], [values + normal(1, values.shape, 0.3)])
    assert losses == {"values": pytest.approx(9, abs=1.2)}


def test_a_few_large_samples_hide_no_error_in_the_others():
    values = normal(0, (32, 2, 50)) * np.where(np.arange(32) % 8, 1, 1000).reshape(-1, 1, 1)
    assert judged([head("other")], [values], [np.rint(values / 8) * 8])["values"] > 40


def test_coordinates_are_not_classes():
    points = np.linspace(-5, 40, 42) + normal(0, (32, 42))
    assert judged([head("vector")], [points], [points + 0.5]) == {"values": pytest.approx(25, abs=3)}


def test_a_sigmoid_forgives_errors_far_from_its_threshold():
    logits = np.where(normal(0, (32, 6)) > 0, 30, -30).astype(np.float32)
    clipped, stated = np.clip(logits, -8, 8), {"logits": frozenset({0})}
    assert judged([head("vector")], [logits], [clipped], **stated)["scores"] < 0.01
    assert judged([head("vector")], [logits], [np.minimum(logits, 0)], **stated)["scores"] > 30


@pytest.mark.parametrize(("noise", "low", "high"), [(0.1, 0, 1), (3, 5, 60)])
def test_embeddings_are_judged_by_their_neighbours_whatever_they_share(noise, low, high):
    own = normal(0, (8, 64))[np.arange(64) % 8] + normal(1, (64, 64), 0.7)
    both = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (own + 20, own + 20 + normal(2, own.shape, noise)))
    assert low < judged([head("vector")], *([each] for each in both))["embedding"] < high


def anchors():
    """As BlazeFace gives them: a few anchors fire, and some logits of the others are in the thousands."""
    logits = normal(0, (20, 896, 1)) - 8
    logits[:, 100:104], logits[::5, 500] = 2 + normal(1, (20, 4, 1)), -20_000
    return [head("other"), head("vector", index=1)], normal(2, (20, 896, 16), 10), logits


@pytest.mark.parametrize("logits_stated", [frozenset(), frozenset({1})])
def test_an_undecoded_detector_is_judged_where_it_fires(logits_stated):
    heads, boxes, logits = anchors()
    sound = np.where(logits > -3, boxes, 0), np.maximum(logits, -10)
    assert max(judged(heads, [boxes, logits], sound, logits=logits_stated).values()) < 0.1
    coarse = judged(heads, [boxes, logits], [boxes, np.rint(logits / 100) * 100], logits=logits_stated)
    assert coarse["scores"] > 10 and coarse["coordinates"] == 0
    misplaced = judged(heads, [boxes, logits], [np.where(logits > -3, 0, boxes), logits], logits=logits_stated)
    assert misplaced["coordinates"] > 20 and misplaced["scores"] == 0


def detections(shift=0.0, score=0.9, keypoint_shift=0.0):
    rows = np.zeros((8, 10, 8), np.float32)
    rows[:, 0] = 30 + shift, 30, 20, 20, score, 30 + keypoint_shift, 30, 1
    return rows


@pytest.mark.parametrize(
    ("change", "harmed"),
    [
        ({"shift": 0.2, "score": 0.88, "keypoint_shift": 0.2}, set()),
        ({"shift": 4}, {"boxes"}),
        ({"score": 0.1}, {"boxes"}),
        ({"keypoint_shift": 3}, {"keypoints"}),
    ],
)
def test_decoded_boxes_lose_by_place_score_and_keypoints(change, harmed):
    decoder = BoxDecoder(layout="yolov8", height=64, width=64, classes=1, units="pixels", keypoints=1)
    losses = judged([head("other")], [detections()], [detections(**change)], boxes=decoder)
    assert {kind for kind, loss in losses.items() if loss > 5} == harmed
    assert all(loss < 1 for kind, loss in losses.items() if kind not in harmed)


def test_keypoints_lose_nothing_when_a_near_tie_lets_the_next_anchor_win():
    decoder = BoxDecoder(layout="yolov8", height=64, width=64, classes=1, units="pixels", keypoints=1)
    source, built = detections(), detections()
    source[:, 1] = detections(shift=1, score=0.89, keypoint_shift=3)[:, 0]
    built[:, 1] = detections(shift=1, score=0.91, keypoint_shift=3)[:, 0]
    assert judged([head("other")], [source], [built], boxes=decoder)["keypoints"] == 0
