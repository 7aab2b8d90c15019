"""Labels and class names that could be misread without a sign."""

import json

import pytest

from edgetpu_pipeline.data.dataset import Dataset, open_dataset
from edgetpu_pipeline.data.labels.class_names import read_class_names
from edgetpu_pipeline.data.labels.classes import Classes
from edgetpu_pipeline.detection.operators import with_ssd_outputs
from edgetpu_pipeline.detection.recognition import find_decoder
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.stages.load import open_inputs
from tests.helpers.datasets import codes, labels_of, opened, recipe_of, shaped_model, write_images, write_text
from tests.helpers.detectors import INPUTS, decoder_of, nms_free, recipe_with, samples, ssd, yolov8

CLASSIFIER = shaped_model(ending="SOFTMAX")
DETECTOR = shaped_model(outputs=(1, 84, 100))
EIGHTY = tuple(f"thing {number}" for number in range(80))
ALL_ZERO = "cat/0.png,0\ndog/1.png,0\nfox/2.png,0\n"


@pytest.fixture
def val(tmp_path):
    return write_images(tmp_path / "set/val", ["cat/0.png", "dog/1.png", "fox/2.png"])


def said(dataset, code):
    (notice,) = [notice for notice in dataset.notices if notice.code == code]
    return f"{notice.level}: {notice.message}"


def numbers(dataset):
    return list(labels_of(dataset).values())


def names_file(tmp_path, text):
    return {"data__class_names": write_text(tmp_path / "given/names.txt", text)}


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("predictions.csv", "file,label\n"),
        ("val/val_preds.csv", ""),
        ("predicted_labels.txt", ""),
        ("run 3.csv", ""),
        ("labels_old.csv", ""),
        ("val.csv", "file,prediction\n"),
    ],
)
def test_a_stray_table_does_not_override_class_folders(tmp_path, val, name, header):
    file = write_text(val.parent / name, header + ALL_ZERO)
    dataset = opened(tmp_path, eval=val)
    assert numbers(dataset) == [0, 1, 2]
    assert "3 of 3 samples come from the folder names in set/val" in said(dataset, "labels_found")
    assert file.name in said(dataset, "labels_passed_over")


def test_labels_that_contradict_the_folders_are_a_warning_until_one_is_named(tmp_path, val):
    write_text(val / "labels.csv", ALL_ZERO)
    dataset = opened(tmp_path, eval=val)
    assert numbers(dataset) == [0, 0, 0]
    assert "val/labels.csv" in said(dataset, "labels_found")
    assert said(dataset, "labels_disagree").startswith("warning") and "2 of 3" in said(dataset, "labels_disagree")
    assert numbers(opened(tmp_path, eval=val, data__labels=val)) == [0, 1, 2]


def test_a_table_is_used_where_the_folders_are_not_the_classes(tmp_path, val):
    write_text(val / "data.csv", "0.png,7\n1.png,8\n2.png,9\n")
    assert numbers(opened(tmp_path, shaped_model(outputs=(1, 10)), eval=val)) == [7, 8, 9]


@pytest.mark.parametrize(
    "name", ["predictions.csv", "export.jsonl", "notes.xml", "answers.xlsx", "labels.zip", "0.json", "more/labels.csv"]
)
def test_a_file_that_looks_like_labels_is_named(tmp_path, name):
    val = write_images(tmp_path / "val", 3)
    write_text(val / name, "0.png,1\n")
    write_text(val / "README.txt", "Photos of the yard.")
    dataset = opened(tmp_path, eval=val)
    assert not dataset.evaluation.labelled
    assert said(dataset, "labels_passed_over").startswith("warning")
    assert said(dataset, "labels_passed_over").endswith(f"{name}.")
    assert "README" not in said(dataset, "labels_passed_over")


