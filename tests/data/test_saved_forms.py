"""Label files as spreadsheets, shells and other systems save them."""

import json
import unicodedata

import pytest

from edgetpu_pipeline import InputError, Recipe
from tests.helpers.datasets import labels_of, opened, shaped_model, write_images, write_text

NAMES = ("crème brûlée", "hot dog", "tea, green")
COCO = {
    "images": [{"id": 1, "file_name": " 0.png "}],
    "annotations": [{"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4]}],
    "categories": [{"id": number, "name": name} for number, name in enumerate(NAMES, 1)],
}


def as_on_macos(text):
    return unicodedata.normalize("NFD", text)


@pytest.fixture
def val(tmp_path):
    return write_images(tmp_path / "val", 3)


@pytest.mark.parametrize(
    "text",
    [
        'id,name\n0,crème brûlée\n1,hot dog\n2,"tea, green"\n',
        '"name","id"\n"tea, green","2"\n"crème brûlée","0"\n"hot dog","1"\n',
        "sep=;\nOur classes;;\n;;\nid;name;\n0.0;crème brûlée;\n;;\n1.0;hot\N{NO-BREAK SPACE}dog;\n2.0;tea, green;\n",
        'index,mid,display_name\n0,/m/09x,crème brûlée\n1,/m/05z,hot dog\n2,/m/02z,"tea, green"\n',
        "name\tnote\ncrème brûlée\tsweet\nhot dog\t\ntea, green\thot\n",
        as_on_macos("0,crème brûlée\n1,hot dog\n2,tea, green\n"),
    ],
    ids=["plain", "quoted and turned", "spreadsheet", "more columns", "no numbers", "no header"],
)
def test_class_names_in_a_table(tmp_path, val, text):
    assert opened(tmp_path, eval=val, data__class_names=write_text(tmp_path / "names.csv", text)).class_names == NAMES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_annotations_from_powershell(tmp_path, val, encoding):
    detector = shaped_model(outputs=(1, 7, 100))
    (val / "0.txt").write_text("1 0.5 0.5 0.25 0.5\r\n", encoding)
    (val / "data.yaml").write_text(f"names: {list(NAMES)}\r\n", encoding)
    from_yolo = opened(tmp_path, detector, eval=val, task="detection")
    assert (from_yolo.class_names, labels_of(from_yolo)["0.png"].objects[0][:5]) == (
        NAMES,
        (1, 0.375, 0.25, 0.625, 0.75),
    )
    (val / "0.txt").unlink()
    (val / "export.json").write_text(as_on_macos(json.dumps(COCO, ensure_ascii=False)), encoding)
    assert labels_of(opened(tmp_path, detector, eval=val, task="detection"))["0.png"].objects[0][:5] == (1, 1, 2, 4, 6)


def test_a_name_is_one_class_however_its_accents_are_stored(tmp_path, val):
    write_text(val / "labels.csv", f"0.png,café\n1.png,{as_on_macos('café')}\n2.png,tea\n")
    assert list(labels_of(opened(tmp_path, shaped_model(outputs=(1, 2)), eval=val)).values()) == [0, 0, 1]


def test_a_comma_before_three_digits_is_decimal_only_where_the_table_shows_it(tmp_path, val):
    def values(last):
        write_text(val / "labels.csv", f"file;value\n0.png;1,125\n1.png;2\n2.png;{last}\n")
        return list(labels_of(opened(tmp_path, shaped_model(outputs=(1, 1)), eval=val, task="regression")).values())

    assert values("0,5") == [(1.125,), (2,), (0.5,)]
    with pytest.raises(InputError, match="1,125, which reads two ways"):
        values("15,000")


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "is empty"), ("0.png a\n1.png é\n".encode("cp1252"), "not UTF-8 text, at line 2")]
)
def test_labels_that_cannot_be_read_are_not_passed_over(tmp_path, val, content, message):
    (val / "labels.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, eval=val)


def test_a_typed_path_finds_files_that_were_copied_from_macos(tmp_path):
    folder = write_images(tmp_path / as_on_macos("été"), [as_on_macos("café.png")])
    write_text(folder / "list.txt", '# Photos\n"café.png"\n')
    listed = Recipe(model="net.tflite", data=tmp_path / "été/list.txt").data.calibration
    assert opened(tmp_path, eval=listed).evaluation[0].name == as_on_macos("café.png")
