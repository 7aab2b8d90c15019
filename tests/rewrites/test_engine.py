"""What the engine promises, whatever the rewrite."""

import pickle

import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Quantization, Tensor, write_graph
from edgetpu_pipeline.rewrites.axes import TO_NCHW, TO_NHWC
from edgetpu_pipeline.rewrites.cleanup.transposes import transposes
from edgetpu_pipeline.rewrites.draft import Draft
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.engine import BrokenRewriteError, rewrite, run
from edgetpu_pipeline.rewrites.passes import legalize, simplify
from tests.rewrites.checks import Net, decibels, feed_for, kinds, results


def _chain(length):
    net = Net()
    x = net.transpose(net.input(1, 4, 4, 2), TO_NCHW)
    for _ in range(length):
        x = net.unary("TANH", net.binary("ADD", x, net.nchw_layer(x, channels=2)))
    return net.graph(net.inputs, [net.transpose(x, TO_NHWC)])


def test_a_graph_that_needs_nothing_is_given_back_as_it_is():
    net = Net()
    graph = net.graph([x := net.image()], [net.layer(x)])
    for result in (simplify(graph, Target()), legalize(graph, Target())):
        assert result.graph is graph
        assert result.applied == ()


def test_a_rewrite_that_breaks_the_graph_is_named():
    @rewrite("careless", "", ["CONV_2D"])
    def careless(op, graph):
        return Edit(op)

    with pytest.raises(BrokenRewriteError, match="After the rewrite careless, nothing computes"):
        run(Draft(_chain(1)), [transposes, careless])


def test_a_rewrite_that_never_rests_is_named(monkeypatch):
    @rewrite("restless", "", ["TANH"])
    def restless(op, graph):
        return Edit(op).add(op.but())

    monkeypatch.setattr("edgetpu_pipeline.rewrites.engine._MOST_EDITS", 50)
    with pytest.raises(BrokenRewriteError, match="restless never comes to rest"):
        run(Draft(_chain(1)), [restless])


def test_the_work_grows_in_proportion_to_the_graph(monkeypatch):
    def questions(length):
        asked = []
        with monkeypatch.context() as patch:
            consumers = Draft.consumers
            patch.setattr(Draft, "consumers", lambda self, tensor: asked.append(tensor) or consumers(self, tensor))
            assert "TRANSPOSE" not in kinds(simplify(_chain(length), Target()).graph)
        return len(asked)

    assert questions(200) < 4.5 * questions(50)


def test_the_same_graph_gives_the_same_bytes_and_the_result_pickles():
    first, second = (legalize(_chain(3), Target()) for _ in range(2))
    assert write_graph(first.graph) == write_graph(pickle.loads(pickle.dumps(second)).graph)


def test_outputs_keep_their_names_when_their_operators_go():
    net = Net()
    x = net.image()
    y = net.layer(x)
    outputs = [
        net.reshape(source, source.shape, Tensor(name, source.shape))
        for name, source in zip("abc", (y, y, x), strict=True)
    ]
    graph = net.graph([x], outputs)
    after = simplify(graph, Target()).graph
    assert [tensor.name for tensor in after.outputs] == ["a", "b", "c"]
    feed = feed_for(graph)
    for old, new in zip(results(graph, feed), results(after, feed), strict=True):
        np.testing.assert_array_equal(new, old)


def test_new_operators_stem_from_the_layer_that_they_replace():
    net = Builder("block_3/activation")
    x = Tensor("x", (1, 4, 4, 2))
    result = legalize(net.graph([x], [net.unary("HARD_SWISH", x)]), Target())
    assert {op.origin for op in result.graph.operators} == {"block_3/activation"}
    assert [(each.name, each.layers, each.exact) for each in result.applied] == [
        ("hard-swish", ("block_3/activation",), True)
    ]


def test_learned_ranges_survive():
    net = Net()
    weights_qparams, qparams = Quantization.of(0.01), [Quantization.covering(0, top) for top in (4, 5, 6)]
    x = net.image(2)
    weights = net.constant(net.rng.integers(-127, 128, (2, 1, 1, 2)) * 0.01, quantization=weights_qparams)
    y = net.unary("RELU", net.conv(x, weights), Tensor("fused", x.shape, quantization=qparams[0]))
    y = net.unary("HARD_SWISH", y, Tensor("legalized", x.shape, quantization=qparams[1]))
    y = net.reshape(net.conv(y, weights), x.shape, Tensor("removed", x.shape, quantization=qparams[2]))
    graph = net.graph([x], [net.unary("TANH", net.binary("MUL", y, 3.0))])
    after = legalize(graph, Target()).graph
    assert [t.quantization for t in after.tensors if t.quantization and not t.is_constant] == qparams
    assert [op.input(1) for op in after.operators if op.kind == "CONV_2D"] == [weights, weights]


def test_an_approximation_is_measured_on_the_samples():
    net = Net()
    graph = net.graph([x := net.image()], [net.layer(net.unary("GELU", x))])
    feed = feed_for(graph)
    result = legalize(graph, Target(), [feed])
    (applied,) = (each for each in result.applied if not each.exact)
    assert not applied.exact
    assert applied.sqnr.provenance == "cpu"
    assert applied.sqnr.value == pytest.approx(decibels(*results(graph, feed), *results(result.graph, feed)), abs=0.1)
    assert legalize(graph, Target()).applied[0].sqnr is None
