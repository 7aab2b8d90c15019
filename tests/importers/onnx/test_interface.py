"""Inputs, outputs, types and names, and what is said of a model that cannot be imported."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Quantization, Tensor
from edgetpu_pipeline.importers.onnx.constants import moved
from edgetpu_pipeline.importers.onnx.convert import convert_onnx
from edgetpu_pipeline.importers.pixel_casts import without_input_casts
from edgetpu_pipeline.recipe.source import SourceSection
from tests.importers.onnx.nets import Net, built, imported
from tests.rewrites.checks import kinds


def refusal(model, **keys):
    with pytest.raises(InputError) as raised:
        convert_onnx(model, SourceSection(**keys))
    return str(raised.value)


def names(tensors):
    return [tensor.name for tensor in tensors]


def two_ways(net):
    a, b = net.input(1, 3), net.input(1, 3)
    return [net.Sub(a, b, name="difference"), net.Mul(net.Relu(a, name="positive"), b, name="product")]


def test_an_open_batch_is_one_and_open_sizes_are_asked_for():
    assert imported(built(lambda net: net.Relu(net.input("batch", 3)))).inputs[0].shape == (1, 3)
    model = built(lambda net: net.layer(net.input("batch", 3, "height", "width"), 3, 2))
    assert "--input-shape 1,3,224,224" in refusal(model)
    assert imported(model, input_shapes={"": (1, 3, 4, 5)}).outputs[0].shape == (1, 2, 4, 5)


def test_a_size_that_the_model_cannot_take_names_the_layer():
    model = built(lambda net: net.Gemm(net.Flatten(net.input(1, 3, "size")), net.normal(12, 2), name="head"))
    assert "Gemm in head cannot work on [1, 15]" in refusal(model, input_shapes={"": (1, 3, 5)})


def test_the_ends_keep_their_names_and_can_be_chosen():
    model = built(two_ways)
    graph = imported(model)
    assert names((*graph.inputs, *graph.outputs)) == ["x0", "x1", "difference_y0", "product_y0"]
    assert names(imported(model, inputs=["x1"]).inputs) == ["x1", "x0"]
    assert names(imported(model, outputs=["positive_y0"]).inputs) == ["x0"]
    inner = imported(model, inputs=["positive_y0"], outputs=["product_y0"], input_shapes={"positive_y0": (1, 3)})
    assert kinds(inner) == ["MUL"]
    assert "'difference_y0', 'product_y0'" in refusal(model, outputs=["sum"])


def test_outputs_may_repeat_an_input_each_other_or_a_constant():
    def build(net):
        x = net.input(1, 3)
        return [net.Identity(x), y := net.Relu(x), net.Identity(y), net.Shape(x)]

    graph = imported(built(build))
    assert len(set(graph.outputs)) == 4
    assert all(map(graph.producer, graph.outputs))


def test_weights_listed_as_inputs_stay_weights():
    model = built(lambda net: net.Add(net.input(1, 3), net.normal(3)), opset=7)
    model.graph.input.insert(0, helper.make_tensor_value_info("c0", TensorProto.FLOAT, [3]))
    assert names(imported(model).inputs) == ["x0"]


def test_nodes_out_of_order_are_sorted():
    net = Net()
    outputs = two_ways(net)
    net.nodes.reverse()
    imported(net.model(outputs))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_floats_become_float32(dtype):
    model = built(lambda net: net.MatMul(net.input(1, 3, dtype=dtype), net.normal(3, 2).astype(dtype)))
    assert {tensor.dtype for tensor in imported(model, tolerance=2e-3).tensors} == {"float32"}


def test_int64_stays_at_the_ends():
    model = built(lambda net: net.Add(net.ArgMax(net.input(1, 3), axis=1), net.input(1, 1, dtype="int64")))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
    graph = imported(model)
    assert (graph.inputs[1].dtype, graph.outputs[0].dtype) == ("int64", "int64")


def test_pixels_that_are_moved_and_then_cast_are_taken_as_floats():
    def build(net):
        pixels = net.Transpose(net.input(1, 4, 4, 3, dtype="uint8"), perm=[0, 3, 1, 2])
        return net.layer(net.Div(net.Cast(pixels, to=TensorProto.FLOAT), 255.0), 3, 2)

    graph = without_input_casts(imported(built(build)))
    assert "CAST" not in kinds(graph)
    assert graph.inputs[0].dtype == "float32"


def test_functions_are_expanded_and_a_constant_condition_is_settled():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17, "own" : 1]>
        net (float[1, 3] x) => (float[1, 3] y) {
            size = Size(x)
            three = Constant<value_int = 3>()
            fits = Equal(size, three)
            z = own.Block<slope = 0.3>(x)
            y = If(fits) <
                then_branch = yes () => (float[1, 3] a) { a = Tanh(z) },
                else_branch = no () => (float[1, 3] b) { b = Atan(z) }
            >
        }
        <domain: "own", opset_import: ["" : 17]>
        Block<slope>(p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }
    """)
    assert kinds(imported(model)) == ["LEAKY_RELU", "TANH"]


