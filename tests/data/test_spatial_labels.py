import json

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline.data.label_kinds import Mask
from edgetpu_pipeline.data.labels.masks import IGNORED, MaskCoding
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Tensor
from tests.helpers.datasets import codes, labels_of, opened, shaped_model, write_image, write_images, write_text

SEGMENTER = shaped_model(outputs=(1, 8, 8, 1), ending="LOGISTIC")
DETECTOR = shaped_model(outputs=(1, 7, 100))


@pytest.mark.parametrize(
    ("given", "image", "mask"),
    [
        (".", "images/a.jpg", "masks/a.png"),
        ("images", "images/a.jpg", "masks/a_mask.png"),
        ("images/val", "images/val/a.jpg", "annotations/val/a.png"),
        ("val", "val/a.jpg", "val_masks/a.png"),
        (".", "JPEGImages/a.jpg", "SegmentationClass/a.png"),
        (".", "images/monday/a.jpg", "labels/monday/a.png"),
    ],
)
def test_masks_are_found_where_people_keep_them(tmp_path, given, image, mask):
    root = write_images(tmp_path / "set", [image, mask])
    dataset = opened(tmp_path, SEGMENTER, eval=root / given)
    assert (dataset.task, [label.stored for label in labels_of(dataset).values()]) == ("segmentation", [root / mask])


def test_a_stem_that_repeats_goes_by_its_folder(tmp_path):
    root = write_images(tmp_path / "set", ["images/x/1.png", "images/y/1.png", "masks/y/1.png"])
    assert list(labels_of(opened(tmp_path, SEGMENTER, eval=root))) == ["images/y/1.png"]


def test_labels_for_another_task_are_passed_over(tmp_path):
    root = write_images(tmp_path / "set", ["images/a.png"])
    write_text(root / "labels/a.txt", "0 0.5 0.5 0.2 0.2\n")
    assert not opened(tmp_path, SEGMENTER, eval=root).evaluation.labelled
    assert opened(tmp_path, DETECTOR, eval=root).task == "detection"


def coded(tmp_path, images, classes, ignore_value=None, offset=0):
    masks = []
    for number, image in enumerate(images):
        masks.append(Mask(tmp_path / f"{number}.png"))
        (image if isinstance(image, Image.Image) else Image.fromarray(np.uint8([image]))).save(masks[-1].stored)
    return MaskCoding.of(masks, classes, ignore_value, offset).read(masks[0])[0].tolist()


def paletted(indices, palette):
    image = Image.fromarray(np.uint8([indices]))
    image.putpalette(palette)
    return image


@pytest.mark.parametrize(
    ("images", "classes", "expected"),
    [
        ([[0, 255]], 2, [0, 1]),
        ([[0, 255], [0, 1]], 2, [0, IGNORED]),
        ([[1, 3, 254, 255], list(range(20))], 2, [0, 0, 1, 1]),
        ([[0, 2, 255]], 3, [0, 2, IGNORED]),
        ([paletted([0, 1, 2], [0, 0, 0, 9, 200, 9, 200, 9, 9])], 3, [0, 1, 2]),
        ([paletted([0, 1], [255, 255, 255, 0, 0, 0])], 2, [1, 0]),
        ([Image.fromarray(np.array([[False, True]]))], 2, [0, 1]),
        ([Image.fromarray(np.uint16([[0, 300]]))], 400, [0, 300]),
        ([[(0, 0, 0), (255, 255, 255)]], 2, [0, 1]),
        ([[(0, 0, 0), (192, 128, 128), (224, 224, 192)]], 21, [0, 15, IGNORED]),
    ],
)
def test_mask_values(tmp_path, images, classes, expected):
    assert coded(tmp_path, images, classes) == expected


def test_a_trimap_needs_its_offset_and_ignore_value(tmp_path):
    with pytest.raises(InputError, match="values 1, 2, 3"):
        coded(tmp_path, [[1, 2, 3]], 2)
    assert coded(tmp_path, [[1, 2, 3]], 2, ignore_value=3, offset=-1) == [0, 1, IGNORED]


