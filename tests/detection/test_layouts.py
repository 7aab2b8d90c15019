"""The heads that leave decoding to the application, and the keypoints and masks that follow some boxes."""

import json
import re
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.detection.operators import ultralytics_decoder, with_ultralytics_outputs
from edgetpu_pipeline.detection.recognition import find_decoder
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.runtime import boxes as portable
from edgetpu_pipeline.runtime.boxes import decode, decode_instances
from tests.helpers import detector_heads as heads
from tests.helpers import detectors
from tests.helpers.detector_heads import BLAZEFACE, RETINANET
from tests.helpers.detectors import INPUTS, decoder_of, feeds, recipe_with, samples
from tests.helpers.integer_graphs import run
from tests.helpers.requirements import old_python

ULTRAFACE = partial(heads.boxes_and_scores, 1, background=True)
MODELS = [
    (heads.yolox, {}, {"layout": "yolox", "classes": 5, "strides": (8, 16, 32)}),
    (partial(heads.yolox, 1), {}, {"layout": "yolox", "classes": 1}),
    (heads.nanodet, {}, {"layout": "nanodet", "classes": 5, "outputs": (3, 4, 5, 0, 1, 2)}),
    (partial(heads.nanodet, 32), {"evaluate__box_layout": "picodet"}, {"layout": "nanodet", "classes": 32}),
    (partial(heads.nanodet, logits=True), {}, {"layout": "nanodet", "score_activation": "sigmoid"}),
    (partial(heads.nanodet, joined=True), {}, {"layout": "nanodet", "classes": 5, "outputs": (0,)}),
    (partial(heads.nanodet, joined=True), {"evaluate__box_layout": "nanodet_plus"}, {"layout": "nanodet_plus"}),
    (ULTRAFACE, {}, {"layout": "boxes_scores", "classes": 1, "background": "first", "box_format": "xyxy"}),
    (partial(heads.boxes_and_scores, 4, pixels=True), {}, {"outputs": (1, 0), "classes": 4, "units": "pixels"}),
    (partial(heads.boxes_and_scores, box_format="yxyx"), {}, {"box_format": "yxyx"}),
    (partial(heads.boxes_and_scores, box_format="xywh"), {}, {"box_format": "xywh"}),
    (heads.blazeface, BLAZEFACE, {"layout": "anchors", "classes": 1, "keypoints": 2, "score_activation": "sigmoid"}),
    (detectors.retinanet, RETINANET, {"layout": "anchors", "classes": 5, "variances": (0.1, 0.2)}),
    (detectors.retinanet, RETINANET | {"evaluate__box_format": "yxhw"}, {"box_format": "yxhw"}),
    (partial(detectors.yolov8, extras="masks"), {}, {"prototypes": 1, "prototypes_first": False, "keypoints": 0}),
    (partial(detectors.yolov8, 1, True, "pose"), {}, {"keypoints": 1, "keypoint_units": "pixels", "prototypes": None}),
]


