import json

import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.keras_code import code_in
from edgetpu_pipeline.importers.keras_file import KerasFile, check_is_defined
from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.recipe import Recipe
from tests.importers.test_formats import hdf5


def layer(kind, **config):
    return {"class_name": kind, "config": {"name": "layer", **config}}


def function(module, name):
    return {"class_name": "function", "module": module, "config": name}


@pytest.mark.parametrize(
    "item",
    [
        *(
            layer("TFOpLambda", function=name)
            for name in ("io.write_file", "raw_ops.WriteFile", "print", "py_function")
        ),
        layer("SlicingOpLambda", function="compat.v1.write_file"),
        layer("Custom>TFOpLambda", function="load_op_library"),
        layer("TensorFlowOpLayer", node_def={"op": "SaveV2"}),
        layer("InstanceMethod", attr_name="save"),
        layer("TFSMLayer", filepath="elsewhere"),
        function("keras.utils", "get_file"),
        function("keras.activations", "os.system"),
        function("tensorflow.python.ops.gen_io_ops", "write_file"),
        function("os", "mkdir"),
        {"class_name": "Absent", "module": "keras.utils", "registered_name": "get_file", "config": {}},
    ],
)
def test_more_than_arithmetic_is_code(item):
    assert code_in(item)


@pytest.mark.parametrize(
    "item",
    [
        *(layer("TFOpLambda", function=name) for name in ("__operators__.add", "nn.relu6", "compat.v1.gather", "cast")),
        layer("TensorFlowOpLayer", node_def={"op": "AddV2"}),
        function("builtins", "hard_swish"),
        function("tensorflow.python.ops.nn_ops", "relu6"),
        {"class_name": "Dense", "module": "keras.layers", "registered_name": None, "config": {}},
        function("my_project.blocks", "mish"),  # --custom-objects decides that.
    ],
)
def test_arithmetic_is_no_code(item):
    assert code_in(item) is None


@pytest.mark.parametrize(
    "item",
    [
        function("installed", "other"),
        {"class_name": "Other", "module": "installed", "config": {}},
        {"class_name": "mine", "module": "installed", "registered_name": "Other", "config": {}},
    ],
)
def test_custom_objects_admit_only_what_they_provide(item):
    provided = {"mine": object()}.get
    check_is_defined("net.keras", KerasFile(False, layer("Dense", activation=function("installed", "mine"))), provided)
    with pytest.raises(InputError, match=r"module installed.*--trust-code"):
        check_is_defined("net.keras", KerasFile(False, layer("Dense", activation=item)), provided)


def test_a_layer_that_writes_a_file_is_refused(tmp_path):
    marker = tmp_path / "marker"
    writer = layer("TFOpLambda", function="io.write_file")
    writer["inbound_nodes"] = [["_CONSTANT_VALUE", -1, str(marker), {"contents": "written"}]]
    config = {"class_name": "Functional", "config": {"layers": [writer], "input_layers": [], "output_layers": []}}
    (tmp_path / "net.h5").write_bytes(hdf5(model_config=json.dumps(config)))
    with pytest.raises(InputError, match=r"io\.write_file.*--trust-code"):
        import_model(Recipe(model=tmp_path / "net.h5"))
    assert not marker.exists()
