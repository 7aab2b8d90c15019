import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target.cost import frame_time
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Tensor
from edgetpu_pipeline.rewrites.tail.split import split_tail
from tests.helpers.integer_graphs import kinds, run


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def ending_in(end, size=48, channels=8):
    builder, x = Builder("net"), Tensor("x", (1, size, size, 3), "float32")
    return builder.graph([x], [end(builder, builder.conv(x, normal(channels, 1, 1, 3), normal(channels)))])


def upsampling(builder, x):
    return builder.resize("RESIZE_NEAREST_NEIGHBOR", x, (2 * x.shape[1], 2 * x.shape[2]))


def softmax(builder, x):
    return builder.unary("SOFTMAX", x, beta=1.0)


def transposed(channels, window=2):
    def end(builder, x):
        weights = normal(channels, window, window, x.shape[-1])
        return builder.unary("LOGISTIC", builder.transpose_conv(x, weights, normal(channels)))

    return end


@pytest.mark.parametrize(
    ("graph", "tail"),
    [
        (ending_in(upsampling), ["RESIZE_NEAREST_NEIGHBOR"]),
        (ending_in(softmax), ["SOFTMAX"]),
        (ending_in(transposed(1), size=96), ["DEPTH_TO_SPACE"]),
        (ending_in(transposed(2), size=96), ["DEPTH_TO_SPACE"]),
    ],
)
def test_what_is_quicker_on_the_host_goes_there_and_gives_the_same_answers(graph, tail):
    assert split_tail(graph, Target()).tail is None
    split = split_tail(graph, Target(), host="usb3")
    assert [op.kind for op in split.tail.operators] == tail and set(kinds(split.body)) <= {"CONV_2D", "LOGISTIC"}
    assert [each.name for each in split.applied] == ["tail-quicker"]
    assert frame_time(split.body, tail=split.tail).typical.value < 0.8 * frame_time(graph).typical.value
    feed = [normal(*graph.inputs[0].shape)]
    np.testing.assert_allclose(run(split.tail, run(split.body, feed))[0], run(graph, feed)[0], atol=1e-5)


@pytest.mark.parametrize(
    "graph",
    [
        ending_in(softmax, size=1, channels=1000),  # A classifier's.
        ending_in(upsampling, size=8),
        ending_in(transposed(4), size=96),  # Four channels have no padding to lose.
        ending_in(transposed(1, window=3), size=96),  # Its squares overlap.
    ],
)
def test_a_model_that_would_gain_little_gets_no_tail(graph):
    split = split_tail(graph, Target(), host="usb3")
    assert split.tail is None and split.body.operators == graph.operators


def test_the_cut_depends_on_the_host():
    graph = ending_in(upsampling)
    assert split_tail(graph, Target(), host="usb2").tail and not split_tail(graph, Target(), host="dev-board").tail
