"""An ONNX source through the whole build: its parity gate, its cache key, and what its metadata says."""

import numpy as np
import pytest

from edgetpu_pipeline import InputError, Recipe, Report, ToolError, build_edgetpu
from edgetpu_pipeline.importers import source as importer_source
from tests.helpers.small_project import run

onnx = pytest.importorskip("onnx", reason="the extra `onnx` is not installed")


def write_model(path, gain=3.0, metadata=None, external=False):
    """Tells red, green and blue pictures apart, channels first."""
    nodes = [
        onnx.helper.make_node("Conv", ["image", "colours"], ["features"], "stem", pads=[1, 1, 1, 1]),
        onnx.helper.make_node("Relu", ["features"], ["active"], "relu"),
        onnx.helper.make_node("GlobalAveragePool", ["active"], ["pooled"], "pool"),
        onnx.helper.make_node("Flatten", ["pooled"], ["scores"], "flatten"),
    ]
    colours = np.float32(gain * (np.eye(3) - 1 / 3)[:, :, None, None] * np.ones((3, 3)) / 9)
    image = onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 16, 16])
    scores = onnx.helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", 3])
    graph = onnx.helper.make_graph(nodes, "net", [image], [scores], [onnx.numpy_helper.from_array(colours, "colours")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9)
    onnx.helper.set_model_props(model, metadata or {})
    path.with_name("weights.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="weights.bin", size_threshold=0)


def build(**keys):
    return build_edgetpu(Recipe.load(".", {"model": "net.onnx", "quantize.effort": "fast", **keys}))


def parity_gate(report):
    return next(gate for gate in report.gates if gate.name == "source_parity")


def test_parity_is_in_the_summary_the_page_and_the_json(project):
    write_model(project / "net.onnx")
    result = run("build-edgetpu", "--recipe", ".", "--model", "net.onnx")
    report = Report.load("build/colours")

    assert (result.returncode, report.source_format, parity_gate(report).status) == (0, "onnx", "passed")
    assert (report.interface.inputs[0].shape, report.accuracy.metrics[0].built.value) == ((1, 16, 16, 3), 100)
    assert [(output.identical.value, output.top_1.value) for output in report.parity.outputs] == [(100, 100)]
    for text in (result.stdout, (project / "build/colours/report.html").read_text()):
        assert f"against ONNX Runtime {report.tools['onnxruntime']}" in text


def test_a_fault_in_the_import_fails_the_build_though_accuracy_cannot_see_it(project, monkeypatch):
    from edgetpu_pipeline.importers.onnx.handlers import HANDLERS
    from edgetpu_pipeline.importers.onnx.source import source_from_onnx  # noqa: F401 (fills the table)

    write_model(project / "net.onnx", gain=2.5)
    monkeypatch.setitem(HANDLERS, ("", "Relu"), HANDLERS["", "Tanh"]._replace(translation=_as_tanh))
    report = build_edgetpu(Recipe.load(".", {"model": "net.onnx"}), use_cache=False)
    assert [gate.name for gate in report.gates if gate.status == "failed"] == ["source_parity"]


def _as_tanh(node, new):
    return new.unary("TANH", node.input(0))


def test_new_external_weights_are_never_served_from_the_cache(project):
    write_model(project / "net.onnx", external=True)
    before, file = build(), (project / "net.onnx").read_bytes()
    write_model(project / "net.onnx", gain=6.0, external=True)
    after = build()

    assert (project / "net.onnx").read_bytes() == file
    assert after.interface.outputs[0].scale == pytest.approx(2 * before.interface.outputs[0].scale, rel=0.01)


def test_an_ultralytics_export_brings_its_preprocessing_and_class_names(project):
    metadata = {"author": "Ultralytics", "task": "classify", "names": "{0: 'red', 1: 'green', 2: 'blue'}"}
    write_model(project / "net.onnx", metadata=metadata)
    report = build_edgetpu(Recipe(model="net.onnx", data="calibration"))

    image = report.interface.inputs[0].image
    assert (image.std, image.resize, report.interface.class_names) == ((255,), "crop", ("red", "green", "blue"))
    assert build().interface.inputs[0].image.std == (127.5,)  # The recipe has the last word.


def test_a_missing_package_names_its_extra(project, monkeypatch):
    write_model(project / "net.onnx")
    monkeypatch.setattr(importer_source, "find_spec", lambda module: module != "onnxruntime" or None)
    with pytest.raises(ToolError, match="needs onnxruntime") as caught:
        build()
    assert "pip install '.[onnx]'" in caught.value.remedy


def test_weights_are_refused_for_a_model_that_holds_its_own(project):
    write_model(project / "net.onnx")
    with pytest.raises(InputError, match="--weights is for a PyTorch model"):
        build(**{"source.weights": "colours.tflite"})
