"""What is settled before PyTorch is loaded."""

import shlex
import sys
from pathlib import Path

import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.pytorch.export import export_pytorch
from edgetpu_pipeline.importers.pytorch.formats import identify_pytorch, pytorch_files
from edgetpu_pipeline.recipe import Recipe
from tests.helpers.sources import recipe_for, zipped


def checkpoint(path, module):
    path.write_bytes(zipped({"best/data.pkl": b"\x80\x02c" + module + b"\nModel\n)\x81."}))
    return path


def test_an_ultralytics_checkpoint_gets_a_command_that_a_shell_reads_back(tmp_path):
    path = checkpoint(tmp_path / "it's my $best.pt", b"ultralytics.nn.tasks")
    assert identify_pytorch(path) == "ultralytics"
    with pytest.raises(InputError, match="--trust-code") as caught:
        export_pytorch(recipe_for(path), "ultralytics")
    assert shlex.split(caught.value.remedy.rpartition(": ")[2]) == ["yolo", "export", f"model={path}", "format=onnx"]
    assert "torch" not in sys.modules


def test_a_yolov5_checkpoint_gets_its_own_command(tmp_path):
    with pytest.raises(InputError, match=r"python export\.py --weights .*best\.pt --include onnx"):
        identify_pytorch(checkpoint(tmp_path / "best.pt", b"models.yolo"))


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", zipped({"a.npy": b""}), b"\x80\x04K\x01."])
def test_other_files_are_left_to_others(tmp_path, content):
    (tmp_path / "model.pt").write_bytes(content)
    assert identify_pytorch(tmp_path / "model.pt") is None


def test_a_python_file_needs_a_name_and_has_to_exist(tmp_path):
    with pytest.raises(InputError, match="no Python file"):
        identify_pytorch(tmp_path / "net.py:Net")
    (tmp_path / "net.py").touch()
    with pytest.raises(InputError, match=r"net\.py:NAME"):
        identify_pytorch(tmp_path / "net.py")


@pytest.mark.parametrize(
    ("model", "name"), [("nets/unet.py:build", "unet"), ("torchvision.models:resnet18", "resnet18"), ("a.b.pt2", "a.b")]
)
def test_a_build_is_named_after_the_file_or_else_the_function(model, name):
    assert recipe_for(model).name == name


def test_a_recipes_function_and_weights_lie_beside_it(tmp_path):
    (tmp_path / "recipe.toml").write_text('model = "net.py:Net"\n[source]\nweights = "last.pth"\n')
    recipe = Recipe.load(tmp_path)
    assert recipe.model == Path(f"{tmp_path}/net.py:Net")
    with pytest.raises(InputError, match="no file of weights"):
        pytorch_files(recipe)
    (tmp_path / "last.pth").touch()
    assert pytorch_files(recipe) == (tmp_path / "net.py", tmp_path / "last.pth")
