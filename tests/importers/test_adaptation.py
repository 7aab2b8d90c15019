"""Models that were exported for a server: with a batch, an NMS, 16-bit floats or channels first."""

import json

import numpy as np
import onnx
import pytest

from edgetpu_pipeline.data.inputs import describe_inputs
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.batch import check_takes_one_image
from edgetpu_pipeline.importers.frameworks import run_in_framework
from tests.helpers.sources import imported, recipe_for, recorded, sources, zipped
from tests.importers.onnx.nets import assert_close, built, feed_for
from tests.rewrites.checks import Net


def _saved(build, folder):
    onnx.save(built(build), folder / "model.onnx")
    return folder / "model.onnx"


def _assert_agrees_with_its_framework(path, source):
    feed = feed_for(source.graph)
    assert_close(Interpreter(source.graph)(feed), run_in_framework(recipe_for(path), source, [feed]).outputs[0])


def test_a_fixed_batch_becomes_one(tmp_path):
    def build(net):
        x = net.ConvTranspose(net.layer(net.input(4, 3, 6, 6), 3, 4), net.normal(4, 2, 2, 2), strides=[2, 2])
        tokens = net.Concat(np.ones((4, 1, 144), np.float32), net.Reshape(x, [4, 2, 144]), axis=1)
        return net.linear(net.Reshape(tokens, [4, 432]), 432, 5)

    source = imported(path := _saved(build, tmp_path))
    assert [x.shape for x in (*source.graph.inputs, *source.graph.outputs)] == [(1, 3, 6, 6), (1, 5)]
    assert [notice.code for notice in source.notices] == ["batch_of_one"]
    _assert_agrees_with_its_framework(path, source)


def test_a_model_that_combines_its_images_gets_a_clear_error(tmp_path):
    def build(net):
        x = net.layer(net.input(4, 3, 6, 6), 3, 4)
        return net.Sub(x, net.ReduceMean(x, axes=[0]))

    graph = imported(path := _saved(build, tmp_path)).graph
    with pytest.raises(InputError, match="takes 4 images at once"):
        check_takes_one_image(describe_inputs(recipe_for(path), graph))


def test_rows_that_map_as_they_are_keep_their_shape(tmp_path):
    source = imported(_saved(lambda net: net.linear(net.input(4, 6), 6, 2), tmp_path))
    assert source.graph.inputs[0].shape == (4, 6)


def test_a_yolo_with_nms_ends_in_its_boxes_and_scores(tmp_path):
    def build(net):
        head = net.Reshape(net.Sigmoid(net.layer(net.input(1, 3, 4, 4), 3, 7)), [1, 7, 16])
        boxes, scores = net.Split(net.Transpose(head, perm=[0, 2, 1]), [4, 3], axis=2, results=2)
        best = net.ReduceMax(scores, axes=[2], keepdims=0)
        passing = net.Gather(net.NonZero(net.Greater(best, 0.25)), 1)
        boxes, best = net.Gather(boxes, passing, axis=1), net.Gather(best, passing, axis=1)
        kept = net.Gather(net.NonMaxSuppression(boxes, net.Unsqueeze(best, [0]), [3]), 2, axis=1)
        return net.Gather(boxes, kept, axis=1)

    source = imported(path := _saved(build, tmp_path))
    assert [y.shape for y in source.graph.outputs] == [(1, 16, 4), (1, 16, 3)]
    assert [notice.code for notice in source.notices] == ["nms_cut"]
    _assert_agrees_with_its_framework(path, source)


@pytest.mark.parametrize(("author", "expected"), [("Ultralytics", {"preset": "yolo"}), ("another", {})])
def test_an_ultralytics_tflite_supplies_its_preset(author, expected, tmp_path):
    net = Net()
    graph = net.graph([x := net.image(3)], [net.layer(x)])
    description = json.dumps({"author": author, "task": "detect", "names": {"0": "cat"}})
    (tmp_path / "model.tflite").write_bytes(write_graph(graph) + zipped({"metadata.json": description}))
    assert dict(imported(tmp_path / "model.tflite").preprocess) == expected


@pytest.mark.slow
def test_a_saved_model_from_a_gpu_with_a_batch_and_an_nms_gives_its_boxes_and_scores():
    source = imported(sources() / "for_a_server")
    assert [notice.code for notice in source.notices] == ["nms_cut", "batch_of_one"]
    inputs, outputs = recorded("for_a_server")
    assert_close(Interpreter(source.graph)(inputs), outputs)
