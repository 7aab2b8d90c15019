"""`--size` gives the graph that the same weights would have had if they were exported at that size."""

import numpy as np
import pytest

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Tensor, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.interface import settle_shapes
from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.stages.size import at_size
from tests.helpers import detectors
from tests.helpers.small_project import write_pictures


def network(height, width, ending="map"):
    random, new = np.random.default_rng(0), Builder("stem")
    image = Tensor("image", (1, height, width, 3))

    def conv(x, channels, **options):
        return new.conv(x, random.normal(0, 0.3, (channels, 3, 3, x.shape[3])), **options)

    fine = conv(new.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)]), 4, stride=(2, 2), padding="VALID")
    coarse = conv(new.slice(fine, 3, 1, 3), 4, stride=(2, 2))
    coarse = new.reshape(new.reshape(coarse, (1, coarse.size // 4, 4)), coarse.shape)
    sides = coarse.shape[1:3]
    pooled = new.pool("AVERAGE_POOL_2D", coarse, sides, sides)
    tiled = new.emit("TILE", [pooled, new.constant((1, *sides, 1), "int32")], coarse.shape)
    pooled = new.binary("ADD", tiled, new.resize("RESIZE_BILINEAR", pooled, sides))
    x = new.resize("RESIZE_NEAREST_NEIGHBOR", new.binary("MUL", coarse, pooled), fine.shape[1:3])
    x = new.transpose_conv(new.concat([x, fine], 3), random.normal(size=(6, 2, 2, 8)))
    if ending == "rows":
        x = new.concat([new.reshape(y, (1, y.size // 2, 2)) for y in (x, coarse)], 1)
    elif ending in ("mean", "flatten"):
        x = new.reduce("MEAN", x, (1, 2)) if ending == "mean" else x
        x = new.dense(new.reshape(x, (1, x.size)), random.normal(size=(3, x.size)), out=Tensor("fc", (1, 3)))
    return new.graph([image], [x])


def imported(tmp_path, graph, size):
    (tmp_path / "model.tflite").write_bytes(write_graph(graph))
    recipe = Recipe.from_keys({"model": tmp_path / "model.tflite", "source.size": size})
    return at_size(import_model(recipe), recipe)


@pytest.mark.parametrize("ending", ["map", "rows", "mean"])
@pytest.mark.parametrize("size", [(24, 40), (32, 16), (16, 48)])
def test_a_fixed_graph_computes_as_one_made_at_that_size(tmp_path, ending, size):
    source = imported(tmp_path, network(16, 32, ending), size)
    feed = [np.random.default_rng(1).random((1, *size, 3), np.float32)]
    wanted = network(*size, ending)
    assert [op.output.shape for op in source.graph.operators] == [op.output.shape for op in wanted.operators]
    np.testing.assert_allclose(Interpreter(source.graph)(feed)[0], Interpreter(wanted)(feed)[0], atol=1e-5)
    assert [notice.code for notice in source.notices] == ["size_changed"]


@pytest.mark.parametrize(
    ("make", "size", "message"),
    [
        (lambda: network(16, 32, "flatten"), "32x16", "FULLY_CONNECTED in fc has weights for each position"),
        (lambda: network(16, 32), 18, "CONCATENATION in .* would join feature maps of the sizes 9 and 10"),
        # The same number of candidates, at other places.
        (detectors.yolov8, f"{detectors.WIDTH}x{detectors.HEIGHT}", "grid of anchors"),
    ],
)
def test_the_layer_that_needs_the_old_size_is_named(tmp_path, make, size, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, make(), size)


def test_a_models_own_size_changes_nothing(tmp_path):
    assert imported(tmp_path, network(16, 32, "flatten"), "16x32").notices == ()


def test_open_dimensions_are_filled_in_either_layout():
    declared = {"a": (None, 3, None, None), "b": (1, None, None, 3), "c": (1, 8, 8, 3)}
    assert settle_shapes(declared, {}, (192, 320)) == {"a": (1, 3, 192, 320), "b": (1, 192, 320, 3), "c": (1, 8, 8, 3)}


@pytest.mark.parametrize("size", ["big", "0", "-320", "320x", "1x3x320", 1.5, True, 10**6])
def test_a_size_that_is_none_is_refused(size):
    with pytest.raises(InputError, match="320 or 192x320"):
        Recipe.from_keys({"model": "model.tflite", "source.size": size})


def test_a_fixed_onnx_file_keeps_its_source_parity(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        net (float[1,3,16,16] x) => (float[1,2,8,8] y) <float[2,3,1,1] w = {0.1, 0.2, -0.3, 0.3, -0.1, 0.2}> {
            y = Conv <strides = [2, 2]> (x, w)
        }""")
    onnx.save(model, tmp_path / "net.onnx")
    write_pictures(tmp_path / "photos", 12, seed=0)
    keys = {"model": tmp_path / "net.onnx", "data.calibration": tmp_path / "photos", "source.size": "24x32"}
    report = build_edgetpu(Recipe.from_keys(keys | {"output.folder": tmp_path / "out", "quantize.effort": "fast"}))
    assert report.interface.inputs[0].shape == (1, 24, 32, 3)
    assert {gate.name: gate.status for gate in report.gates}["source_parity"] == "passed"
