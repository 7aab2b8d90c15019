import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetpu_pipeline.graph import Builder, Quantization, Tensor, load_graph
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from edgetpu_pipeline.rewrites.repairs.io_types import with_io_types
from tests.helpers.integer_graphs import int8, kinds, random_bytes, real, run, run_old, weights
from tests.helpers.requirements import shared

MAP = (1, 6, 6, 4)


@given(st.integers(0, 10_000), st.sampled_from([(-12, 12), (0, 12), (0, 6)]))
def test_the_float_graph_agrees_even_where_a_range_stood_for_a_relu(seed, span):
    x, net = int8("x", MAP), Builder()
    y = net.conv(
        x, weights((4, 1, 1, 4), seed), [3, 0, 0, -1], out=Tensor("y", MAP, "int8", Quantization.covering(*span))
    )
    graph = with_io_types(net.graph([x], [y]), "uint8", "uint8")
    floating, feed = dequantize(graph), random_bytes(graph, seed)
    assert kinds(floating) == ["CONV_2D"] and not any(tensor.quantization for tensor in floating.tensors)
    assert [tensor.name for tensor in (*floating.inputs, *floating.outputs)] == ["x", "y"]
    (result,) = run_old(floating, [graph.inputs[0].real(feed[0])])
    np.testing.assert_allclose(result, real(graph, run(graph, feed))[0], atol=y.quantization.scale)


def test_outputs_that_differed_only_in_type_both_survive():
    x, net = int8("x", MAP), Builder()
    y = net.conv(x, weights((4, 1, 1, 4)), out=int8("y", MAP))
    floating = dequantize(net.graph([x], [y, net.unary("DEQUANTIZE", y, Tensor("real", MAP))]))
    assert [tensor.name for tensor in floating.outputs] == ["y", "real"]
    np.testing.assert_equal(*run(floating, [np.ones(MAP, np.float32)]))


def test_an_index_that_is_divided_by_a_quantized_constant_is_exact():
    x, net = int8("x", (300,), 80, -128), Builder()
    eightieth = Tensor.constant("eightieth", np.array([127], np.int8), Quantization.of(4.9019605e-05, -128))
    floating = dequantize(net.graph([x], [net.binary("MUL", x, eightieth)]))
    rows = np.arange(300, dtype=np.float32)
    np.testing.assert_equal(run(floating, [80 * rows])[0].astype(int), rows)


@pytest.mark.parametrize("name", ["lstm_mnist", "compiler_1_0", "lenet_float_io", "mobilenet_v1_025"])
def test_real_models_keep_their_answers(name):
    graph = load_graph(shared(f"compiler/pairs/{name}.tflite"))
    floating, (x,) = dequantize(graph), graph.inputs
    values = np.linspace(0, 0.9, x.size, dtype=np.float32).reshape(x.shape)
    (expected,) = real(graph, run(graph, [x.stored(values)]))
    np.testing.assert_allclose(run(floating, [x.real(x.stored(values))])[0], expected, atol=0.12)