@pytest.mark.parametrize(("make", "keys", "expected"), MODELS)
def test_each_head_is_recognized_and_its_operators_decode_as_numpy_does(make, keys, expected):
    graph = make()
    decoder = decoder_of(graph, **keys)
    assert {key: getattr(decoder, key) for key in expected} == expected
    (feed,) = feeds(1)
    wanted = decode(run(graph, feed), decoder.model_dump(), 0.1, max_overlap=1)
    converted = run(with_ultralytics_outputs(graph, decoder), feed)
    given = decode(converted, ultralytics_decoder(decoder).model_dump(), 0.1, max_overlap=1)
    assert len(wanted[0]) >= 3
    for ours, theirs in zip(given, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_offsets_from_anchors_are_not_taken_for_boxes():
    assert decoder_of(heads.blazeface()) is None


@pytest.mark.parametrize(
    ("make", "keys", "words"),
    [
        (heads.yolox, {"box_layout": "yolov5"}, "offsets from their cells.*recognizes this model as yolox"),
        (heads.yolox, {"box_layout": "yolov8"}, "offsets from their cells"),
        (heads.yolox, {"box_layout": "nms_free"}, "offsets from their cells"),
        (detectors.yolov8, {"box_layout": "yolox"}, "places in the image already.*as yolov8"),
        (detectors.yolov8, {"box_layout": "yolov5"}, "has no objectness"),
        (detectors.yolov5, {"box_layout": "yolov8"}, "fifth value is objectness"),
        (detectors.yolov5, {"box_units": "normalized"}, "would not cover the image"),
        (detectors.yolov8, {"box_units": "pixels"}, "would not cover the image"),
        (detectors.retinanet, {"box_layout": "yolov8"}, "not from 0 to 1"),
        (heads.nanodet, {"box_layout": "yolov8"}, "would not cover the image.*as nanodet"),
        (ULTRAFACE, {"box_format": "yxyx"}, "in the format xyxy"),
        (ULTRAFACE, {"box_layout": "boxes_scores", "box_scores": "softmax"}, "probabilities already"),
        (heads.blazeface, {"box_layout": "anchors"}, r"has 336.*are \[8, 16\], and `anchors_per_cell` \[2, 6\]"),
        (heads.blazeface, {"anchor_strides": [16, 8], "anchors_per_cell": [6, 2]}, "other feature maps"),
        (detectors.retinanet, {"anchor_strides": [8, 16, 32], "anchors_per_cell": [2] * 3}, "not in pixels"),
    ],
)
def test_a_statement_that_the_values_contradict_is_refused(make, keys, words):
    with pytest.raises(InputError) as refusal:
        decoder_of(make(), **{f"evaluate__{key}": value for key, value in keys.items()})
    assert re.search(words, f"{refusal.value.cause} {refusal.value.remedy}")


@pytest.mark.parametrize(
    "keys",
    [
        {"anchor_strides": [8, 16], "anchors_per_cell": [2]},
        {"anchors_per_cell": [2]},
        {"anchor_strides": [8], "anchors_per_cell": [1], "anchor_sizes": [[[8, 8]]]},
        {"anchor_strides": [8], "anchors_per_cell": [1], "box_layout": "yolox"},
        {"anchor_strides": [0], "anchors_per_cell": [1]},
    ],
)
def test_anchors_that_are_half_stated_are_refused(keys):
    with pytest.raises(InputError, match="anchor"):
        recipe_with(**{f"evaluate__{key}": value for key, value in keys.items()})


def test_a_name_for_the_background_would_shift_every_class():
    with pytest.raises(InputError, match="first score is the background"):
        find_decoder(ULTRAFACE(), Dataset(INPUTS, samples(3), class_names=("BACKGROUND", "face")), recipe_with())


def described(layout, outputs, **fields):
    fields = {"height": 16, "width": 32, "classes": 1, "units": "pixels"} | fields
    return BoxDecoder(layout=layout, outputs=tuple(range(outputs)), **fields).model_dump()


def one_cell(*values, background=0.0):
    """Two rows of four cells at stride 8. The third cell of the second row has the values."""
    rows = np.full((1, 8, len(values)), background)
    rows[0, 6] = values
    return rows


BINS = np.ravel([50 * np.eye(4)[distance] for distance in (2, 1, 0, 3)])
CASES = [
    (described("yolox", 1, strides=(8,)), [one_cell(0.5, 0.25, np.log(2), 0, 0.8, 0.625)], [12, 6, 28, 14]),
    (described("nanodet", 2, strides=(8,)), [one_cell(*BINS), one_cell(0.5)], [4, 4, 20, 36]),
    (described("nanodet_plus", 1, strides=(8,)), [one_cell(0.5, *BINS)], [0, 0, 16, 32]),
    (
        described("boxes_scores", 2, box_format="yxyx", units="normalized", background="last"),
        [one_cell(0.25, 0.5, 0.5, 1), one_cell(0.5, 0.9)],
        [16, 4, 32, 8],
    ),
    (
        described("anchors", 2, strides=(8,), anchor_sizes=[[(1, 1)]], score_activation="sigmoid"),
        [one_cell(1, -2, 10, 6), one_cell(0, background=-9)],
        [16, 7, 26, 13],
    ),
    (
        described("anchors", 1, strides=(8,), anchor_sizes=[[(10, 20)]], variances=(0.1, 0.2)),
        [one_cell(1, -2, 5 * np.log(2), 0, 0.5)],
        [11, -2, 31, 18],
    ),
]


@pytest.mark.parametrize(("decoder", "outputs", "box"), CASES)
def test_each_heads_arithmetic(decoder, outputs, box):
    boxes, scores, classes = decode(outputs, decoder)
    assert (boxes.round(3).tolist(), scores.tolist(), classes.tolist()) == ([box], [0.5], [0])


def test_keypoints_are_in_pixels_and_follow_their_boxes_through_suppression():
    rows = [[[8, 8, 4, 4, 0.5, 0.1, 0.1, 0.1], [8, 8, 4, 4, 0.9, 0.25, 0.5, 0.75]]]
    found = decode_instances([rows], described("yolov8", 1, keypoints=1, keypoint_units="normalized"))
    assert found.keypoints.tolist() == [[[8, 8, 0.75]]] and found.masks is None
    decoder = CASES[4][0] | {"keypoints": 1, "keypoint_fields": 2}
    found = decode_instances([one_cell(1, -2, 10, 6, -3, 2), one_cell(0, background=-9)], decoder)
    assert found.keypoints.tolist() == [[[17, 14, 1]]]


@pytest.mark.parametrize("first", [False, True])
def test_a_mask_is_the_weighted_prototypes_inside_its_box(first):
    prototypes = np.ones((1, 4, 8, 2))
    prototypes[0, :, :4, 0] = 3  # Less twice the second prototype, only the left half is positive.
    outputs = [[[[16, 8, 12, 8, 0.9, 1, -2]]], np.moveaxis(prototypes, 3, 1) if first else prototypes]
    decoder = described("yolov8", 1, prototypes=1, prototypes_first=first)
    wanted = np.zeros((1, 16, 32), bool)
    wanted[0, 4:12, 10:16] = True
    np.testing.assert_array_equal(decode_instances(outputs, decoder).masks, wanted)
    assert decode_instances(outputs, decoder, min_score=0.95).masks.shape == (0, 16, 32)


def test_every_head_is_decoded_on_the_boards_python():
    cases = [([output.tolist() for output in outputs], decoder) for decoder, outputs, _ in CASES]
    script = f"import boxes; print([boxes.decode_instances(*case).boxes.round().tolist()[0] for case in {cases}])"
    printed = subprocess.check_output([old_python("2.5"), "-B", "-c", script], cwd=Path(portable.__file__).parent)
    assert json.loads(printed) == [box for *_, box in CASES]
