import numpy as np
import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Envelope, Graph, Operator, Quantization, Tensor, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from tests.helpers.requirements import shared
from tests.helpers.sources import imported

RANDOM = np.random.default_rng(0)
GRID = Quantization.of(0.05, 3)


@pytest.fixture
def load(tmp_path):
    def saved_and_imported(graph, **source):
        (tmp_path / "model.tflite").write_bytes(write_graph(graph))
        return imported(tmp_path / "model.tflite", **source)

    return saved_and_imported


def noise(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def kinds(graph):
    return [op.label for op in graph.operators]


def flattening(signature):
    """Conv, then Flatten as the converter writes it for an open batch."""
    b = Builder("net")
    x = Tensor("x", [max(size, 1) for size in signature], shape_signature=signature)
    features = b.conv(x, noise(2, 3, 3, 3), stride=(2, 2))
    shape = b.emit("SHAPE", [features], (4,), Tensor("shape", (4,), "int32"), out_type="int32")
    target = b.concat([b.slice(shape, 0, 0, 1), b.constant([-1], "int32")], 0)
    flat = Tensor("flat", (1, features.size), shape_signature=(-1, -1))
    b.append("RESHAPE", [features, target], [flat])
    return b.graph([x], [flat])


def counting_loop(limit):
    """`while step < limit: x = tanh(x)`. The limit is a number, or a tensor that becomes an input."""

    def state():
        return [Tensor("step", (), "int32"), Tensor("limit", (), "int32"), Tensor("x", (1, 4))]

    b, (step, end, x) = Builder("condition"), state()
    condition = b.graph([step, end, x], [b.binary("LESS", step, end, Tensor("goes_on", (), "bool"))])
    b, (step, end, x) = Builder("cell"), state()
    body = b.graph([step, end, x], [b.binary("ADD", step, b.constant(1, "int32")), end, b.unary("TANH", x)])
    b, x, results = Builder("rnn"), Tensor("x", (1, 4)), state()
    results[2] = Tensor("y", (1, 4))
    start = [b.constant(0, "int32"), b.constant(limit, "int32"), x]
    b.append("WHILE", start, results, cond_subgraph_index=1, body_subgraph_index=2)
    inputs = [x, limit] if isinstance(limit, Tensor) else [x]
    return b.graph(inputs, [results[2]]).but(envelope=Envelope(subgraphs=(condition, body)))


def fake_quantized(b, x, name, grid=GRID, dtype="int8"):
    stored = b.unary("QUANTIZE", x, Tensor(f"{name}_stored", x.shape, dtype, grid))
    return b.unary("DEQUANTIZE", stored, Tensor(name, x.shape))


def test_an_open_batch_becomes_one_and_leaves_no_shape_operator(load):
    original, feed = flattening((-1, 6, 6, 3)), [noise(1, 6, 6, 3)]
    graph = load(original).graph
    assert kinds(graph) == ["CONV_2D", "RESHAPE"]
    assert not any(tensor.shape_signature for tensor in graph.tensors)
    np.testing.assert_array_equal(Interpreter(graph)(feed)[0], Interpreter(original)(feed)[0])


def test_an_open_first_dimension_that_is_not_the_batch_is_worked_out(load):
    b, x = Builder("net"), Tensor("x", (1, 5, 4), shape_signature=(-1, 5, 4))
    rows = Tensor("rows", (1, 4), shape_signature=(-1, 4))
    b.append("RESHAPE", [x, b.constant([-1, 4], "int32")], [rows])
    assert load(b.graph([x], [rows])).graph.outputs[0].shape == (5, 4)


def test_open_sizes_ask_for_a_shape_which_then_reaches_every_tensor(load):
    with pytest.raises(InputError, match="--input-shape 1,224,224,3"):
        load(flattening((-1, -1, -1, 3)))
    graph = load(flattening((-1, -1, -1, 3)), input_shapes={"": "1,10,14,3"}).graph
    assert [op.output.shape for op in graph.operators] == [(1, 5, 7, 2), (1, 70)]


@pytest.mark.parametrize(("shape", "words"), [("1,5", "cannot run on an input of 1,5"), ("1,999999999", "elements")])
def test_a_shape_that_the_model_cannot_take_is_refused(load, shape, words):
    b, x = Builder("net"), Tensor("x", (1, 1), shape_signature=(-1, -1))
    with pytest.raises(InputError, match=words):
        load(b.graph([x], [b.binary("ADD", x, noise(1, 4))]), input_shapes={"": shape})


def test_a_shape_that_depends_on_the_data_is_not_frozen(load):
    b, x = Builder("net"), Tensor("x", (1, 4))
    positive = b.binary("GREATER", x, 0.0, Tensor("positive", (1, 4), "bool"))
    places = b.emit("WHERE", [positive], (1, 2), Tensor("places", (1, 2), "int64", shape_signature=(-1, 2)))
    shape = b.emit("SHAPE", [places], (2,), Tensor("shape", (2,), "int32"), out_type="int32")
    graph = load(b.graph([x], [b.slice(shape, 0, 0, 1)])).graph
    assert Interpreter(graph)([np.float32([[1, -1, 2, 3]])])[0].tolist() == [3]


def test_a_loop_of_fixed_length_is_unrolled(load):
    graph, x = load(counting_loop(3)).graph, noise(1, 4)
    assert kinds(graph) == ["TANH"] * 3
    assert (graph.outputs[0].name, graph.envelope.subgraphs) == ("y", ())
    np.testing.assert_allclose(Interpreter(graph)([x])[0], np.tanh(np.tanh(np.tanh(x))), atol=1e-5)


@pytest.mark.parametrize("limit", [257, Tensor("count", (), "int32")], ids=["long", "given at run time"])
def test_other_loops_stay_and_are_noticed(load, limit):
    source = load(counting_loop(limit))
    assert kinds(source.graph) == ["WHILE"]
    assert [notice.code for notice in source.notices] == ["loop_not_unrolled"]


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 3), ("uint8", 131)])
def test_fake_quantization_becomes_ranges_and_the_reference_keeps_it(load, dtype, zero_point):
    b, x, grid = Builder("net"), Tensor("x", (1, 4)), Quantization.of(0.05, zero_point)
    stored = b.constant(RANDOM.integers(-127, 128, (3, 4)), "int8", Quantization.of(0.01))
    weights = b.unary("DEQUANTIZE", stored, Tensor("weights", (3, 4)))
    hidden = b.dense(fake_quantized(b, x, "rounded", grid, dtype), weights)
    source = load(b.graph([x], [fake_quantized(b, b.reshape(hidden, (1, 3, 1)), "y", grid, dtype)]))

    dense, _ = source.graph.operators
    assert not source.quantized
    assert [(t.name, t.quantization) for t in (*source.graph.inputs, *source.graph.outputs)] == [
        ("x", GRID),
        ("y", GRID),
    ]
    assert dense.output.quantization == GRID
    assert dense.input(1).quantization == Quantization.of(0.01)
    np.testing.assert_array_equal(dense.input(1).values, stored.values)
    assert kinds(source.reference).count("QUANTIZE") == 2


