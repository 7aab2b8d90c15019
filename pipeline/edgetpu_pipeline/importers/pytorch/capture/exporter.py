"""Hands a recording to PyTorch's ONNX exporter.

That is the TorchScript-based one, which needs no further package and takes a fraction of the other's time.
"""

import io
import re
from collections import defaultdict
from typing import Any

import onnx
import torch
from torch.fx import Graph, Node

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.interface import choose_inputs
from edgetpu_pipeline.importers.pytorch.capture.float_twins import OPSET
from edgetpu_pipeline.importers.pytorch.capture.recorder import record
from edgetpu_pipeline.importers.pytorch.loading.failures import describe
from edgetpu_pipeline.importers.pytorch.loading.model import Model
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.wording import few

_SCOPE = "Module::"
_REPLACE = "Replace that in the model, or end the model before it and do the rest in your own code."


def to_onnx(model: Model, section: SourceSection) -> onnx.ModelProto:
    choose_inputs(list(model.examples), section.inputs)
    recording = record(model, section.outputs)
    _check_operators(recording.graph)
    file = io.BytesIO()
    try:
        with torch.no_grad():
            torch.onnx.export(
                _Replay(recording.graph),
                tuple(model.examples.values()),
                file,
                input_names=list(model.examples),
                output_names=recording.outputs,
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        module = re.search(rf"{_SCOPE}([\w.]+)", str(error))
        subject = module[1] if module else "the model"
        raise InputError(f"PyTorch cannot export {subject} to ONNX: {describe(error)}", _REPLACE) from error
    exported = onnx.ModelProto.FromString(file.getvalue())
    _declare_unused_inputs(exported, model)
    onnx.helper.set_model_props(exported, dict(model.metadata))
    return exported


class _Replay(torch.nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.recording = graph

    def forward(self, *inputs: torch.Tensor) -> Any:
        return _ScopedInterpreter(self, graph=self.recording).run(*inputs)


class _ScopedInterpreter(torch.fx.Interpreter):
    """The exporter names each node after the tracer's scope, as in /layer1.0.conv1/Conv."""

    def run_node(self, node: Node) -> Any:
        if not (origin := node.meta.get("origin")):
            return super().run_node(node)
        tracer = torch._C._get_tracing_state()
        tracer.push_scope(_SCOPE + origin)
        try:
            return super().run_node(node)
        finally:
            tracer.pop_scope()


def _check_operators(graph: Graph) -> None:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for node in graph.nodes:
        if name := node.meta.get("unsupported"):
            places[name][node.meta["origin"] or "the model's own forward"] = None
    if places:
        listing = "; ".join(f"{name} in {few(origins)}" for name, origins in places.items())
        raise InputError(f"The model uses operators that cannot be exported to ONNX: {listing}.", _REPLACE)


def _declare_unused_inputs(exported: onnx.ModelProto, model: Model) -> None:
    """The exporter drops an input that nothing reads, though --input-shape may name it."""
    kept = {value.name for value in exported.graph.input}
    for name, example in model.examples.items():
        if name not in kept:
            exported.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, example.shape))
