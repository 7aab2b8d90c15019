"""Parts for small quantized graphs, and ways to run them."""

import numpy as np

from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Quantization, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.quantize.quantizer import quantize_graph
from edgetpu_pipeline.rewrites.passes import legalize
from edgetpu_pipeline.rewrites.repairs.io_types import with_io_types
from edgetpu_pipeline.rewrites.repairs.passes import repair
from edgetpu_pipeline.rewrites.versions import set_versions
from tests.helpers.old_runtimes import run_on
from tests.helpers.quantizing import prepared


def int8(name, shape, scale=0.05, zero_point=0):
    return Tensor(name, shape, "int8", Quantization.of(scale, zero_point))


def weights(shape, seed=0, per_channel=True):
    random = np.random.default_rng(seed)
    scales = tuple(random.uniform(0.001, 0.004, shape[0] if per_channel else 1))
    qparams = Quantization(scales, (0,) * len(scales))
    return Tensor.constant("weights", random.integers(-127, 128, shape, np.int8), qparams)


def random_bytes(graph, seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(0, 256, x.shape, np.uint8).view(x.dtype) for x in graph.inputs]


def run(graph, feed):
    return Interpreter(graph, "builtin")(feed)


def run_old(graph, feed):
    """The outputs on TFLite 2.5, of a model that also loads on 2.6."""
    graph = set_versions(graph)
    run_on("2.6", graph)
    return run_on("2.5", graph, [feed])[0]


def real(graph, outputs):
    return [y.real(values) for y, values in zip(graph.outputs, outputs, strict=True)]


def lsb_between(a, b):
    return int(np.abs(a.astype(int) - b).max())


def kinds(graph):
    return [op.label for op in graph.operators]


def finished_body(split, inputs, samples, input_type="uint8", output_type="uint8"):
    """What a build makes of a float body."""
    body = prepared(legalize(split.body, Target()).graph, inputs)
    body = quantize_graph(body, split.tail, inputs, samples, "fast").graph
    return set_versions(with_io_types(repair(body).graph, input_type, output_type))