def test_integer_weights_alone_leave_a_model_a_float_one(load):
    b, x = Builder("net"), Tensor("x", (1, 4))
    weights = b.constant(np.ones((3, 4)), "int8", Quantization.of(0.01))
    source = load(b.graph([x], [b.dense(x, weights)]))
    assert not source.quantized
    assert source.reference is source.graph


def test_integer_arithmetic_makes_it_quantized_even_with_float_ends(load):
    b, x = Builder("net"), Tensor("x", (1, 4))
    stored = b.unary("QUANTIZE", x, Tensor("stored", (1, 4), "int8", GRID))
    y = b.unary("DEQUANTIZE", b.unary("RELU", stored), Tensor("y", (1, 4)))
    assert load(b.graph([x], [y])).quantized


def test_a_cast_of_uint8_pixels_is_dropped(load):
    b, x = Builder("net"), Tensor("pixels", (1, 4, 4, 3), "uint8")
    graph = load(b.graph([x], [b.unary("TANH", b.unary("CAST", x, Tensor("real", x.shape)))])).graph
    assert (kinds(graph), graph.inputs[0].name, graph.inputs[0].dtype) == (["TANH"], "pixels", "float32")


def test_any_tensor_can_become_the_output(load):
    b, x = Builder("net"), Tensor("x", (1, 4))
    graph = b.graph([x], [b.unary("LOGISTIC", b.unary("TANH", x, Tensor("logits", (1, 4))))])
    assert kinds(load(graph, outputs="logits").graph) == ["TANH"]
    with pytest.raises(InputError, match="no output 'logit'"):
        load(graph, outputs="logit")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("edgetpu-custom-op", "already compiled"),
        ("FlexStatelessRandomUniformV2", "training=False"),
        ("FlexErf", r"Flex\): Erf \(in block/gelu\)"),
    ],
)
def test_operators_that_end_the_build_are_named(load, code, words):
    x, y = Tensor("x", (1, 4)), Tensor("block/gelu/Erf", (1, 4))
    with pytest.raises(InputError, match=words):
        load(Graph((x,), (y,), (Operator("CUSTOM", (x,), (y,), custom_code=code),)))


def test_every_real_compiler_input_imports_with_static_shapes():
    files = [file for file in sorted(shared("compiler/pairs").glob("*.tflite")) if "_edgetpu" not in file.name]
    for file in files:
        graph = imported(file).graph
        assert not any(tensor.shape_signature for tensor in graph.inputs), file.name
        assert all(tensor.shape for tensor in graph.outputs if graph.producer(tensor).custom_code != "PosenetDecoderOp")
    assert files
