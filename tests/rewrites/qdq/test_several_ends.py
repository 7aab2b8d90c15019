"""Several inputs and outputs, stack([-x, x]), a concatenation, and one encoder that is called twice."""

import numpy as np
import pytest

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.importers.onnx.runtime import run_onnx
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.rewrites.tail.join import bind_tail
from tests.helpers.old_runtimes import run_on
from tests.helpers.qdq import Kept, Net, image

SHAPE = (1, 3, 16, 16)
STEPS = (0.02, 0.031, 0.02, 0.04)


def siamese(scheme):
    net = Net()
    weights, bias = net.weights((4, 3, 3, 3), scheme)

    def encoder(x):
        return net.rounded(net("Relu", net("Conv", x, weights, bias, strides=[2, 2], pads=[1] * 4)), 0.02, 0)

    left, right = encoder(net.source(*SHAPE)), encoder(net.source(*SHAPE, scale=0.019, zero_point=114))
    vector = net.source(1, 6, scale=0.03, zero_point=128)
    difference = net.rounded(net("Sub", left, right), STEPS[0])
    joined = net.rounded(net("Concat", left, difference, axis=1), STEPS[1], 100)
    features = net.rounded(net("Concat", net("Flatten", joined), vector, axis=1), 0.031, 100)
    score = net.rounded(net("Gemm", features, *net.weights((1, 518), scheme, input_scale=0.031), transB=1), 0.02)

    def stacked(x, step):
        parts = [net("Unsqueeze", part, net.constant([0], "int64")) for part in (net("Neg", x), x)]
        return net.rounded(net("Concat", *parts, axis=0), step)

    return net.model(difference, joined, stacked(score, STEPS[2]), stacked(left, STEPS[3]))


@pytest.mark.parametrize("scheme", ["per-channel", "asymmetric"])
@pytest.mark.parametrize("io", ["uint8", "int8"])
def test_it_allocates_and_agrees(scheme, io):
    images = [image(SHAPE, f"input_{at}", mean=(116.3,), std=(57.1,)) for at in range(2)]
    kept = Kept(siamese(scheme), [*images, None], input_type=io, output_type=io)
    body, tail = kept.body, kept.built.tail and write_graph(bind_tail(kept.built.tail, kept.body))
    model = BuiltModel(Built(write_graph(body), tail, kept.built.transposed_outputs), kept.inputs)
    assert kept.is_exact and kept.is_body_mapped
    assert {x.dtype for x in (*body.inputs, *body.outputs)} == {io}
    assert [body.public_name(x) for x in body.inputs] == ["input_0", "input_1", "input_2"]

    run_on("2.6", body)
    raw = run_on("2.5", body, list(Feeds(kept.samples, ModelInputs(kept.inputs, body.inputs, takes_pixels=True))))
    for wanted, given in zip(run_onnx(kept.model, SourceSection(), kept.source_feeds()), raw, strict=True):
        for theirs, ours, step in zip(wanted, model.finish(given), STEPS, strict=True):
            assert ours.shape == theirs.shape and np.ptp(theirs) > 0
            assert np.abs(ours - theirs).max() <= 2.01 * step
