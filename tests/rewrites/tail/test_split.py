from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Envelope, Signature, Tensor, read_graph, write_graph
from edgetpu_pipeline.rewrites.passes import simplify
from edgetpu_pipeline.rewrites.tail.join import bind_tail, inline_tail, tail_notices
from edgetpu_pipeline.rewrites.tail.split import split_tail
from tests.helpers import detectors
from tests.helpers.detectors import INPUTS, Net, feeds, pictures, samples
from tests.helpers.integer_graphs import finished_body, int8, kinds, random_bytes, real, run, run_old, weights

TARGET = Target()
# Each with the number of its head's last convolutions.
HEADS = {
    "yolov8": (detectors.yolov8, 6),
    "yolov8 in pixels": (partial(detectors.yolov8, pixels=True), 6),
    "yolov8 with one convolution a level": (partial(detectors.yolov8, one_convolution=True), 3),
    "pose": (partial(detectors.yolov8, extras="pose"), 9),
    "nms-free": (detectors.nms_free, 6),
    "yolov5": (detectors.yolov5, 3),
    "yolov5 of rank 5": (partial(detectors.yolov5, rank=5), 3),
    "retinanet": (detectors.retinanet, 6),
    "fastestdet": (detectors.fastestdet, 3),
}


def split_of(graph, with_feeds=False):
    return split_tail(simplify(graph, TARGET).graph, TARGET, feeds() if with_feeds else ())


def assert_same_answers(graph, split, feed):
    assert [(y.name, y.shape) for y in split.tail.outputs] == [(y.name, y.shape) for y in graph.outputs]
    for result, expected in zip(run(split.tail, run(split.body, feed)), run(graph, feed), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)


def arg_max(net, x, name="classes"):
    return net.emit(
        "ARG_MAX",
        [x, net.constant(-1, "int32")],
        x.shape[:-1],
        Tensor(name, x.shape[:-1], "int64"),
        output_type="int64",
    )


@pytest.mark.parametrize("name", HEADS)
def test_a_head_is_cut_at_its_last_convolutions(name):
    make, convolutions = HEADS[name]
    graph = make()
    split = split_of(graph)
    assert [split.body.producer(y).kind for y in split.body.outputs] == ["CONV_2D"] * convolutions
    assert all(y.shape[1:3] in [(8, 12), (4, 6), (2, 3)] for y in split.body.outputs)

    @given(st.integers(0, 10_000))
    def check(seed):
        assert_same_answers(graph, split, feeds(1, seed)[0])

    check()


@pytest.mark.parametrize("name", HEADS)
def test_the_body_maps_and_its_tail_runs_on_the_board(name):
    split = split_of(HEADS[name][0]())
    body = finished_body(split, INPUTS, samples())
    assert not predict(body, TARGET).cpu_op_indices
    tail = bind_tail(split.tail, body)
    assert [(x.shape, x.dtype, x.quantization) for x in tail.inputs] == [
        (y.shape, "uint8", y.quantization) for y in body.outputs
    ]
    between = run(body, pictures(1))
    np.testing.assert_allclose(run_old(tail, between)[0], run(split.tail, real(body, between))[0], atol=1e-3)


def test_mask_prototypes_pass_through_the_tail_with_their_swish_left_in_the_body():
    graph = detectors.yolov8(extras="masks")
    split = split_of(graph)
    assert sorted(split.body.producer(y).kind for y in split.body.outputs) == ["CONV_2D"] * 9 + ["MUL"]
    assert_same_answers(graph, split, feeds(1)[0])


def test_ssd_leaves_only_its_own_operator_on_the_cpu():
    graph = detectors.ssd()
    split = split_of(graph)
    assert kinds(split.tail) == ["TFLite_Detection_PostProcess"]
    assert_same_answers(graph, split, feeds(1)[0])


@pytest.mark.parametrize("form", ["sigmoid", "scaled", "linear", "one convolution"])
def test_scores_beside_pixel_boxes_keep_their_precision(form):
    graph = detectors.pixel_boxes_and_scores(form)
    split = split_of(graph, with_feeds=form in ("linear", "one convolution"))
    assert_same_answers(graph, split, feeds(1)[0])
    body = finished_body(split, INPUTS, samples())
    (result,), (expected,) = run(bind_tail(split.tail, body), run(body, pictures(1))), run(graph, feeds(1)[0])
    assert np.abs(result - expected)[..., 4:].mean() < 0.01  # One scale for all would have an LSB of 1.


