"""The one form in which the converter gets a source, and how the result gets the source's names back."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.graph import Graph, Operator, Signature
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.layer_names import layer_name

_WEIGHTED_NODE = re.compile(r".*/(Conv[12]D|convolution|depthwise|separable_conv2d|conv(2d)?_transpose|MatMul)\d*")


@dataclass(frozen=True)
class PreparedModel:
    """A SavedModel with one signature and static shapes, and the source's names and order, which it cannot hold."""

    folder: Path
    signature: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    output_nodes: tuple[str, ...]  # What computes each output. The converter does not keep these names.


def with_source_names(graph: Graph, prepared: PreparedModel) -> Graph:
    """Name and order the inputs and outputs as the source does, and name each operator's layer."""
    (signature,) = graph.envelope.signatures
    input_names, output_names = dict(signature.inputs), dict(signature.outputs)
    graph = graph.but(
        inputs=tuple(next(t for t in graph.inputs if t.name == input_names[name]) for name in prepared.inputs),
        outputs=tuple(next(t for t in graph.outputs if t.name == output_names[name]) for name in prepared.outputs),
    )
    nodes = dict(zip(graph.outputs, prepared.output_nodes, strict=True))
    layers = {graph.producer(tensor): layer_name(node) for tensor, node in nodes.items()}
    graph = graph.but(operators=tuple(op.but(origin=layers.get(op) or _layer_of(op)) for op in graph.operators))
    return _with_public_names(graph, prepared)


def _layer_of(op: Operator) -> str:
    """A fused operator's name lists its parts, the last one first. The part with the weights is the best name."""
    parts = op.output.name.split(";") if op.kind in WEIGHTED else []
    return next((layer_name(part) for part in parts if _WEIGHTED_NODE.fullmatch(part)), op.origin)


def _with_public_names(graph: Graph, prepared: PreparedModel) -> Graph:
    names = dict(zip((*graph.outputs, *graph.inputs), (*prepared.outputs, *prepared.inputs), strict=True))
    graph = graph.substitute({tensor: tensor.but(name=name) for tensor, name in names.items()}).with_unique_names()
    signature = Signature(
        prepared.signature,
        tuple(zip(prepared.inputs, (tensor.name for tensor in graph.inputs), strict=True)),
        tuple(zip(prepared.outputs, (tensor.name for tensor in graph.outputs), strict=True)),
    )
    # The converter's metadata names a runtime version, which later stages make untrue.
    return graph.but(envelope=replace(graph.envelope, signatures=(signature,), metadata=()))
