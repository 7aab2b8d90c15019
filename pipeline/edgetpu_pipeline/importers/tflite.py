"""Applies the [source] section to a .tflite: its signature, inputs, outputs and input shapes."""

from dataclasses import replace

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.importers.interface import (
    choose_inputs,
    choose_outputs,
    choose_signature,
    declared_shape,
    settle_shapes,
)
from edgetpu_pipeline.importers.loops import without_unused_subgraphs
from edgetpu_pipeline.importers.static_shapes import with_static_shapes
from edgetpu_pipeline.recipe.source import SourceSection


def select_interface(graph: Graph, options: SourceSection) -> Graph:
    if any(op.custom_code == "edgetpu-custom-op" for op in graph.operators):
        raise InputError(
            "The model is already compiled for the Edge TPU, and its layers cannot be read back.",
            "Build from the file that went into the compiler. `inspect` reads a compiled one.",
        )
    graph = _with_signature(graph, options.signature)
    if not graph.inputs or not graph.outputs:
        raise InputError("The model has no inputs, or no outputs.", "Export it again.")
    if options.inputs:
        inputs = _by_public_name(graph, graph.inputs)
        graph = graph.but(inputs=tuple(inputs[name] for name in choose_inputs(list(inputs), options.inputs)))
    if options.outputs:
        graph = _ending_at(graph, options.outputs)
    return _with_input_shapes(graph, options)


def _with_signature(graph: Graph, asked: str | None) -> Graph:
    signatures = {signature.key: signature for signature in graph.envelope.signatures}
    if asked is None and len(signatures) < 2:
        return graph
    chosen = signatures[choose_signature(list(signatures), asked)]
    main = (graph, *graph.envelope.subgraphs)[chosen.subgraph]
    envelope = replace(graph.envelope, signatures=(replace(chosen, subgraph=0),))
    return without_unused_subgraphs(main.but(envelope=envelope))


def _by_public_name(graph: Graph, tensors: tuple[Tensor, ...]) -> dict[str, Tensor]:
    return {graph.public_name(tensor): tensor for tensor in tensors}


def _ending_at(graph: Graph, names: tuple[str, ...]) -> Graph:
    """Any computed tensor can become an output."""
    outputs = _by_public_name(graph, graph.outputs)
    outputs = {t.name: t for op in graph.operators for t in op.outputs if t.name in names} | outputs
    return graph.but(outputs=tuple(outputs[name] for name in choose_outputs(list(outputs), names))).pruned()


def _with_input_shapes(graph: Graph, options: SourceSection) -> Graph:
    inputs = _by_public_name(graph, graph.inputs)
    declared = {name: declared_shape(tensor.shape_signature or tensor.shape) for name, tensor in inputs.items()}
    public = {tensor.name: name for name, tensor in inputs.items() if tensor.name not in inputs}
    asked = {public.get(name, name): shape for name, shape in options.input_shapes.items()}
    shapes = {inputs[name]: shape for name, shape in settle_shapes(declared, asked, options.size).items()}
    return with_static_shapes(graph, {tensor: shape for tensor, shape in shapes.items() if shape != tensor.shape})
