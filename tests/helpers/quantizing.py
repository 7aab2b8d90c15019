"""Quantizes tiny graphs and compares the result with the float graph."""

import numpy as np

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.quantize.quantizer import quantize_graph
from edgetpu_pipeline.rewrites.input.normalization import fold_normalization
from edgetpu_pipeline.rewrites.pool_to_mean import pool_to_mean
from edgetpu_pipeline.rewrites.versions import set_versions
from edgetpu_pipeline.support.sqnr import sqnr_db
from tests.helpers.old_runtimes import run_on
from tests.helpers.samples import samples_of


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def prepared(graph, inputs):
    """The float graph as a build hands it to the quantizer."""
    return pool_to_mean(fold_normalization(graph, inputs).graph).graph


class Case:
    """A float graph with samples to calibrate on, and others to check on. `draw(rng, tensor)` gives one input."""

    def __init__(self, graph, draw=None, inputs=None, tail=None, count=40):
        draw = draw or (lambda rng, tensor: rng.standard_normal(tensor.shape))
        self.graph, self.tail = graph, tail
        self.inputs = inputs or [InputSpec(tensor.name, tensor.shape, dtype=tensor.dtype) for tensor in graph.inputs]
        rng = np.random.default_rng(1)
        types = ["uint8" if spec.image else spec.dtype for spec in self.inputs]
        rows = [
            [np.asarray(draw(rng, tensor), dtype) for tensor, dtype in zip(graph.inputs, types, strict=True)]
            for _ in range(count + 16)
        ]
        self.samples, self.unseen = samples_of(self.inputs, rows[:count]), list(samples_of(self.inputs, rows[count:]))

    def quantize(self, effort="default", use=None):
        return quantize_graph(prepared(self.graph, self.inputs), self.tail, self.inputs, self.samples, effort, use)

    def expected(self):
        run = Interpreter(self.graph, "builtin")
        return stacked([run(list(map(InputSpec.normalized, self.inputs, sample.arrays))) for sample in self.unseen])

    def outputs(self, quantized, runtime=None):
        """Real values, from today's interpreter or from TFLite "2.5" or "2.6"."""
        feeds = list(Feeds(self.unseen, ModelInputs(self.inputs, quantized.inputs, takes_pixels=True)))
        results = run_on(runtime, set_versions(quantized), feeds) if runtime else map(Interpreter(quantized), feeds)
        return [tensor.real(values) for tensor, values in zip(quantized.outputs, stacked(results), strict=True)]

    def sqnr(self, quantized, runtime=None):
        """That of the worst output."""
        return min(map(closeness, self.expected(), self.outputs(quantized, runtime)))


def stacked(results):
    return [np.stack(values) for values in zip(*results, strict=True)]


def closeness(expected, actual):
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    return sqnr_db(np.square(expected).sum(), np.square(expected - actual).sum())


def kinds(graph):
    return [op.kind for op in graph.operators]