def test_operators_remember_their_node_or_their_module():
    model = built(two_ways)
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'neck', 'neck.0', 'sub']")
    assert [op.origin for op in imported(model).operators] == ["neck.0", "positive", "product"]


def test_all_unsupported_nodes_are_named_at_once():
    def build(net):
        x = net.Atan(net.input(1, 2, 6, 6), name="first")
        x = net.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2], name="second")
        x = net.node("Warp", net.layer(x, 2, 2), name="third", domain="own")
        return net.Sinh(net.Reshape(x, net.ConstantOfShape(net.Shape(x))), name="fourth")

    message = refusal(built(build))
    for named in (
        "4 operators",
        "Atan (in first)",
        "MaxPool (in second) has dilations",
        "own.Warp (in third)",
        "fourth",
    ):
        assert named in message


def test_an_end_that_suppresses_boxes_gets_the_outputs_before_it():
    def build(net):
        x = net.input(1, 5, 4)
        boxes, scores = net.Exp(x, name="boxes"), net.Transpose(net.Sigmoid(x), perm=[0, 2, 1], name="scores")
        kept = net.Gather(net.NonMaxSuppression(boxes, scores, [3]), 2, axis=1)
        return [net.Gather(each, kept, axis=1) for each in (boxes, net.ArgMax(net.Tanh(x, name="classes"), axis=2))]

    model = built(build)
    stated = [y.name for y in model.graph.output]
    assert refusal(model, outputs=stated).endswith("--outputs boxes_y0,scores_y0,classes_y0")
    assert [y.name for y in convert_onnx(model, SourceSection()).outputs] == ["boxes_y0", "scores_y0", "classes_y0"]
    imported(model, outputs=["boxes_y0", "scores_y0"])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda net: net.Relu("lost"), "Nothing in the model computes 'lost'"),
        (lambda net: net.Add(net.input(1), "loop_y0", name="loop"), "a cycle through loop"),
        (lambda net: net.Add(net.input(1, 3), net.normal(4), name="sum"), "Add in sum cannot work on [1, 3] and [4]"),
        (lambda net: net.Add(net.input(1), net.ConstantOfShape([1 << 20] * 2)), "over the limit"),
        (lambda net: net.Conv(net.input(1, 1, 2, 2, 2), net.normal(1, 1, 1, 1, 1)), "3 spatial axes"),
        (lambda net: net.Dropout(net.input(1), 0.5, True), "model.eval()"),
        (lambda net: net.Reshape(net.input(4), net.input(2, dtype="int64")), "computes its shape while the model runs"),
    ],
)
def test_faulty_models_get_a_cause(build, words):
    assert words in refusal(built(build))


def test_weights_keep_their_scales_wherever_their_channels_go():
    grid = Quantization((0.1, 0.2, 0.3), (0, 1, 2), axis=0)
    weights = Tensor.constant("weights", np.zeros((3, 2, 4), np.float32), grid)
    assert moved(weights, lambda data: data.transpose(1, 2, 0)).quantization.axis == 2
    assert moved(weights, lambda data: data[:0:-1]).quantization == Quantization((0.3, 0.2), (2, 1))
    assert moved(weights, lambda data: data.reshape(4, 6)).quantization is None
