"""The mAP of keypoints and masks, and of the boxes that Frigate keeps."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from edgetpu_pipeline.data.labels.shapes import coco_shape
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.gates import accuracy_gates
from edgetpu_pipeline.evaluate.metrics.frigate import as_ssd, as_yolo_generic
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import Builder, Tensor, write_graph
from edgetpu_pipeline.recipe.gates import GatesSection
from edgetpu_pipeline.records.detection import BoxDecoder
from tests.helpers.datasets import codes, opened, recipe_of, write_image, write_text
from tests.helpers.scoring import figures

# A picture of 256 by 128 is letterboxed into 64 by 64: a quarter of its size, and 16 pixels down.
PICTURES = 4
BOX = (64, 32, 128, 64)  # As COCO has it: left, top, width and height.
IN_INPUT = (32, 32, 32, 16, 0.9)
LEFT_HALF = [64, 32, 128, 32, 128, 96, 64, 96]
POINTS = np.array([(70 + 7 * index, 40 + 3 * index, 2) for index in range(17)])
PLAIN = BoxDecoder(layout="yolov8", height=64, width=64, classes=1, units="pixels")
POSE, SEGMENTER = PLAIN.model_copy(update={"keypoints": 17}), PLAIN.model_copy(update={"prototypes": 1})


def rows(*filled):
    table = np.zeros((1, 8, len(filled[0])), np.float32)
    table[0, : len(filled)] = filled
    return table


def pose(shift=0.0):
    return (rows([*IN_INPUT, *((POINTS + np.array([shift, 64, 0])) / [4, 4, 2]).ravel()]),)


def segmented(columns):
    """The mask covers the box as far as a column of the prototypes, of which each is four input pixels wide."""
    prototypes = np.full((1, 16, 16, 2), -1, np.float32)
    prototypes[0, :, :columns] = 1
    return rows([*IN_INPUT, 1, 0]), prototypes


def coco(**shape):
    return {
        "images": [{"id": picture, "file_name": f"{picture}.png"} for picture in range(PICTURES)],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [{"image_id": picture, "category_id": 1, "bbox": BOX} | shape for picture in range(PICTURES)],
    }


def scored(tmp_path, decoder, labels, wanted, given, **keys):
    root = tmp_path / "set"
    for picture in range(PICTURES):
        write_image(root / f"images/{picture}.png", np.full((128, 256), picture, np.uint8))
        if isinstance(labels, str):
            write_text(root / f"labels/{picture}.txt", labels)
    write_text(root / "classes.txt", "person")
    if isinstance(labels, dict):
        write_text(root / "export.json", json.dumps(labels))
    builder, x = Builder(), Tensor("x", (1, 64, 64, 3))
    zero = builder.reshape(builder.binary("MUL", builder.reduce("MEAN", x, (1, 2, 3)), [0.0]), (1, 1, 1))
    model = builder.graph([x], [builder.binary("ADD", zero, output) for output in wanted])
    keys |= {"eval": root, "preprocess__preset": "yolo"}
    dataset = opened(tmp_path, model, **keys)
    return evaluate(
        Built(write_graph(model), boxes=decoder),
        model,
        dataset,
        recipe_of(**keys),
        lambda feeds: (given for _ in feeds),
    )


def line(*values):
    return " ".join(map(str, (0, *values)))


def drop_gate(result):
    return next(gate for gate in accuracy_gates(result.accuracy, GatesSection()) if gate.name == "accuracy_drop")


@pytest.mark.parametrize(
    "labels",
    [
        coco(keypoints=POINTS.ravel().tolist(), area=0.53 * 128 * 64),
        line(0.5, 0.5, 0.5, 0.5, *(POINTS / [256, 128, 1]).ravel()),
    ],
)
def test_keypoints_that_stray_fail_the_gate_though_the_boxes_are_right(tmp_path, labels):
    sigmas = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
    similarity = np.exp(-(5**2) / (8 * sigmas**2 * 0.53 * 128 * 64)).mean()
    result = scored(tmp_path, POSE, labels, pose(), pose(shift=5))
    assert 0.75 < similarity < 0.8  # So six of the ten thresholds are met.
    assert figures(result)["keypoint mAP50-95"] == pytest.approx((100, 60))
    assert figures(result)["mAP50-95"] == pytest.approx((100, 100))
    assert drop_gate(result).status == "failed" and "keypoint" in drop_gate(result).message


def test_a_crowd_of_poses_agrees_with_itself(tmp_path):
    places = [(4 + 8 * (index % 8), 20 + 8 * (index // 8)) for index in range(24)]
    crowd = (np.array([[[x, y, 6, 6, 0.9, *[x, y, 1] * 17] for x, y in places]], np.float32),)
    assert figures(scored(tmp_path, POSE, None, crowd, crowd))["keypoint mAP50-95"] == pytest.approx((100, 100))


def left_half_encoded():
    mask = np.zeros((128, 256), np.uint8, order="F")
    mask[32:96, 64:128] = 1
    return {"size": [128, 256], "counts": coco_mask.encode(mask)["counts"].decode()}


@pytest.mark.parametrize(
    "labels",
    [
        coco(segmentation=[LEFT_HALF]),
        coco(segmentation=left_half_encoded()),
        coco(segmentation={"size": [128, 256], "counts": [64 * 128 + 32, *[64] * 127, 128 * 128 + 32]}),
        line(*(np.reshape(LEFT_HALF, (-1, 2)) / [256, 128]).ravel()),
        None,
    ],
)
def test_every_form_of_mask_gives_the_same_map(tmp_path, labels):
    result = scored(tmp_path, SEGMENTER, labels, segmented(8), segmented(10))  # An IoU of two thirds.
    assert figures(result)["mask mAP50-95"] == pytest.approx((100, 40))
    assert figures(result)["mask mAP50"] == pytest.approx((100, 100))
    assert drop_gate(result).status != "passed"


def test_labels_without_masks_leave_the_source_as_their_truth_and_say_so(tmp_path):
    result = scored(tmp_path, SEGMENTER, coco(), segmented(8), segmented(10))
    (metric,) = [each for each in result.accuracy.metrics if each.name == "mask mAP50-95"]
    assert (metric.against, metric.built.value) == ("reference", pytest.approx(40))
    assert "shapes_not_labelled" in codes(result.notices)


def test_labels_with_other_keypoints_are_refused(tmp_path):
    with pytest.raises(InputError, match="has 2 keypoints, but the model gives 17"):
        scored(tmp_path, POSE, coco(keypoints=[1, 1, 2] * 2), pose(), pose())


@pytest.mark.parametrize(
    "annotation",
    [
        {"keypoints": [1, 2]},
        {"segmentation": [[1, 2, 3, 4, 5, 6, 7]]},
        {"segmentation": {"size": [4, 4], "counts": [3, 90]}},
        {"segmentation": {"size": [4, 4], "counts": "not runs!"}},
    ],
)
def test_malformed_shapes_are_refused(annotation):
    with pytest.raises(ValueError, match=r"keypoints|segmentation"):
        coco_shape(annotation)


NEIGHBOURS = (rows([44, 40, 8, 8, 0.9], [54, 40, 8, 8, 0.8], [5, 20, 4, 4, 0.39]),)


def test_frigates_yolo_nms_drops_a_neighbour_that_does_not_overlap():
    assert as_yolo_generic(NEIGHBOURS, PLAIN.model_dump())[0].tolist() == [[40, 36, 48, 44]]
    assert as_ssd(NEIGHBOURS, PLAIN.model_dump())[0].tolist() == [[40, 36, 48, 44], [50, 36, 58, 44]]


def test_a_build_for_frigate_reports_what_frigate_finds_and_offers_ssd(tmp_path):
    labels = "\n".join(line(x / 64, 0.75, 0.125, 0.25) for x in (44, 54))
    result = scored(tmp_path, PLAIN, labels, NEIGHBOURS, NEIGHBOURS, output__consumer="frigate")
    assert figures(result)["mAP50"] == pytest.approx((100, 100))
    assert figures(result)["mAP50 in Frigate"] == pytest.approx((100 * 51 / 101,) * 2)
    (notice,) = [each for each in result.notices if each.code == "frigate-nms-drops-objects"]
    assert "find 4 labelled objects" in notice.message and "As ssd it would find 8" in notice.message
    assert "--frigate-model-type ssd" in notice.remedy
