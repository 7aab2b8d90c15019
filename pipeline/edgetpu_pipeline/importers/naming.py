"""Gives a converted graph the names that its author chose."""

from dataclasses import replace

from edgetpu_pipeline.graph import Graph, Signature
from edgetpu_pipeline.graph.layer_names import layer_name
from edgetpu_pipeline.importers.staging.staged import Staged


def with_source_names(graph: Graph, staged: Staged) -> Graph:
    """Name and order the inputs and outputs as the source does, and name each operator's layer."""
    (signature,) = graph.envelope.signatures
    input_names, output_names = dict(signature.inputs), dict(signature.outputs)
    inputs = [next(t for t in graph.inputs if t.name == input_names[name]) for name in staged.inputs]
    outputs = [next(t for t in graph.outputs if t.name == output_names[name]) for name in staged.outputs]
    graph = graph.but(inputs=tuple(inputs), outputs=tuple(outputs))
    last_layers = {graph.producer(t): layer_name(node) for t, node in zip(outputs, staged.output_nodes, strict=True)}
    graph = graph.but(operators=tuple(op.but(origin=last_layers.get(op, op.origin)) for op in graph.operators))
    names = dict(zip((*outputs, *inputs), (*staged.outputs, *staged.inputs), strict=True))
    graph = graph.substitute({tensor: tensor.but(name=name) for tensor, name in names.items()}).with_unique_names()
    signature = Signature(
        staged.signature,
        tuple(zip(staged.inputs, (tensor.name for tensor in graph.inputs), strict=True)),
        tuple(zip(staged.outputs, (tensor.name for tensor in graph.outputs), strict=True)),
    )
    return graph.but(envelope=replace(graph.envelope, signatures=(signature,), metadata=()))
