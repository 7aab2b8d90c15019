import io
import zipfile
from dataclasses import replace

import pytest

from edgetpu_pipeline.data.labels.class_names import read_class_names
from edgetpu_pipeline.errors import InputError
from tests.helpers.datasets import codes, labels_of, opened, shaped_model, write_images, write_text

FILES = ["a one.jpg", "b.jpg", "c.jpg"]
NAMES = ("tea pot", "no", "café")


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path / "set", FILES)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "file,label\na one.jpg,2\nb.jpg,0\nc.jpg,1\n"),
        ("labels.csv", "\ufeffa one.jpg, 2\r\nb.jpg, 0\r\n\r\nc.jpg, 1"),
        ("labels.csv", "Exported today\n\nLabel;File\n2,0;A ONE.JPG\n0;b.jpg\n1;c.jpg\nTotal;3\n"),
        ("labels.csv", ",id,class,source\n0,gone,1,web\n1,a one,café,web\n2,b,Tea_Pot,web\n3,c,no,phone\n"),
        ("labels.csv", "label\n2\n0\n1\n"),
        ("truth.tsv", "D:\\set\\a one.jpg\t2\nD:\\set\\b.jpg\t0\nD:\\set\\c.jpg\t1\n"),
        ("_classes.csv", "filename, tea pot, no, café\na one.jpg, 0, 0, 1\nb.jpg, 1, 0, 0\nc.jpg, 0, 1, 0\n"),
        ("val.txt", "a one.jpg 2\nb.jpg 0\nc.jpg 1\n"),
        ("labels.json", '{"a one.jpg": "café", "b.jpg": "tea pot", "c.jpg": "no"}'),
    ],
)
def test_tables_as_people_save_them(tmp_path, folder, name, text):
    write_text(folder / name, text)
    write_text(folder / "classes.txt", "\n".join(NAMES))
    dataset = opened(tmp_path, eval=folder)
    assert labels_of(dataset) == dict(zip(FILES, [2, 0, 1], strict=True))
    assert (dataset.task, dataset.class_names) == ("classification", NAMES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a one.jpg,1\nb.jpg,2\nc.jpg,3\n", "label-offset=-1"),
        ("a one.jpg,1\nb.jpg,2\nc.jpg,1\nc.jpg,2\n", "two different labels"),
        ("a one.jpg,1\nb.jpg,#N/A\nc.jpg,1\n", "among numbers"),
        ("file,kind,source\nb.jpg,cat,web\n", "several columns"),
        ("x.jpg,1\n", "labels none of the samples"),
    ],
)
def test_tables_that_cannot_be_right_are_refused(tmp_path, folder, text, message):
    write_text(folder / "labels.csv", text)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, eval=folder)


def test_samples_without_a_row_are_left_out_and_named(tmp_path, folder):
    write_text(folder / "labels.csv", "b.jpg,1\nc.jpg,\n")
    dataset = opened(tmp_path, eval=folder)
    assert labels_of(dataset) == {"b.jpg": 1}
    assert "labels_missing" in codes(dataset.notices)


@pytest.mark.parametrize(
    ("outputs", "ending", "text", "task", "label"),
    [
        ((1, 1), "RELU", "b.jpg,37", "regression", (37.0,)),
        ((1, 1), "LOGISTIC", "b.jpg,1", "classification", 1),
        ((1, 2), "RELU", "file;x;y\nb.jpg;0,5;\N{MINUS SIGN}3", "regression", (0.5, -3.0)),
    ],
)
def test_the_output_tells_values_from_classes(tmp_path, folder, outputs, ending, text, task, label):
    write_text(folder / "labels.csv", text)
    dataset = opened(tmp_path, shaped_model(outputs=outputs, ending=ending), eval=folder)
    assert (dataset.task, labels_of(dataset)) == (task, {"b.jpg": label})


def test_a_background_class_is_allowed_for(tmp_path, folder):
    write_text(folder / "labels.csv", "b.jpg,0\nc.jpg,999\n")
    model = shaped_model(outputs=(1, 1001))
    dataset = opened(tmp_path, model, eval=folder)
    assert labels_of(dataset) == {"b.jpg": 1, "c.jpg": 1000}
    assert "label_offset_assumed" in codes(dataset.notices)
    assert labels_of(opened(tmp_path, model, eval=folder, data__label_offset=0)) == {"b.jpg": 0, "c.jpg": 999}


