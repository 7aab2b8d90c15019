import io
import json
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.formats import identify
from edgetpu_pipeline.support.demo import demo_recipe
from tests.helpers.sources import imported, zipped


def picture(format):
    stream = io.BytesIO()
    Image.new("RGB", (4, 4)).save(stream, format)
    return stream.getvalue()


def hdf5(**attributes):
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file.attrs.update(attributes)
        file["weights"] = np.zeros(5000)
    return stream.getvalue()


def keras_file(*layers):
    config = {"module": "keras", "class_name": "Sequential", "config": {"layers": layers}}
    members = {"config.json": json.dumps(config), "metadata.json": '{"keras_version": "3.4.0"}', "model.weights.h5": ""}
    return zipped(members)


LAMBDA = {"module": "keras.layers", "class_name": "Lambda", "config": {"name": "rescale"}}
FOREIGN = {"module": "my_project.blocks", "class_name": "Bottleneck", "config": {"name": "block"}}
REFUSED = {
    "onnx": ("net.onnx", b"\x08\x08\x12\x07pytorch\x1a\x032.1", "not a whole ONNX model"),
    "onnx named pb": ("net.pb", b"\x08\x07\x12\x07tf2onnx", "not a whole ONNX model"),
    "zipped pickle": ("net.pt", zipped({"net/data.pkl": b""}), "holds no PyTorch model"),
    "pickle": ("net.h5", pickle.dumps({}, 2), "holds no PyTorch model"),
    "zip": ("net.keras", zipped({"readme": "hello"}), "a zip archive"),
    "npz": ("net.npz", zipped({"images.npy": b""}), "NumPy data"),
    "gzip": ("net.tgz", b"\x1f\x8b\x08\0", "an archive"),
    "png": ("net.tflite", picture("PNG"), "an image"),
    "jpeg": ("cat.jpg", picture("JPEG"), "an image"),
    "checkpoint": ("model.ckpt-9.data-00000-of-00001", bytes(range(40, 90)), "a TensorFlow checkpoint"),
    "lfs": ("net.h5", b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
    "page": ("net.tflite", b"\n<!DOCTYPE html>", "a web page"),
    "recipe": ("recipe.toml", b'model = "x"', "--recipe"),
    "empty": ("net.tflite", b"", "is empty"),
    "text": ("net.h5", b"hello", "does not start as a .h5 file"),
    "cut keras": ("net.keras", keras_file()[:-30], "truncated"),
    "cut h5": ("net.h5", hdf5(model_config="{}")[:9000], "truncated"),
    "cut tflite": ("net.tflite", b"\x1c\0\0\0TFL3\0\0", "truncated"),
    "weights only": ("net.h5", hdf5(layer_names=["dense"]), "weights only"),
    "other hdf5": ("scan.h5", hdf5(), "no Keras model"),
    "lambda": ("net.keras", keras_file(LAMBDA), "Lambda layer 'rescale'.*--trust-code"),
    "lambda in h5": ("net.h5", hdf5(model_config=json.dumps({"config": [LAMBDA]})), "--trust-code"),
    "foreign module": ("net.keras", keras_file(FOREIGN), "'Bottleneck'.*--custom-objects"),
}


@pytest.mark.parametrize(("name", "content", "words"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_built_is_named_before_tensorflow_starts(tmp_path, monkeypatch, name, content, words):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a child was started"))
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=words):
        imported(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "format"),
    [
        (hdf5(), "h5"),
        (keras_file(), "keras"),
        (b"\x1c\0\0\0TFL3", "tflite"),
        (b"\n\x14\n\x05input\x12\x0bPlaceholder", "graph_def"),
        (b'# Frozen\nnode {\n  name: "input"', "graph_def"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_content_decides_the_format_whatever_the_name(tmp_path, content, format):
    (tmp_path / "model.bin").write_bytes(content)
    assert identify(tmp_path / "model.bin") == format


def test_a_saved_model_is_its_folder_or_its_file():
    folder = demo_recipe() / "saved_model"
    assert identify(folder) == identify(folder / "saved_model.pb") == "saved_model"


@pytest.mark.parametrize(
    ("inside", "words"),
    [
        ("1700000000/saved_model.pb", "such as .*1700000000"),
        ("best.keras", "such as .*best.keras"),
        ("model.ckpt.index", "checkpoint"),
        ("recipe.toml", "--recipe"),
        ("notes.txt", "no saved_model.pb"),
    ],
)
def test_a_folder_that_is_no_model_says_what_it_holds(tmp_path, inside, words):
    (tmp_path / inside).parent.mkdir(exist_ok=True)
    (tmp_path / inside).touch()
    with pytest.raises(InputError, match=words):
        identify(tmp_path)


def test_a_missing_model_and_a_checkpoint_prefix_differ(tmp_path):
    with pytest.raises(InputError, match="There is no model"):
        identify(tmp_path / "model.ckpt")
    (tmp_path / "model.ckpt.index").touch()
    with pytest.raises(InputError, match="checkpoint"):
        identify(tmp_path / "model.ckpt")


def test_the_importers_load_no_framework():
    program = "import sys, edgetpu_pipeline.importers.load; print({'tensorflow', 'keras', 'h5py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
