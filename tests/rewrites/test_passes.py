"""The entry points: channels-first models, other compilers, and what a real log refused."""

import re

import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Tensor
from edgetpu_pipeline.records.compiler_log import CompilerLog
from edgetpu_pipeline.rewrites.axes import TO_NCHW, TO_NHWC
from edgetpu_pipeline.rewrites.passes import (
    CLEAN_UPS,
    COMPILER_REMEDIES,
    LEGALIZATIONS,
    legalizable,
    legalize,
    simplify,
    with_smaller_pieces,
    without_refused_kinds,
)
from edgetpu_pipeline.rewrites.versions import set_versions
from tests.helpers.requirements import PROJECT
from tests.rewrites.checks import Net, feed_for, kinds, quantized, results


def _all_map(graph, target=None):
    return all(op.verdict == "maps" for op in predict(graph, target or Target(), as_quantized=True).operators)


def _assert_same_answers(before, after, atol=1e-5):
    feed = feed_for(before)
    for old, new in zip(results(before, feed), results(after, feed), strict=True):
        np.testing.assert_allclose(new, old, atol=atol)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_channels_first_model_takes_and_gives_nhwc_and_keeps_no_transpose(dtype, channels):
    net = Net()
    image = net.input(1, channels, 10, 12)
    x = net.unary("RELU", net.nchw_layer(net.binary("SUB", image, net.normal(channels, 1, 1)), channels=4))
    x = net.binary("ADD", x, net.nchw_layer(x, channels=4))
    scores = net.dense(net.reshape(x, (1, x.size)), net.normal(5, x.size))
    graph = net.graph([image], [scores, net.unary("LOGISTIC", net.nchw_layer(x, channels=channels)), x])
    feed = feed_for(graph)
    graph = graph if dtype == "float32" else quantized(graph, dtype, feed)

    result = simplify(graph, Target(), channels_first=[0])

    assert "TRANSPOSE" not in kinds(result.graph)
    assert result.transposed_outputs == (1, 2)
    assert [t.name for t in (*result.graph.inputs, *result.graph.outputs)] == [
        t.name for t in (*graph.inputs, *graph.outputs)
    ]
    old, new = results(graph, feed), results(result.graph, [feed[0].transpose(TO_NHWC)])
    for expected, found in zip(old, [new[0], *(values.transpose(TO_NCHW) for values in new[1:])], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_channels_last_model_keeps_the_layout_of_its_outputs():
    net = Net()
    graph = net.graph([x := net.image()], [net.unary("TANH", net.transpose(net.layer(x), TO_NCHW))])
    result = simplify(graph, Target())
    assert result.transposed_outputs == ()
    _assert_same_answers(graph, result.graph)


def test_legalizable_tells_what_can_be_mended_from_what_cannot():
    net = Net()
    x = net.unary("HARD_SWISH", net.layer(net.image()))
    x = net.unary("SIN", net.unary("LOG", net.binary("ADD", net.unary("EXP", x), 1.0)))
    graph = net.graph(net.inputs, [x])
    assert {op.kind for op in legalizable(graph, Target())} == {"HARD_SWISH", "EXP", "LOG"}


def test_compiler_15_gets_forms_that_it_maps():
    net = Net()
    x = net.input(1, 8, 8, 4)
    thinned = net.emit("STRIDED_SLICE", [x, *map(net.ints, ([0, 1, 0, 0], x.shape, [1, 2, 2, 1]))], (1, 4, 4, 4))
    doubled = net.resize("RESIZE_NEAREST_NEIGHBOR", thinned, (8, 8), half_pixel_centers=True)
    graph = net.graph([x], [net.resize("RESIZE_BILINEAR", doubled, (16, 16), half_pixel_centers=True)])
    assert legalize(graph, Target()).graph is graph
    after = legalize(graph, Target(compiler_version=15)).graph
    assert _all_map(after, Target(compiler_version=15))
    _assert_same_answers(graph, after)


def test_a_shift_stays_before_a_layer_that_pads():
    net = Net()
    graph = net.graph([x := net.image()], [net.layer(net.binary("ADD", x, 2.0))])
    assert simplify(graph, Target()).graph is graph


def test_zeros_stay_before_a_max_pool_of_values_that_may_be_negative():
    net = Net()
    padded = net.pad(net.image(), [(0, 0), (1, 1), (1, 1), (0, 0)])
    graph = net.graph(net.inputs, [net.pool("MAX_POOL_2D", padded, (3, 3), (1, 1))])
    assert simplify(graph, Target()).graph is graph


def test_a_division_by_what_may_be_negative_stays():
    net = Net()
    graph = net.graph([x := net.image()], [net.binary("DIV", x, net.binary("ADD", x, 1.0))])
    assert legalize(graph, Target()).graph is graph


def test_swish_is_not_taken_for_gelu():
    net = Net()
    x = net.image()
    gate = net.binary("ADD", net.unary("TANH", net.binary("MUL", x, 0.5)), 1.0)
    graph = net.graph([x], [net.binary("MUL", x, gate)])
    assert legalize(graph, Target()).graph is graph


def _log_refusing(kind):
    row = {"name": kind, "count": 1, "status": "Operation not supported"}
    return CompilerLog.model_validate({"succeeded": True, "models": [{"operators": [row]}]})


_DOUBTED = {
    "PRELU": lambda net, x: net.binary("PRELU", x, net.normal(4) / 4),
    "MINIMUM": lambda net, x: net.binary("MINIMUM", x, 1.5),
    "RELU6": lambda net, x: net.unary("RELU6", x),
    "SPACE_TO_DEPTH": lambda net, x: net.emit("SPACE_TO_DEPTH", [x], (1, 4, 4, 16), block_size=2),
    "RESIZE_BILINEAR": lambda net, x: net.resize("RESIZE_BILINEAR", x, (16, 16), half_pixel_centers=True),
    "RESIZE_NEAREST_NEIGHBOR": lambda net, x: net.resize("RESIZE_NEAREST_NEIGHBOR", x, (16, 16)),
    "FULLY_CONNECTED": lambda net, x: net.dense(x, net.normal(3, 256)),
    "PACK": lambda net, x: net.pack([net.reshape(x, (1, 256))] * 2, 1),
    "SPLIT": lambda net, x: net.split(x, 3, 2)[1],
}


def _finished(build):
    net = Net()
    graph = net.graph([x := net.input(1, 8, 8, 4)], [build(net, x)])
    return set_versions(quantized(graph, "int8", feed_for(graph)))


@pytest.mark.parametrize("kind", _DOUBTED)
def test_a_kind_that_a_real_log_refuses_is_legalized(kind):
    graph = _finished(_DOUBTED[kind])
    after = without_refused_kinds(graph, _log_refusing(kind))
    assert kind not in kinds(after)
    assert predict(after, Target()).cpu_op_indices == ()
    _assert_same_answers(graph, after, atol=2.01 * graph.outputs[0].quantization.scale)


def test_a_refused_transpose_is_tried_in_pieces():
    graph = _finished(lambda net, x: net.transpose(x, TO_NCHW))
    log = _log_refusing("TRANSPOSE")
    assert without_refused_kinds(graph, log) is None
    after = with_smaller_pieces(graph, log)
    assert kinds(after).count("TRANSPOSE") == 2
    _assert_same_answers(graph, after, atol=0)


def test_a_remedy_leaves_an_inline_tail_alone():
    graph = _finished(_DOUBTED["PRELU"])
    tail = Builder("tail")
    real = tail.unary("DEQUANTIZE", graph.outputs[0], Tensor("real", graph.outputs[0].shape))
    graph = graph.but(outputs=(tail.unary("SQUARE", real),), operators=(*graph.operators, *tail.operators))
    assert kinds(without_refused_kinds(graph, _log_refusing("PRELU")))[-2:] == ["DEQUANTIZE", "SQUARE"]


@pytest.mark.parametrize("remedy", COMPILER_REMEDIES)
@pytest.mark.parametrize("log", [CompilerLog(), _log_refusing("CONV_2D")])
def test_a_remedy_with_nothing_to_offer_says_so(remedy, log):
    assert remedy(_finished(Net.layer), log) is None


def test_the_manual_lists_every_rewrite():
    before_repairs = (PROJECT / "docs" / "rewrites.md").read_text().partition("\n## Repairs")[0]
    listed = re.findall(r"^\| `([a-z-]+)`", before_repairs, re.MULTILINE)
    assert sorted(listed) == sorted(each.name for each in (*CLEAN_UPS, *LEGALIZATIONS))