@pytest.mark.parametrize(
    ("folders", "names", "classes", "labels"),
    [
        (["mask", "no_mask"], None, 2, [0, 1]),
        (["2", "10"], None, 12, [2, 10]),
        (["1", "2"], None, 2, [0, 1]),
        (["cat", "dog"], "dog\nbird\ncat", 3, [2, 0]),
        (["cat", "dog"], "dog\nbird\ncat", 4, [3, 1]),
        (["cat", "dog"], "background\ndog\ncat", 3, [2, 1]),
        (["cat", "dog"], "background\ndog\ncat", 2, [1, 0]),
        (["n01440764", "shark"], "n01484850 white shark, shark\nn01440764 tench", 2, [1, 0]),
    ],
)
@pytest.mark.parametrize("key", ["data__class_names", "data__labels"])
def test_class_folders(tmp_path, folders, names, classes, labels, key):
    folder = write_images(tmp_path / "set", [f"{name}/1.png" for name in folders])
    keys = {key: write_text(tmp_path / "names.txt", names)} if names else {}
    dataset = opened(tmp_path, shaped_model(outputs=(1, classes)), eval=folder, **keys)
    assert list(labels_of(dataset).values()) == labels


def test_folders_that_are_not_the_models_classes_are_no_labels(tmp_path):
    dataset = opened(tmp_path, data=write_images(tmp_path / "set", ["day/1.png", "night/1.png"]))
    assert not dataset.evaluation.labelled
    assert "labels_not_used" in codes(dataset.notices)


def test_what_is_set_aside_keeps_its_labels(tmp_path):
    folder = write_images(tmp_path / "set", [f"{name}/{n}.png" for name in "abc" for n in range(5)])
    labels = labels_of(opened(tmp_path, data=folder))
    assert len(labels) == 3
    assert all(label == "abc".index(name[0]) for name, label in labels.items())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufefftea pot \r\nno\r\ncafé\r\n\r\n"),
        ("a.txt", "0  tea pot\n2  café\n1  no\n"),
        ("a.csv", 'id,name\n0,"tea pot"\n1,no\n2,café\n'),
        ("a.json", '["tea pot", "no", "café"]'),
        ("a.json", '{"no": 1, "tea pot": 0, "café": 2}'),
        ("a.json", '{"id2label": {"0": "tea pot", "1": "no", "2": "café"}}'),
        ("a.yaml", "names: [tea pot, no, café]"),
        ("a.yaml", "nc: 3\nnames:\n  0: tea pot\n  1: no\n  2: café\n"),
        ("a.pbtxt", "".join(f"item {{\n  id: {n}\n  name: '{name}'\n}}\n" for n, name in enumerate(NAMES, 1))),
    ],
)
def test_class_names_as_people_save_them(tmp_path, name, text):
    assert read_class_names(write_text(tmp_path / name, text)) == NAMES


def test_a_name_may_begin_with_a_number(tmp_path):
    assert read_class_names(write_text(tmp_path / "a.txt", "20 km/h\n30 km/h\n")) == ("20 km/h", "30 km/h")


def test_names_that_do_not_fit_the_model_are_refused(tmp_path):
    with pytest.raises(InputError, match="has 4 class names, but the model has 3"):
        opened(tmp_path, data__class_names=write_text(tmp_path / "a.txt", "name\na\nb\nc\n"))


def test_a_models_own_class_names_are_used(tmp_path):
    archive, model = io.BytesIO(), shaped_model(ending="SOFTMAX")
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("labelmap.txt", "\n".join(NAMES))
    model = model.but(envelope=replace(model.envelope, archive=archive.getvalue()))
    assert opened(tmp_path, model).class_names == NAMES


def test_another_models_labels_do_not_stop_a_calibration(tmp_path, folder):
    write_text(folder / "labels.csv", "b.jpg,500\nc.jpg,600\n")
    dataset = opened(tmp_path, data=folder)
    assert not dataset.evaluation.labelled
    assert "labels_not_used" in codes(dataset.notices)


def test_classes_may_differ_only_in_case(tmp_path, folder):
    write_text(folder / "labels.csv", "b.jpg,a\nc.jpg,A\n")
    write_text(folder / "classes.txt", "a\nb\nA\n")
    assert labels_of(opened(tmp_path, eval=folder)) == {"b.jpg": 0, "c.jpg": 2}


@pytest.mark.parametrize("name", ["prices.csv", "metadata.json", "config.yaml", "labels.csv"])
@pytest.mark.parametrize("content", [b"caf\xe9,1\n", b"{ not: [ valid"])
def test_a_stray_file_does_not_stop_a_calibration(tmp_path, folder, name, content):
    (folder / name).write_bytes(content)
    assert len(opened(tmp_path, data=folder).calibration) == 2


def test_numbered_class_names_are_no_table_of_numbered_files(tmp_path):
    folder = write_images(tmp_path / "set", [f"{'bac'[number % 3]}/{number}.png" for number in range(9)])
    write_text(folder / "labels.txt", "0 c\n1 b\n2 a\n")
    assert list(labels_of(opened(tmp_path, eval=folder)).values()) == [2, 2, 2, 1, 1, 1, 0, 0, 0]
