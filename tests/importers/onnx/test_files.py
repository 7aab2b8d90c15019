"""Files with their weights inside or beside them, whole and damaged."""

import onnx
import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.onnx.file import load_onnx, onnx_files
from tests.helpers.requirements import shared
from tests.importers.onnx.nets import built, imported, simplified
from tests.rewrites.checks import kinds


def small_model():
    return built(lambda net: net.layer(net.input(1, 3, 4, 4), 3, 2))


@pytest.fixture
def pair(tmp_path):
    (tmp_path / "model").mkdir()
    file = tmp_path / "model/net.onnx"
    onnx.save(small_model(), file, save_as_external_data=True, location="net.data", size_threshold=0)
    return file, file.with_suffix(".data")


def test_external_data_is_read_and_listed(pair):
    assert onnx_files(pair[0]) == pair
    assert load_onnx(pair[0]).graph.initializer == small_model().graph.initializer
    imported(load_onnx(pair[0]))


def test_a_model_and_its_data_may_both_be_links_into_a_cache(pair, tmp_path):
    for file in pair:
        (tmp_path / file.name).symlink_to(file)
    imported(load_onnx(tmp_path / "net.onnx"))


def test_missing_and_short_data_are_named(pair):
    file, data = pair
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"net\.data is too short"):
        load_onnx(file)
    data.unlink()
    with pytest.raises(InputError, match=r"net\.data, which is missing"):
        onnx_files(file)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_data_outside_the_folder_is_not_read(pair, tmp_path, way):
    file, data = pair
    outside = data.rename(tmp_path / "outside.data")
    data.symlink_to(outside)
    model = onnx.load(file, load_external_data=False)
    location = {"relative": "../outside.data", "absolute": str(outside), "link": data.name}[way]
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    file.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        load_onnx(file)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    content, file = small_model().SerializeToString(), tmp_path / "net.onnx"
    for length in range(len(content)):
        file.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"net\.onnx"):
            load_onnx(file)


def test_a_name_that_is_no_text_is_refused(tmp_path):
    file = tmp_path / "net.onnx"
    file.write_bytes(small_model().SerializeToString().replace(b"Conv", b"C\xffnv"))
    with pytest.raises(InputError, match="damaged"):
        load_onnx(file)


def test_fastestdet_agrees_and_has_no_transpose():
    graph = simplified(load_onnx(shared("models/fastestdet.onnx")), tolerance=1e-4)
    assert "TRANSPOSE" not in kinds(graph)