def test_a_mask_in_unknown_colours_is_refused(tmp_path):
    with pytest.raises(InputError, match="colours"):
        coded(tmp_path, [[(0, 0, 0), (10, 200, 30)]], 3)


@pytest.mark.parametrize(
    "line",
    ["1 0.5 0.5 0.5 0.25", "1.0\t0.5 0.5 0.5 0.25 0.9", "1 .25 .375 .75 .375 .75 .625", "1 .5 .5 .5 .25 .4 .4 2 0 0 0"],
    ids=["box", "with a score", "polygon", "key points"],
)
def test_yolo_lines_with_their_data_yaml(tmp_path, line):
    root = write_images(tmp_path / "set", ["images/train/t.png", "images/val/a.png", "images/val/empty.png"])
    write_text(root / "labels/val/a.txt", f"{line}\r\n\r\n")
    write_text(root / "pets.yaml", "path: /elsewhere\ntrain: images/train\nval: images/val\nnames: [cat, dog]\n")
    dataset = opened(tmp_path, DETECTOR, data=root / "pets.yaml")
    labels = labels_of(dataset)
    assert labels["a.png"].corners((8, 8)).tolist() == [[2, 3, 6, 5]]
    assert (labels["empty.png"].objects, dataset.class_names) == ((), ("cat", "dog"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels/a.txt", "0 0.5 0.5 0.2 0.2\n0 120 80 40 40\n", "Line 2"),
        ("labels/a.txt", "cat 0.5 0.5 0.2 0.2\n", "Line 1"),
        ("labels/a.xml", "<annotation><object><name>a</name></object></annotation>", "corner"),
        ("labels/a.xml", "<annotation>", "not Pascal VOC"),
        ("instances.json", '{"annotations": []}', "lacks 'images'"),
        ("instances.json", '{"annotations": [', "not valid JSON"),
    ],
)
def test_bad_boxes_are_refused(tmp_path, name, text, message):
    write_text(write_images(tmp_path / "set", ["images/a.png"]) / name, text)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, DETECTOR, eval=tmp_path / "set")


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        (None, [1, 2]),
        ("bird\n???\ncat\n???\ndog", [2, 4]),
        ("dog\ncat", [1, 0]),
        ("bird\nkitten\npuppy", [1, 2]),
        ("dog", [0]),
    ],
)
def test_coco_ids_become_the_models_classes(tmp_path, names, numbers):
    write_image(tmp_path / "set/val2017/a.jpg", np.zeros((8, 8), np.uint8))
    stored = {
        "images": [{"id": 7, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 7, "category_id": number, "bbox": [1, 2, 3, 4]} for number in (3, 5)],
        "categories": [{"id": number, "name": name} for number, name in ((1, "bird"), (3, "cat"), (5, "dog"))],
    }
    write_text(tmp_path / "set/annotations/instances_val2017.json", json.dumps(stored))
    write_text(tmp_path / "set/annotations/instances_train2017.json", '{"annotations": never read')
    keys = {"data__class_names": write_text(tmp_path / "names.txt", names)} if names else {}
    dataset = opened(tmp_path, DETECTOR, eval=tmp_path / "set/val2017", **keys)
    assert [box.category for box in labels_of(dataset)["a.jpg"].objects] == numbers
    assert ("classes_unscored" in codes(dataset.notices)) == (names == "dog")


def test_an_ssd_keeps_the_gaps_that_yolo_labels_close(tmp_path):
    root = write_images(tmp_path / "set", ["images/a.png"])
    write_text(root / "labels/a.txt", "0 .5 .5 .2 .2\n11 .5 .5 .2 .2\n79 .5 .5 .2 .2")
    write_text(root / "classes.txt", "\n".join(f"thing {number}" for number in range(80)))
    operands = (Tensor("boxes", (1, 9, 4)), Tensor("scores", (1, 9, 91)))
    last = DETECTOR.operators[0].but(kind="CUSTOM", custom_code="TFLite_Detection_PostProcess", inputs=operands)
    dataset = opened(tmp_path, DETECTOR.but(operators=(last,)), eval=root)
    assert [box.category for box in labels_of(dataset)["images/a.png"].objects] == [0, 12, 89]
    assert dataset.class_names[12] == "thing 11"
