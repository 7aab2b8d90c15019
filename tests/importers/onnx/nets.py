"""Tiny ONNX models, and the comparison of their import with onnxruntime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.onnx.convert import convert_onnx
from edgetpu_pipeline.importers.onnx.runtime import run_onnx
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.rewrites.axes import TO_NCHW, TO_NHWC
from edgetpu_pipeline.rewrites.passes import simplify


class Net:
    """`net.Relu(x)` adds a node and returns the name of its result. An operand that is no name becomes a constant."""

    def __init__(self, opset=17, seed=0):
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], []

    def __getattr__(self, kind):
        if not kind[0].isupper():
            raise AttributeError(kind)
        return lambda *operands, **attributes: self.node(kind, *operands, **attributes)

    def node(self, kind, *operands, results=1, name=None, **attributes):
        name = name or f"{kind}_{len(self.nodes)}"
        outputs = [f"{name}_y{at}" for at in range(results)]
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self.nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs if results > 1 else outputs[0]

    def input(self, *shape, dtype="float32"):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", code, shape))
        return self.inputs[-1].name

    def constant(self, values):
        data = np.asarray(values)
        if data.dtype == float and not isinstance(values, np.ndarray):
            data = data.astype(np.float32)
        self.constants.append(numpy_helper.from_array(data, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def between(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def choose(self, *options):
        return options[self.between(0, len(options) - 1)]

    def layer(self, x, depth, units, kernel=3, group=1):
        weights = self.normal(units, depth // group, kernel, kernel) / (kernel * (depth // group) ** 0.5)
        return self.Conv(x, weights, self.normal(units) / 4, pads=[kernel // 2] * 4, group=group)

    def linear(self, x, depth, units):
        return self.Add(self.MatMul(x, self.normal(depth, units) / depth**0.5), self.normal(units) / 4)

    def model(self, outputs):
        names = [outputs] if isinstance(outputs, str) else outputs
        declared = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self.nodes, "net", self.inputs, declared, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])


def built(build, opset=17, seed=0):
    net = Net(opset, seed)
    return net.model(build(net))


def feed_for(graph):
    rng = np.random.default_rng(1)
    return [rng.uniform(-3 if x.is_float else 0, 3, x.shape).astype(x.dtype) for x in graph.inputs]


def assert_close(found, expected, tolerance=2e-5):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=tolerance * max(np.abs(theirs).max(), 1), equal_nan=False)


def imported(model, tolerance=2e-5, **keys):
    """The model's graph, which has been seen to agree with onnxruntime."""
    section = SourceSection(**keys)
    graph = convert_onnx(model, section)
    feed = feed_for(graph)
    assert_close(Interpreter(graph)(feed), run_onnx(model, section, [feed])[0], tolerance)
    return graph


def simplified(model, tolerance=2e-5):
    """The same with the clean-ups, and with NHWC at its ends."""
    graph = imported(model, tolerance)
    images = [at for at, x in enumerate(graph.inputs) if x.rank == 4]
    result, feed = simplify(graph, Target(), images), feed_for(graph)
    # The plain kernels can work in place on a reshaped tensor, and spoil it for its other readers.
    found = Interpreter(result.graph)([x.transpose(TO_NHWC) if x.ndim == 4 else x for x in feed])
    found = [y.transpose(TO_NCHW) if at in result.transposed_outputs else y for at, y in enumerate(found)]
    assert_close(found, Interpreter(graph)(feed), tolerance)
    return result.graph
