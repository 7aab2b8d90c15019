import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetpu_pipeline.graph import Builder, Quantization, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.layer_names import layer_name


def diamond():
    build = Builder("layer")
    x = Tensor("x", (1, 4))
    left, right = build.unary("TANH", x), build.unary("RELU", x)
    build.unary("LOGISTIC", left)
    return build.graph([x], [build.binary("ADD", left, right)])


def kinds(graph):
    return [op.kind for op in graph.operators]


def test_pruning_drops_what_no_output_needs():
    assert kinds(diamond().pruned()) == ["TANH", "RELU", "ADD"]


def test_downstream_follows_data_flow_not_file_order():
    graph = diamond()
    assert {op.kind for op in graph.downstream([graph.operators[0]])} == {"TANH", "LOGISTIC", "ADD"}


@given(st.permutations(range(4)))
def test_sorting_puts_producers_first(order):
    graph = diamond()
    result = graph.but(operators=tuple(graph.operators[index] for index in order)).sorted()
    place = {op: index for index, op in enumerate(result.operators)}
    assert len(place) == 4
    assert all(place[op] < place[reader] for op in place for reader in result.consumers(op.output))


def test_a_cycle_is_refused():
    graph = diamond()
    looped = graph.splice({graph.operators[0]: [graph.operators[0].with_input(0, graph.outputs[0])]})
    with pytest.raises(ValueError, match="cycle"):
        looped.sorted()


def test_outputs_keep_their_names_when_others_repeat_them():
    graph = diamond()
    renamed = graph.substitute({tensor: tensor.but(name="same") for tensor in graph.tensors[1:]}).with_unique_names()
    assert renamed.outputs[0].name == "same"
    assert len({tensor.name for tensor in renamed.tensors}) == len(graph.tensors)


def test_a_pickled_graph_is_still_connected():
    graph = diamond()
    graph.producer(graph.outputs[0])
    again = pickle.loads(pickle.dumps(graph))
    assert again.producer(again.outputs[0]) is again.operators[-1]


@given(st.integers(5, 12), st.integers(1, 3), st.integers(1, 3), st.sampled_from(["SAME", "VALID"]))
def test_the_builder_predicts_the_shapes_that_kernels_give(size, window, stride, padding):
    build = Builder()
    x = Tensor("x", (1, size, size + 1, 2))
    outputs = [
        build.conv(x, np.ones((3, window, window, 2)), stride=(stride, 1), padding=padding),
        build.conv(x, np.ones((1, window, window, 4)), depthwise=True, dilation=(2, 2), padding=padding),
        build.pool("MAX_POOL_2D", x, (window, 2), (stride, stride), padding),
        build.reduce("MEAN", x, (1, 2), keep_dims=False),
    ]
    results = Interpreter(build.graph([x], outputs), "builtin")([np.ones(x.shape, np.float32)])
    assert [result.shape for result in results] == [output.shape for output in outputs]


@given(st.floats(-100, 100), st.floats(0.01, 100))
def test_covering_qparams_hold_zero_and_their_range(low, width):
    qparams = Quantization.covering(low, low + width)
    values = np.float32([0, low, low + width])
    restored = qparams.dequantize(qparams.quantize(values, "int8"))
    assert restored[0] == 0
    assert np.abs(restored - values).max() <= qparams.scale * 0.51


@pytest.mark.parametrize(
    ("tensor", "layer"),
    [
        ("net/block_1/Relu6;net/block_1/BiasAdd", "net/block_1"),
        ("StatefulPartitionedCall/net/bn/batchnorm/add_1", "net/bn"),
        ("MobilenetV2/expanded_conv/project", "MobilenetV2/expanded_conv/project"),
        ("Sigmoid", "Sigmoid"),
    ],
)
def test_layers_are_named_after_their_tensors(tensor, layer):
    assert layer_name(tensor) == layer
