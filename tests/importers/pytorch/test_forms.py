"""Each way to save a model gives that model, or an error that says what to do."""

from functools import partial
from importlib.util import find_spec

import pytest

from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.importers.pytorch.formats import identify_pytorch
from tests.importers.pytorch import outcomes

pytestmark = pytest.mark.slow
exported = partial(outcomes.exported, "forms")

FORMS = """
    scripted traced frozen lite traced_in_training traced_quantized frozen_quantized
    pt2 pt2_resized pt2_cuda pt2_quantized pt2_unknown_class pt2_pickled_inputs
    state_dict data_parallel compiled lightning with_average safetensors old_format cuda half quantized_state_dict
    trusted_module_as_weights Scripted pickle plain_pickle class_given
"""


@pytest.mark.parametrize("name", FORMS.split())
def test_the_saved_model_comes_back(name):
    exported(name).assert_agrees(0.02 if "quantized" in name else 1e-5)  # A step or so of those outputs.


@pytest.mark.parametrize(
    ("name", "shape"), [("traced", (1, 3, 8, 8)), ("pt2", (1, 3, 8, 8)), ("pt2_resized", (1, 3, 6, 8))]
)
def test_a_file_tells_its_shape_for_one_sample(name, shape):
    assert exported(name).inputs["image"].shape == shape


@pytest.mark.parametrize("name", ["scripted", "traced_quantized", "pt2"])
def test_a_file_keeps_its_modules_paths(name):
    origins = " ".join(op.origin for op in exported(name).source().graph.operators)
    assert "stem.0" in origins and "head" in origins


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("scripted_no_shape", "--input-shape 1,3,224,224"),
        ("writes_files", "reads or writes files.*--trust-code"),
        ("pt2_pickled_weight", "pickled objects.*--trust-code"),
        ("pt2_code_as_size", "written as code.*--trust-code"),
        ("pickle_untrusted", "whole PyTorch module.*--trust-code"),
        ("with_code", "more than weights.*--trust-code"),
        ("module_as_weights", "more than weights.*--trust-code"),
        ("ambiguous", "several sets of weights.*teacher, student"),
        ("other_classes", "head.bias is 7, not 5.*number of classes"),
        ("incomplete", r"lacks 1 tensor \(head.bias\)"),
        ("quantized_into_float", "from a quantized model, but this one is float"),
        ("truncated", "Cannot read the weights"),
        ("sized", "without arguments.*'classes'"),
        ("broken", "ZeroDivisionError at line 12"),
        ("class_missing", "'Scripted'.*--custom-objects"),
    ],
)
def test_a_fault_is_named_with_its_remedy(name, message):
    with pytest.raises(InputError, match=message):
        exported(name)


def test_an_ultralytics_checkpoint_is_set_up_for_export_and_its_folder_left_alone():
    export = exported("ultralytics")
    export.assert_agrees()
    assert export.inputs["images"].shape == (1, 3, 32, 32) and list(export.expected) == ["output0"]
    assert {entry.key: entry.value for entry in export.model.metadata_props}["names"] == "{0: 'cat', 1: 'dog'}"
    assert [file.name for file in (outcomes.folder("forms") / "runs").iterdir()] == ["best.pt"]


@pytest.mark.skipif(find_spec("ultralytics") is not None, reason="ultralytics is installed")
def test_without_its_package_an_ultralytics_checkpoint_gets_the_command():
    with pytest.raises(ToolError, match=r"yolo export model=\S+best\.pt format=onnx"):
        exported("ultralytics_missing")


def test_no_pickle_has_run_without_consent():
    folder = outcomes.folder("forms")
    assert (folder / "weight.pt2").exists() and not list(folder.glob("*.ran"))


@pytest.mark.parametrize("file", ["state_dict.pth", "lightning.pth", "old.pth", "weights.safetensors", "quantized.pth"])
def test_weights_alone_are_no_model(file):
    with pytest.raises(InputError, match=f"weights alone.*--model net.py:Net --weights .*{file}"):
        identify_pytorch(outcomes.folder("forms") / file)
