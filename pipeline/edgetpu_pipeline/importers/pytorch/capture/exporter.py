"""Hands a recording to PyTorch's ONNX exporter.

That is the TorchScript-based one, which needs no further package and takes a fraction of the other's time.
"""

import io
import traceback
from collections import defaultdict
from typing import Any

import onnx
import torch
from torch.fx import Graph, Node

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.interface import choose_inputs
from edgetpu_pipeline.importers.pytorch.capture.decompositions import OPSET, RANDOM
from edgetpu_pipeline.importers.pytorch.capture.folding import fold_trained_batch_norms
from edgetpu_pipeline.importers.pytorch.capture.recorder import record
from edgetpu_pipeline.importers.pytorch.loading.model import TorchModel, describe
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support.wording import few

_SCOPE = "Module::"
_REPLACE = "Replace that in the model, or end the model before it and do the rest in your own code."


def to_onnx(model: TorchModel, section: SourceSection) -> onnx.ModelProto:
    choose_inputs(list(model.examples), section.inputs)
    recording = record(model, section.outputs)
    _check_operators(recording.graph)
    fold_trained_batch_norms(recording.graph)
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
        raise InputError(f"PyTorch cannot export {_culprit(error)} to ONNX: {describe(error)}", _REPLACE) from error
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


def _culprit(error: Exception) -> str:
    """The exporter's message names no module, but its stack holds the node that it was translating."""
    nodes = (frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__))
    scopes = (node.scopeName().partition(_SCOPE)[2] for node in nodes if isinstance(node, torch.Node))
    return next(filter(None, scopes), "the model")


def _check_operators(graph: Graph) -> None:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for node in graph.nodes:
        if name := node.meta.get("unsupported"):
            places[name][node.meta["origin"] or "the model's own forward"] = None
    if places:
        listing = "; ".join(f"{name} in {few(origins)}" for name, origins in places.items())
        is_random = any(name.removeprefix("aten::") in RANDOM for name in places)
        remedy = f"{_REPLACE} Saving it after model.eval() removes most random ones." if is_random else _REPLACE
        raise InputError(f"The model uses operators that cannot be exported to ONNX: {listing}.", remedy)


def _declare_unused_inputs(exported: onnx.ModelProto, model: TorchModel) -> None:
    """The exporter drops an input that nothing reads, though --input-shape may name it."""
    kept = {value.name for value in exported.graph.input}
    for name, example in model.examples.items():
        if name not in kept:
            exported.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, example.shape))
