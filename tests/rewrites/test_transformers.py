"""Where the rewrites for attention and for long sequences apply, and where they must not."""

import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.rewrites.passes import legalize, simplify
from edgetpu_pipeline.rewrites.refusal import check_can_be_quantized
from edgetpu_pipeline.rewrites.tail.split import split_tail
from tests.rewrites.cases.attention import LOWEST, guarded_attention, sequence_layer
from tests.rewrites.checks import Net, feed_for, kinds, results


@pytest.mark.parametrize("is_computed", [False, True])
def test_the_guard_stays_where_a_row_can_be_wholly_masked(is_computed):
    net = Net()
    mask = net.input(5, 5) if is_computed else np.triu(np.full((5, 5), LOWEST))
    output = guarded_attention(net, mask)
    assert "SELECT_V2" in kinds(simplify(net.graph(net.inputs, [output]), Target()).graph)


@pytest.mark.parametrize("positions", [40, 41])
@pytest.mark.parametrize("has_softmax", [False, True])
def test_a_flat_head_leaves_its_reshape_to_the_tail(positions, has_softmax):
    net = Net()
    y = sequence_layer(net, net.input(1, positions, 4), 6625)
    graph = net.graph(net.inputs, [net.unary("SOFTMAX", y, beta=1.0) if has_softmax else y])
    parts = split_tail(simplify(graph, Target()).graph, Target())
    body = legalize(parts.body, Target()).graph
    assert {op.verdict for op in predict(body, Target(), as_quantized=True).operators} == {"maps"}
    feed = feed_for(graph)
    np.testing.assert_allclose(results(parts.tail, results(body, feed))[0], results(graph, feed)[0], atol=1e-5)


def test_a_long_sequence_crosses_to_the_tail_as_a_feature_map():
    net = Net()
    tokens = sequence_layer(net, net.input(1, 785, 4), 384)
    y = net.binary("ADD", tokens, net.unary("TANH", tokens))
    graph = net.graph(net.inputs, [net.unary("SIN", y)])
    parts = split_tail(simplify(graph, Target()).graph, Target())
    body = legalize(parts.body, Target()).graph
    assert predict(body, Target(), as_quantized=True).cpu_op_indices == ()
    assert [y.shape for y in body.outputs] == [(1, 5, 157, 384)]
    feed = feed_for(graph)
    np.testing.assert_allclose(results(parts.tail, results(body, feed))[0], results(graph, feed)[0], atol=1e-5)


@pytest.mark.parametrize(("shift", "is_rewritten"), [(4.0, True), (1.0, False)])
def test_a_division_is_rewritten_if_its_divisor_is_positive_in_every_sample(shift, is_rewritten):
    net = Net()
    graph = net.graph([x := net.image()], [net.binary("DIV", x, net.binary("ADD", x, shift))])
    feeds = [[np.abs(feed_for(graph)[0])], feed_for(graph, 1)]
    result = legalize(graph, Target(), feeds)
    assert ("DIV" not in kinds(result.graph)) == is_rewritten
    assert [each.exact for each in result.applied] == [False] * is_rewritten
    np.testing.assert_allclose(results(result.graph, feeds[1])[0], results(graph, feeds[1])[0], rtol=1e-5)


def test_a_custom_operator_between_layers_is_refused_at_once():
    net = Net()
    x = net.layer(net.input(1, 4, 4, 2), channels=2)
    warped = net.emit("CUSTOM", [x], x.shape, Tensor("warp", x.shape))
    net.operators[-1] = net.operators[-1].but(custom_code="Warp")
    check_can_be_quantized(net.graph(net.inputs, [warped]))
    output = net.layer(warped)
    with pytest.raises(InputError, match="custom operators between its layers: Warp"):
        check_can_be_quantized(net.graph(net.inputs, [output]))


def test_sampling_at_computed_places_between_layers_is_refused_at_once():
    net = Net()
    x = net.layer(net.input(1, 4, 4, 2), channels=2)
    places = net.unary("FLOOR", net.reshape(net.unary("LOGISTIC", x), (32,)))
    indices = net.unary("CAST", places, Tensor("indices", (32,), "int32"))
    sampled = net.emit("GATHER", [x, indices], (1, 32, 4, 2), Tensor("sampled", (1, 32, 4, 2)), axis=1)
    check_can_be_quantized(net.graph(net.inputs, [sampled]))
    output = net.layer(sampled)
    with pytest.raises(InputError, match="GATHER in sampled reads at places that the model computes"):
        check_can_be_quantized(net.graph(net.inputs, [output]))
