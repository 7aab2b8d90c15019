"""Gives a converted graph the names that its author chose."""

import re
from dataclasses import replace

from edgetpu_pipeline.graph import Graph, Operator, Signature
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.layer_names import layer_name
from edgetpu_pipeline.importers.tensorflow.staged import Staged

_WEIGHTED_NODE = re.compile(r".*/(Conv[12]D|convolution|depthwise|separable_conv2d|conv(2d)?_transpose|MatMul)\d*")


def with_source_names(graph: Graph, staged: Staged) -> Graph:
    """Name and order the inputs and outputs as the source does, and name each operator's layer."""
    (signature,) = graph.envelope.signatures
    input_names, output_names = dict(signature.inputs), dict(signature.outputs)
    graph = graph.but(
        inputs=tuple(next(t for t in graph.inputs if t.name == input_names[name]) for name in staged.inputs),
        outputs=tuple(next(t for t in graph.outputs if t.name == output_names[name]) for name in staged.outputs),
    )
    nodes = dict(zip(graph.outputs, staged.output_nodes, strict=True))
    layers = {graph.producer(tensor): layer_name(node) for tensor, node in nodes.items()}
    graph = graph.but(operators=tuple(op.but(origin=layers.get(op) or _layer_of(op)) for op in graph.operators))
    return _with_public_names(graph, staged)


def _layer_of(op: Operator) -> str:
    """A fused operator's name lists its parts, the last one first. The one with the weights says most."""
    parts = op.output.name.split(";") if op.kind in WEIGHTED else []
    return next((layer_name(part) for part in parts if _WEIGHTED_NODE.fullmatch(part)), op.origin)


def _with_public_names(graph: Graph, staged: Staged) -> Graph:
    names = dict(zip((*graph.outputs, *graph.inputs), (*staged.outputs, *staged.inputs), strict=True))
    graph = graph.substitute({tensor: tensor.but(name=name) for tensor, name in names.items()}).with_unique_names()
    signature = Signature(
        staged.signature,
        tuple(zip(staged.inputs, (tensor.name for tensor in graph.inputs), strict=True)),
        tuple(zip(staged.outputs, (tensor.name for tensor in graph.outputs), strict=True)),
    )
    # The converter's metadata names a runtime version, which later stages make untrue.
    return graph.but(envelope=replace(graph.envelope, signatures=(signature,), metadata=()))