@pytest.mark.parametrize("header", ["fox,cat,t-dog", "label_fox,label_cat,label_T_Dog", "2,0,1", "c3,c1,c2"])
def test_one_hot_columns_go_by_their_headings(tmp_path, header):
    val = write_images(tmp_path / "val", ["a.png", "b.png", "c.png"])
    write_text(val / "_classes.csv", f"filename,{header}\na.png,0,1,0\nb.png,0,0,1\nc.png,1,0,0\n")
    assert numbers(opened(tmp_path, eval=val, **names_file(tmp_path, "cat\nT-dog\nfox"))) == [0, 1, 2]


def detected(tmp_path, own, names, place="obj.names", used=(0, 1), **keys):
    """Open YOLO labels whose data set lists `names`, for a detector of which `own` is known."""
    folder = write_images(tmp_path / "set/obj_train_data", 1)
    write_text(folder / "0.txt", "".join(f"{number} .5 .5 .2 .2\n" for number in used))
    write_text(tmp_path / "set" / place, "\n".join(names))
    return open_dataset(recipe_of(**(keys or {"eval": folder})), DETECTOR, tmp_path / ".scratch", own=own)


def categories(dataset):
    return [box.category for box in numbers(dataset)[0].objects]


@pytest.mark.parametrize("place", ["obj.names", "classes.txt", "obj_train_data/_darknet.labels"])
def test_two_of_a_models_eighty_classes_go_by_name(tmp_path, place):
    dataset = detected(tmp_path, Classes(None, EIGHTY), ["thing 16", "Thing_2"], place)
    assert (categories(dataset), dataset.class_names) == ([16, 2], EIGHTY)
    assert "YOLO text files" in said(dataset, "labels_found")
    assert "labels_passed_over" not in codes(dataset.notices)


@pytest.mark.parametrize("own", [Classes(80), Classes(None, EIGHTY)])
def test_two_names_that_cannot_be_placed_among_eighty_are_refused(tmp_path, own):
    assert not detected(tmp_path, None, ["dog", "cat"]).fits_detector(80)
    with pytest.raises(InputError, match="dog, cat"):
        detected(tmp_path, own, ["dog", "cat"])


def test_two_names_for_eighty_classes_are_refused_without_labels_too(tmp_path):
    with pytest.raises(InputError, match="has 2 class names, but the model has 80"):
        detected(tmp_path, Classes(80), [], "empty", **names_file(tmp_path, "dog\ncat"))


def test_a_data_sets_own_list_does_not_place_its_folders_among_more_classes(tmp_path, val):
    write_text(val / "classes.txt", "cat\ndog\nfox")
    dataset = opened(tmp_path, shaped_model(outputs=(1, 1000)), eval=val)
    assert not dataset.evaluation.labelled
    assert "names 3" in said(dataset, "labels_not_used")


def test_one_name_spelled_differently_does_not_undo_the_others(tmp_path):
    dataset = detected(tmp_path, Classes(None, EIGHTY), ["sofa", *EIGHTY[-2::-1]], used=(0, 1, 79))
    assert categories(dataset) == [79, 78, 0]
    assert "sofa is thing 79" in said(dataset, "class_names_differ")


def test_several_names_spelled_differently_go_by_place_only_in_the_same_order(tmp_path):
    same = detected(tmp_path, Classes(None, EIGHTY), ["a", "b", *EIGHTY[2:]], used=(0, 1, 5))
    other = detected(tmp_path, Classes(None, EIGHTY), ["a", "b", *EIGHTY[-3::-1]], used=(0, 1, 5))
    assert (categories(same), categories(other)) == ([0, 1, 5], [74])
    assert "a, b" in said(other, "classes_unscored")


def test_masks_that_are_numbered_in_another_order_are_a_warning(tmp_path):
    root = write_images(tmp_path / "set", ["images/a.png", "masks/a.png"])
    write_text(root / "classes.txt", "sky\ncar\nroad")
    dataset = opened(tmp_path, shaped_model(outputs=(1, 8, 8, 3)), eval=root, **names_file(tmp_path, "sky\nroad\ncar"))
    assert "car, road" in said(dataset, "class_order_differs")


