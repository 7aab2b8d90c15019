from dataclasses import replace

import numpy as np
import pytest

from edgetpu_pipeline.graph import Builder, Tensor, load_graph
from edgetpu_pipeline.rewrites.versions import set_versions
from tests.helpers.integer_graphs import int8, random_bytes, run, weights
from tests.helpers.old_runtimes import OldRuntimeError, run_on
from tests.helpers.requirements import shared

MAP = (1, 6, 6, 4)


def test_one_wide_operator_does_not_raise_the_others():
    x, index, net = int8("x", MAP), Tensor("index", (3,), "int64"), Builder()
    graph = net.graph([x, index], [net.binary("ADD", x, x), net.binary("ADD", index, index)])
    graph = graph.but(operators=tuple(op.but(version=4) for op in graph.operators))
    assert [op.version for op in set_versions(graph).operators] == [2, 4]


def test_stale_versions_and_unused_codes_no_longer_stop_the_loader():
    x, net = int8("x", MAP), Builder()
    graph = net.graph([x], [net.transpose_conv(net.conv(x, weights((4, 3, 3, 4))), weights((2, 2, 2, 4)))])
    stale = graph.but(
        operators=tuple(op.but(version=6) for op in graph.operators),
        envelope=replace(graph.envelope, unused_codes=(("GELU", None, 2),)),
    )
    with pytest.raises(OldRuntimeError):
        run_on("2.6", stale)
    feed = random_bytes(graph)
    for version in ("2.5", "2.6"):
        (result,) = run_on(version, set_versions(stale), [feed])[0]
        assert np.abs(result.astype(int) - run(graph, feed)[0]).max() <= 1


@pytest.mark.parametrize(
    ("make", "version"),
    [
        (lambda net, x: net.conv(x, weights((4, 1, 1, 2))), 6),
        (lambda net, x: net.transpose_conv(x, weights((2, 2, 2, 4)), activation="RELU"), 4),
        (lambda net, x: net.resize("RESIZE_BILINEAR", x, (12, 12), half_pixel_centers=True), 3),
        (lambda net, x: net.resize("RESIZE_BILINEAR", x, (12, 12), align_corners=True), 2),
        (lambda net, x: net.unary("EXP", x), 2),
        (lambda net, x: net.emit("BROADCAST_TO", [x, net.constant(MAP, "int32")], MAP), 3),
    ],
)
def test_a_version_is_never_lower_than_the_options_need(make, version):
    x, net = int8("x", MAP), Builder()
    assert set_versions(net.graph([x], [make(net, x)])).operators[0].version == version


@pytest.mark.parametrize("name", ["blazeface", "retinanet", "yolov8n_320", "lstm_mnist", "deeplabv3_pascal"])
def test_the_versions_are_those_that_tensorflow_wrote(name):
    graph = load_graph(shared(f"compiler/pairs/{name}.tflite"))
    pairs = zip(graph.operators, set_versions(graph).operators, strict=True)
    # Old converters gave every QUANTIZE version 2, and one dilated layer raises all of its kind.
    assert {old.kind for old, new in pairs if old.version != new.version} <= {"QUANTIZE", "DEPTHWISE_CONV_2D"}
