import contextlib
import io
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.metrics.coco import CocoMatches
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import Builder, Tensor, write_graph
from edgetpu_pipeline.records.detection import BoxDecoder
from tests.helpers.datasets import codes, opened, recipe_of, write_image, write_text
from tests.helpers.scoring import figures, replaying

NAMES = ("zebra", "ant", "moth")
WIDTH, HEIGHT = 200, 100
# Class, left, top, right, bottom, in each of twelve pictures.
OBJECTS = ((0, 20, 10, 100, 70), (1, 150, 60, 170, 80))
DECODER = BoxDecoder(layout="yolov8", height=64, width=64, classes=3, units="pixels", fields_first=True)


def random_scene(random):
    def box(bbox, number):
        return {"bbox": bbox.tolist(), "area": bbox[2] * bbox[3], "category_id": int(number), "iscrowd": 0}

    truth = [
        box(random.uniform(8, 60, 4), n) | {"iscrowd": int(random.random() < 0.1)} for n in random.integers(3, size=4)
    ]
    near = [box(each["bbox"] + random.uniform(-4, 4, 4), each["category_id"]) for each in truth[:3] * 2]
    stray = [box(random.uniform(8, 60, 4), number) for number in random.integers(4, size=3)]
    return truth, [each | {"score": random.random()} for each in near + stray]


def by_pycocotools(scenes):
    def indexed(side):
        boxes = [box | {"image_id": number} for number, scene in enumerate(scenes) for box in scene[side]]
        index = COCO()
        index.dataset = {
            "images": [{"id": number} for number in range(len(scenes))],
            "categories": [{"id": number} for number in range(4)],
            "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
        }
        index.createIndex()
        return index

    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = COCOeval(indexed(0), indexed(1), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return 100 * evaluator.stats


def matched(scenes):
    matches = CocoMatches()
    for scene in scenes:
        matches.add(*scene)
    return matches


def test_matching_picture_by_picture_gives_pycocotools_own_figures():
    random = np.random.default_rng(0)
    scenes = [*(random_scene(random) for _ in range(60)), ([], [])]
    matches, expected = matched(scenes), by_pycocotools(scenes)
    every, small = matches.average_precision("all"), matches.average_precision("small")
    np.testing.assert_allclose([every.mean(), every[0], small.mean()], expected[[0, 1, 3]])


def test_a_resampled_round_is_the_map_of_the_pictures_it_drew():
    random = np.random.default_rng(1)
    scenes, counts = [random_scene(random) for _ in range(40)], random.multinomial(40, [1 / 40] * 40)
    drawn = [scene for scene, count in zip(scenes, counts, strict=True) for _ in range(count)]
    assert matched(scenes).resampled("all", counts[np.newaxis]).mean() == pytest.approx(
        by_pycocotools(drawn)[0], abs=0.5
    )


def output_for(objects):
    """As a YOLOv8 head gives them for a letterboxed picture."""
    output = np.zeros((7, 20), np.float32)
    for slot, (number, *corners) in enumerate(objects):
        left, top, right, bottom = np.array(corners) * 64 / WIDTH + [0, 16, 0, 16]
        output[:4, slot] = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        output[4 + number, slot] = 0.9
    return output


def write_labels(root, form):
    for picture in range(12):
        if form == "yolo":
            rows = [
                (n, (a + c) / 2 / WIDTH, (b + d) / 2 / HEIGHT, (c - a) / WIDTH, (d - b) / HEIGHT)
                for n, a, b, c, d in OBJECTS
            ]
            write_text(root / f"labels/{picture}.txt", "\n".join(" ".join(map(str, row)) for row in rows))
        elif form == "voc":
            corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
            objects = (
                f"<object><name>{NAMES[n]}</name><bndbox>{corners.format(*box)}</bndbox></object>"
                for n, *box in OBJECTS
            )
            write_text(root / f"Annotations/{picture}.xml", f"<annotation>{''.join(objects)}</annotation>")
    if form == "coco":
        stored = {
            "images": [{"id": picture, "file_name": f"{picture}.png"} for picture in range(12)],
            "categories": [{"id": 10 - number, "name": name} for number, name in enumerate(NAMES)],
            "annotations": [
                {"image_id": picture, "category_id": 10 - n, "bbox": [a, b, c - a, d - b]}
                for picture in range(12)
                for n, a, b, c, d in OBJECTS
            ],
        }
        write_text(root / "export.json", json.dumps(stored))


def detected(tmp_path, form, answers, wanted=OBJECTS, decoder=DECODER):
    root = tmp_path / "set"
    for picture in range(12):
        write_image(root / f"images/{picture}.png", np.full((HEIGHT, WIDTH), picture, np.uint8))
    write_text(root / "classes.txt", "\n".join(NAMES))
    write_labels(root, form)
    builder, x = Builder(), Tensor("x", (1, 64, 64, 3))
    zero = builder.reshape(builder.binary("MUL", builder.reduce("MEAN", x, (1, 2, 3)), [0.0]), (1, 1, 1))
    model = builder.graph([x], [builder.binary("ADD", zero, output_for(wanted)[np.newaxis])])
    keys = {"eval": root, "preprocess__preset": "yolo"}
    built, runner = Built(write_graph(model), boxes=decoder), replaying([output_for(each) for each in answers])
    return evaluate(built, model, opened(tmp_path, model, **keys), recipe_of(**keys), runner)


@pytest.mark.parametrize("form", ["yolo", "voc", "coco", None])
def test_every_form_of_label_gives_the_same_map_through_a_letterbox(tmp_path, form):
    result = detected(tmp_path, form, [OBJECTS[:1]] * 6 + [OBJECTS] * 6)
    half = 100 * 51 / 101
    expected = {"mAP50-95": (100 + half) / 2, "mAP50": (100 + half) / 2, "mAP50-95 small": half}
    assert figures(result) == {name: pytest.approx((100, value)) for name, value in expected.items()}
    first, worst = result.accuracy.metrics[0], result.accuracy.worst_samples[0]
    assert 5 < first.drop_interval[0] < first.drop.value < first.drop_interval[1] < 45
    assert first.against == ("labels" if form else "reference")
    assert ([box.label for box in worst.reference.boxes], len(worst.built.boxes)) == (["zebra", "ant"], 1)
    assert (worst.built.boxes[0].left, worst.built.boxes[0].bottom) == (0.1, 0.7)


def test_a_model_that_finds_nothing_scores_zero(tmp_path):
    assert figures(detected(tmp_path, "yolo", [()] * 12))["mAP50-95"] == (pytest.approx(100), 0)


def test_another_numbering_of_the_classes_is_named(tmp_path):
    shifted = [(number + 1, *box) for number, *box in OBJECTS]
    assert "class_numbering_suspected" in codes(detected(tmp_path, "yolo", [shifted] * 12, shifted).notices)


def test_boxes_that_cannot_be_decoded_are_not_scored_in_silence(tmp_path):
    result = detected(tmp_path, "yolo", [OBJECTS] * 12, decoder=None)
    assert (result.accuracy.metrics, codes(result.notices)) == ((), {"boxes_not_decoded"})