def test_a_background_is_never_added_in_silence(tmp_path):
    dataset = opened(tmp_path, CLASSIFIER, **names_file(tmp_path, "a\nb"))
    assert dataset.class_names == ("background", "a", "b")
    assert said(dataset, "label_offset_assumed").startswith("warning")
    confirmed = opened(tmp_path, CLASSIFIER, data__label_offset=1, **names_file(tmp_path, "a\nb"))
    assert "label_offset_assumed" not in codes(confirmed.notices)


@pytest.mark.parametrize(("text", "names"), [("a\n\nc\n", ("a", "", "c")), ("a\n\nb\n\nc\n\n", ("a", "b", "c"))])
def test_the_models_count_says_whether_a_blank_line_is_a_class(tmp_path, text, names):
    dataset = opened(tmp_path, CLASSIFIER, **names_file(tmp_path, text))
    assert dataset.class_names == names
    assert ("class_name_blank" in codes(dataset.notices)) == ("" in names)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0 fingers\n1 finger\n2 fingers", ("0 fingers", "1 finger", "2 fingers")),
        ("1 star\n2 stars\n3 stars", ("1 star", "2 stars", "3 stars")),
        ("0 Class 1\n1 Class 2", ("Class 1", "Class 2")),
        ("0 ???\n1 cat\n2 ???", ("???", "cat", "???")),
    ],
)
def test_a_digit_that_belongs_to_a_name_is_kept(tmp_path, text, names):
    assert read_class_names(write_text(tmp_path / "names.txt", text)) == names


def test_the_labels_show_that_digits_belong_to_the_names(tmp_path):
    val = write_images(tmp_path / "val", ["1 euro/a.png", "0 coins/b.png", "2 pounds/c.png"])
    dataset = opened(tmp_path, eval=val, **names_file(tmp_path, "2 pounds\n1 euro\n0 coins"))
    assert (dataset.class_names, numbers(dataset)) == (("2 pounds", "1 euro", "0 coins"), [2, 1, 0])


CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version>
<meta><job><labels><label><name>dog</name></label><label><name>cat</name></label></labels></job></meta>
<image id="0" name="a.png" width="8" height="8">
  <box label="cat" xtl="1" ytl="2" xbr="3" ybr="6" occluded="0"/><polygon label="dog" points="1,1;5,2;3,7"/>
  <box label="cat" xtl="1" ytl="2" xbr="3" ybr="6" rotation="90.00"/><tag label="fox"/>
