"""A PyTorch model that other converters wrap in transposes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

from tests.whole.field.outcomes import assert_fixed
from tests.whole.field.samples import samples_for

SIDE = 224


def residual_net():
    """As PyTorch exports it: three convolutions with a residual sum, Flatten and Linear."""
    random = np.random.default_rng(0)
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (8, 8, 3, 3), "w4": (10, 8 * (SIDE // 4) ** 2)}
    weights = [
        numpy_helper.from_array(np.float32(random.normal(size=shape) / np.prod(shape[1:]) ** 0.5), name)
        for name, shape in shapes.items()
    ]
    nodes = []
    for layer, (source, stride) in enumerate((("image", 4), ("relu1", 1), ("relu2", 1)), start=1):
        options = {"pads": [1] * 4, "strides": [stride] * 2}
        nodes.append(helper.make_node("Conv", [source, f"w{layer}"], [f"conv{layer}"], **options))
        nodes.append(helper.make_node("Relu", [f"conv{layer}"], [f"relu{layer}"]))
    nodes.append(helper.make_node("Add", ["relu1", "relu3"], ["sum"]))
    nodes.append(helper.make_node("Flatten", ["sum"], ["flat"]))
    nodes.append(helper.make_node("Gemm", ["flat", "w4"], ["scores"], transB=1))
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, SIDE, SIDE))
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, (1, 10))
    graph = helper.make_graph(nodes, "net", [image], [scores], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def test_a_pytorch_model_arrives_with_transposes(build, tmp_path):
    save(residual_net(), tmp_path / "net.onnx")
    np.save(tmp_path / "net.npy", samples_for((SIDE, SIDE, 3)))
    report = build(tmp_path / "net.onnx")
    assert_fixed(report, decibels=25)
    assert report.interface.inputs[0].shape == (1, SIDE, SIDE, 3)
    assert "TRANSPOSE" not in {op.kind for op in report.mapping.operators}