def test_a_quantized_head_that_mixes_ranges_is_found_without_data():
    x, net = int8("x", (1, 4, 4, 4)), Builder()
    boxes = net.conv(x, weights((4, 1, 1, 4)), out=int8("boxes", x.shape, 1.3, -128))
    scores = net.conv(x, weights((4, 1, 1, 4), 1), out=int8("scores", x.shape, 0.004, -128))
    graph = net.graph([x], [net.concat([boxes, net.unary("QUANTIZE", scores, boxes.but(name="crushed"))], 3)])
    split = split_tail(graph, TARGET)
    assert [y.quantization for y in split.body.outputs] == [scores.quantization, boxes.quantization] and kinds(
        split.tail
    ) == ["CONCATENATION"]
    feed = random_bytes(graph)
    between = run(split.body, feed)
    (joined,) = run_old(bind_tail(split.tail, split.body), between)
    np.testing.assert_allclose(joined[..., 4:], scores.real(between[0]), atol=1e-6)


ENDINGS_THAT_MAP = {
    "softmax": lambda net, y: net.softmax(net.reshape(net.reduce("MEAN", y, [1, 2]), (1, 6))),
    "a class that is never used": lambda net, y: net.softmax(net.head(y, 3, [5, 5, 0.01])),
    "reshape": lambda net, y: net.reshape(y, (1, y.size)),
    "sigmoid": lambda net, y: net.sigmoid(y),
    "small resize": lambda net, y: net.sigmoid(net.resize("RESIZE_NEAREST_NEIGHBOR", y, (16, 24))),
    "hard swish": lambda net, y: net.unary("HARD_SWISH", y),
    "leaky relu": lambda net, y: net.unary("LEAKY_RELU", y, alpha=0.1),
    "a scale for each channel": lambda net, y: net.binary("MUL", net.sigmoid(y), np.arange(1, 7)),
    "like features joined": lambda net, y: net.concat([y, net.head(net.levels[0], 4)], 3),
    "pooled levels joined": lambda net, y: net.concat([net.reduce("MEAN", x, [1, 2], False) for x in net.levels], 1),
}


@pytest.mark.parametrize("name", ENDINGS_THAT_MAP)
def test_no_tail_is_made_where_none_is_needed(name):
    net = Net()
    graph = net.finished(y=ENDINGS_THAT_MAP[name](net, net.head(net.levels[0], 6)))
    split = split_tail(graph, TARGET, feeds())
    assert split.tail is None and split.body.operators == graph.operators


def test_a_large_resize_and_an_arg_max_go_to_the_tail():
    net = Net()
    large = net.resize("RESIZE_BILINEAR", net.head(net.levels[0], 6), (257, 385), align_corners=True)
    graph = net.finished(classes=arg_max(net, large))
    split = split_of(graph)
    assert kinds(split.tail) == ["RESIZE_BILINEAR", "ARG_MAX"]
    assert_same_answers(graph, split, feeds(1)[0])


def test_a_refused_operator_in_mid_graph_stays_in_the_body():
    net = Net()
    graph = net.finished(y=net.unary("EXP", net.head(net.unary("SIN", net.levels[0]), 4, 0.1)))
    split = split_of(graph)
    assert "SIN" in kinds(split.body) and kinds(split.tail) == ["EXP"]


def test_a_tail_that_the_board_cannot_run_is_noticed():
    net = Net()
    y = net.emit("CUSTOM", [net.unary("GELU", net.unary("EXP", net.head(net.levels[0], 4)))], (1, 3))
    net.operators[-1] = net.operators[-1].but(custom_code="PoseDecoder")
    split = split_tail(net.finished(y=y), TARGET)
    (notice,) = tail_notices(bind_tail(split.tail, split.body))
    assert "PoseDecoder" in notice.message and "GELU" in notice.message


def test_an_input_that_only_the_tail_reads_passes_through_the_body():
    net, factor = Net(), Tensor("factor", (1, 1))
    graph = net.finished(y=net.binary("MUL", net.unary("EXP", net.head(net.levels[0], 4, 0.1)), factor))
    graph = graph.but(inputs=(*graph.inputs, factor))
    split = split_of(graph)
    assert [x.name for x in split.body.inputs] == ["image", "factor"]
    assert_same_answers(graph, split, (*feeds(1)[0], np.full((1, 1), 3, np.float32)))


def test_an_inline_tail_comes_last_and_keeps_the_public_names():
    net = Net()
    scores = net.softmax(net.reshape(net.reduce("MEAN", net.head(net.levels[0], 6), [1, 2]), (1, 6)))
    graph = net.finished(call_1=arg_max(net, scores), call_0=scores)
    signature = Signature(inputs=(("x", "image"),), outputs=(("label", "call_1"), ("scores", "call_0")))
    split = split_of(graph.but(envelope=Envelope(signatures=(signature,))))
    body = finished_body(split, INPUTS, samples())
    tail = bind_tail(split.tail, body)
    whole = read_graph(write_graph(inline_tail(body, tail)))
    assert kinds(whole) == kinds(body) + kinds(tail)
    assert [whole.public_name(y) for y in whole.outputs] == ["label", "scores"]
    assert [(y.name, y.dtype) for y in whole.outputs] == [("call_1", "int64"), ("call_0", "float32")]
    np.testing.assert_equal(run(whole, pictures(1)), run(tail, run(body, pictures(1))))
