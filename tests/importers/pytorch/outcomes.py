"""What came of exporting each test model. A child process does the exporting, once for each group."""

import pickle
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx

from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.onnx.source import source_from_onnx
from edgetpu_pipeline.recipe.source import SourceSection
from tests.helpers.sources import run_maker


@dataclass
class Export:
    """`expected` is what PyTorch gives for `inputs`."""

    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]

    def source(self):
        return source_from_onnx(self.model, SourceSection(), "torch_function")

    def computed(self):
        """By the imported graph, under its own names for inputs and outputs."""
        graph = self.source().reference
        outputs = Interpreter(graph, "builtin")([self.inputs[graph.public_name(tensor)] for tensor in graph.inputs])
        return dict(zip(map(graph.public_name, graph.outputs), outputs, strict=True))

    def assert_agrees(self, tolerance=1e-5):
        computed = self.computed()
        assert list(computed) == list(self.expected)
        for name, values in computed.items():
            np.testing.assert_allclose(values, self.expected[name], atol=tolerance, strict=True)


@cache
def folder(group):
    return run_maker(f"tests.importers.pytorch.make_{group}")


@cache
def outcomes(group):
    return pickle.loads((folder(group) / "outcomes.pickle").read_bytes())


def exported(group, name):
    outcome = outcomes(group)[name]
    if isinstance(outcome, PipelineError):
        raise outcome
    return outcome