</image>
<image id="1" name="b.png" width="8" height="8"><tag label="cat"/></image>
</annotations>"""


def boxes(label):
    return [tuple(round(value, 6) for value in box[:5]) for box in label.objects]


def test_cvat_xml(tmp_path):
    images = write_images(tmp_path / "set/images", ["a.png", "b.png"])
    write_text(tmp_path / "set/annotations.xml", CVAT)
    dataset = opened(tmp_path, DETECTOR, eval=images)
    assert list(map(boxes, numbers(dataset))) == [[(1, 1, 2, 3, 6), (0, 1, 1, 5, 7), (1, 0, 3, 4, 5)], []]
    assert "set/annotations.xml (CVAT XML)" in said(dataset, "labels_found")
    assert numbers(opened(tmp_path, eval=images.parent, **names_file(tmp_path, "cat\ndog\nfox"))) == [2, 0]
    masked = opened(tmp_path, shaped_model(outputs=(1, 8, 8, 3)), eval=images)
    assert "annotations.xml" in said(masked, "labels_passed_over")


def test_cvat_tracks(tmp_path):
    shapes = (f'<box frame="{n}" outside="{n}" xtl="1" ytl="2" xbr="3" ybr="4"/>' for n in (0, 1))
    root = write_images(tmp_path / "set", ["images/frame_000000.PNG", "images/frame_000001.PNG"])
    write_text(root / "annotations.xml", f'<annotations><track label="car">{"".join(shapes)}</track></annotations>')
    assert list(map(boxes, numbers(opened(tmp_path, DETECTOR, eval=root)))) == [[(0, 1, 2, 3, 4)], []]


def test_edge_impulse_classes(tmp_path):
    classes = {"testing/a.png": "fox", "testing/b.png": "cat", "training/a.png": "dog"}
    files = [{"path": path, "label": {"type": "label", "label": name}} for path, name in classes.items()]
    root = write_images(tmp_path / "set", [*classes, "testing/c.png"])
    files.append({"path": "testing/c.png", "category": "testing", "label": {"type": "unlabeled"}})
    write_text(root / "info.labels", json.dumps({"version": 1, "files": files}))
    assert labels_of(opened(tmp_path, data=root, **names_file(tmp_path, "cat\ndog\nfox"))) == {"a.png": 2, "b.png": 0}


@pytest.mark.parametrize("name", ["info.labels", "bounding_boxes.labels"])
def test_edge_impulse_boxes(tmp_path, name):
    found = [{"label": "dog", "x": 1, "y": 2, "width": 3, "height": 4}]
    stored = (
        {"files": [{"path": "0.png", "boundingBoxes": found}]}
        if "info" in name
        else {"boundingBoxes": {"0.png": found}}
    )
    write_text(write_images(tmp_path / "testing", 1) / name, json.dumps(stored))
    dataset = opened(tmp_path, DETECTOR, eval=tmp_path / "testing", **names_file(tmp_path, "cat\ndog"))
    assert boxes(numbers(dataset)[0]) == [(1, 1, 2, 4, 6)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("annotations.xml", CVAT[:-9], "as CVAT XML labels"),
        ("annotations.xml", CVAT.replace('xtl="1"', ""), "lacks 'xtl'"),
        ("info.labels", '{"version": 1}', "lacks 'files'"),
        ("info.labels", '{"files": [', "not valid JSON"),
    ],
)
def test_a_damaged_export_is_refused(tmp_path, name, text, message):
    write_text(write_images(tmp_path / "set", ["a.png"]) / name, text)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, DETECTOR, eval=tmp_path / "set")


def with_our_ssd_outputs(classes):
    """Its post-process has no column for the background."""
    return with_ssd_outputs(graph := yolov8(classes), decoder_of(graph))


@pytest.mark.parametrize("make", [yolov8, nms_free, ssd, with_our_ssd_outputs])
def test_a_build_checks_the_names_against_the_classes_that_a_detector_has(tmp_path, make):
    (tmp_path / "net.tflite").write_bytes(write_graph(make(classes=5)))
    folder = write_images(tmp_path / "set", 4)
    with open_inputs(
        recipe_of(model=tmp_path / "net.tflite", eval=folder, **names_file(tmp_path, "a\nb\n\nd\ne"))
    ) as inputs:
        assert inputs.dataset.class_names == ("a", "b", "", "d", "e")
    for names in "ab", "abcdefg":
        recipe = recipe_of(model=tmp_path / "net.tflite", eval=folder, **names_file(tmp_path, "\n".join(names)))
        with pytest.raises(InputError, match=f"has {len(names)} class names, but the model has 5"), open_inputs(recipe):
            pass


def test_names_are_checked_against_the_answers_of_a_detector_whose_classes_cannot_be_counted(monkeypatch):
    monkeypatch.setattr("edgetpu_pipeline.detection.yolo.chosen_classes", lambda *_: 0)
    with pytest.raises(InputError, match="2 class names, but the model gives the class number 4"):
        find_decoder(nms_free(classes=5), Dataset(INPUTS, samples(3), class_names=("a", "b")), recipe_with())


def test_a_data_yaml_that_was_given_outranks_another_list_of_names(tmp_path):
    root = write_images(tmp_path / "set", ["images/val/a.png"])
    write_text(root / "labels/val/a.txt", "0 .5 .5 .2 .2")
    write_text(root / "classes.txt", "cat\ndog")
    dataset = opened(tmp_path, DETECTOR, eval=write_text(root / "data.yaml", "val: images/val\nnames: [dog, cat]"))
    assert dataset.class_names == ("dog", "cat")
    assert "different orders" in said(dataset, "class_order_differs")
