"""Where a PyTorch model's weights come from: a timm or Hugging Face folder, or nowhere."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.importers import source
from edgetpu_pipeline.importers.formats import identify
from edgetpu_pipeline.importers.identity import model_hash
from tests.helpers.datasets import write_text
from tests.helpers.sources import imported, recipe_for

TRANSFORMERS = """
import sys, transformers
config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label={0: "cat", 1: "dog"})
transformers.ResNetForImageClassification(config).save_pretrained(sys.argv[1])
"""
TIMM = """
import sys, timm
model = timm.create_model("test_resnet", num_classes=2)
model.pretrained_cfg |= {"input_size": (3, 32, 32), "mean": (0.5,) * 3, "std": (0.2, 0.4, 0.6), "crop_pct": 0.8}
model.pretrained_cfg["interpolation"] = "bicubic"
timm.models._hub.save_for_hf(model, sys.argv[1], model_config={"label_names": ["cat", "dog"]}, safe_serialization=True)
"""
PROCESSOR = {
    "image_processor_type": "ConvNextImageProcessor",
    "size": 32,
    "crop_pct": 0.8,
    "resample": 3,
    "image_mean": [0.5, 0.5, 0.5],
    "image_std": [0.2, 0.4, 0.6],
}
NET = """
from torch import nn

class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)

def loaded():
    net = Net()
    net.load_state_dict(Net().state_dict())
    return net
"""


def folder_with(tmp_path, config):
    write_text(tmp_path / "net/config.json", json.dumps(config))
    return write_text(tmp_path / "net/model.safetensors", '\2\0\0\0\0\0\0\0{"').parent


@pytest.mark.parametrize(("key", "format"), [("architecture", "timm"), ("model_type", "transformers")])
def test_a_folder_is_known_by_its_config_and_names_the_package_that_it_needs(tmp_path, monkeypatch, key, format):
    folder = folder_with(tmp_path, {key: "resnet"})
    assert identify(folder) == format
    with pytest.raises(InputError, match="Give its folder"):
        identify(folder / "model.safetensors")
    monkeypatch.setattr(source, "find_spec", lambda name: None if name == format else name)
    with pytest.raises(ToolError, match=f"pip install {format}"):
        model_hash(recipe_for(folder))


def test_a_folders_hash_covers_its_preprocessing_and_not_its_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "find_spec", str)
    recipe = recipe_for(folder_with(tmp_path, {"model_type": "resnet"}))
    first = model_hash(recipe)
    write_text(recipe.model / "labels.json", "{}")
    assert model_hash(recipe) == first
    write_text(recipe.model / "preprocessor_config.json", "{}")
    assert model_hash(recipe) != first


@pytest.mark.full_size
@pytest.mark.parametrize(("library", "script"), [("timm", TIMM), ("transformers", TRANSFORMERS)], ids=["timm", "hf"])
def test_a_folder_brings_its_size_preprocessing_and_class_names(tmp_path, library, script):
    if find_spec(library) is None:
        pytest.skip(f"{library} is not installed.")
    made = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    if made.returncode and "torchvision" in made.stderr:
        pytest.skip(f"{library} cannot import torchvision, which has to match torch.")
    assert made.returncode == 0, made.stderr
    write_text(tmp_path / "preprocessor_config.json", json.dumps(PROCESSOR))
    model = imported(tmp_path)
    keys = dict(model.preprocess)
    assert (model.class_names, model.graph.inputs[0].size) == (("cat", "dog"), 3 * 32 * 32)
    assert float(keys.pop("crop_share")) == pytest.approx(0.8, abs=0.005)
    assert keys == {"mean": "127.5,127.5,127.5", "std": "51,102,153", "resize": "crop", "interpolation": "bicubic"}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "warns"), [("Net", True), ("loaded", False)])
def test_a_class_without_weights_is_a_warning(tmp_path, name, warns):
    model = imported(f"{write_text(tmp_path / 'net.py', NET)}:{name}", input_shapes={"": (1, 4)})
    assert [notice.level for notice in model.notices if notice.code == "untrained"] == ["warning"] * warns
