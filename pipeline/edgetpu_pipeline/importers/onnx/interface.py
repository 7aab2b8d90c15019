"""Applies the [source] section to an ONNX model: its inputs, their shapes, its outputs, and the nodes between them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import onnx
import onnx.inliner

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.interface import (
    DeclaredShape,
    Shape,
    choose_inputs,
    choose_outputs,
    choose_signature,
    settle_shapes,
)
from edgetpu_pipeline.importers.onnx.node import domain_of, layer_of
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support import limits

EXPORT_AGAIN = "Export the model again. onnx.checker.check_model says more about what is wrong with it."


@dataclass(frozen=True)
class Part:
    """What is used of a model. `nodes` are in an order that can be run; `types` are ONNX's codes for the inputs'."""

    model: onnx.ModelProto
    shapes: dict[str, Shape]
    types: dict[str, int]
    outputs: tuple[str, ...]
    nodes: tuple[onnx.NodeProto, ...]

    @property
    def opsets(self) -> dict[str, int]:
        return opsets_of(self.model)


def select_part(model: onnx.ModelProto, section: SourceSection) -> Part:
    """Any computed tensor can become an input or an output."""
    if section.signature:
        choose_signature([], section.signature)
    _check_readable(model)
    model = _with_functions_inlined(model)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    given = [value.name for value in graph.input if value.name not in weights]
    computed = [name for node in graph.node for name in node.output if name]
    outputs = [value.name for value in graph.output]
    outputs = list(choose_outputs([*outputs, *_among(section.outputs, computed)], section.outputs))
    inputs = choose_inputs([*given, *_among(section.inputs, computed)], section.inputs)
    nodes = _nodes_for(outputs, graph.node, {*inputs, *weights})
    used = {*outputs, *(name for node in nodes for name in names_read(node))}
    if not used.intersection(inputs):
        raise InputError("The model's outputs depend on no input.", "Export it with its inputs as arguments.")
    declared = {value.name: value.type for value in (*graph.value_info, *graph.input)}
    types = {name: _tensor_type(name, declared.get(name)) for name in inputs if name in used}
    asked = {name: shape for name, shape in section.input_shapes.items() if name in types or name not in inputs}
    shapes = settle_shapes({name: _declared_shape(each) for name, each in types.items()}, asked, section.size)
    for name, shape in shapes.items():
        limits.check_shape(shape, f"The input {name!r}")
    return Part(model, shapes, {name: each.elem_type for name, each in types.items()}, tuple(outputs), nodes)


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {"": 1} | {domain_of(each): each.version for each in model.opset_import}


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and what its branches take from outside."""
    return [*filter(None, node.input), *(name for each in node.attribute for name in _captured(each.g))]


def _captured(branch: onnx.GraphProto) -> Iterator[str]:
    own = {value.name for value in (*branch.input, *branch.initializer)}
    own.update(name for node in branch.node for name in node.output)
    read = (*(name for node in branch.node for name in names_read(node)), *(value.name for value in branch.output))
    return (name for name in read if name not in own)


def _check_readable(model: onnx.ModelProto) -> None:
    if model.graph.sparse_initializer:
        raise InputError("The model stores sparse weights, which are not read.", "Save it with dense ones.")
    if (opset := opsets_of(model)[""]) > (newest := onnx.defs.onnx_opset_version()):
        raise InputError(
            f"The model has opset {opset}, and this onnx package knows the operators up to opset {newest}.",
            f"Update the package, or export the model with opset {newest} or an older one.",
        )


def _with_functions_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model, convert_version=True)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"The model's functions cannot be expanded: {error}", EXPORT_AGAIN) from error


def _among(names: Iterable[str], known: Sequence[str]) -> list[str]:
    return [name for name in names if name in known]


def _nodes_for(outputs: Sequence[str], nodes: Sequence[onnx.NodeProto], known: set[str]) -> tuple[onnx.NodeProto, ...]:
    """The nodes that `outputs` need. They keep their order, unless an editor has left it wrong."""
    writers = {name: index for index, node in enumerate(nodes) for name in node.output if name not in known}
    needs: dict[int, list[int]] = {}
    pending = [(name, "an output") for name in outputs]
    while pending:
        name, reader = pending.pop()
        if name not in known and name not in writers:
            raise InputError(f"Nothing in the model computes {name!r}, which {reader} needs.", EXPORT_AGAIN)
        if name in writers and (index := writers[name]) not in needs:
            read = names_read(nodes[index])
            needs[index] = [writers[each] for each in read if each in writers]
            pending += [(each, layer_of(nodes[index])) for each in read]
    in_order = all(earlier < index for index, earlier_ones in needs.items() for earlier in earlier_ones)
    try:
        return tuple(nodes[index] for index in (sorted(needs) if in_order else TopologicalSorter(needs).static_order()))
    except CycleError as error:
        raise InputError(f"The model has a cycle through {layer_of(nodes[error.args[1][0]])}.", EXPORT_AGAIN) from error


def _tensor_type(name: str, declared: onnx.TypeProto | None) -> onnx.TypeProto.Tensor:
    if declared is None:
        return onnx.TypeProto.Tensor(elem_type=onnx.TensorProto.FLOAT)
    if not declared.HasField("tensor_type"):
        raise InputError(f"The input {name!r} is not a tensor.", "Export the model with one input for each tensor.")
    return declared.tensor_type


def _declared_shape(tensor: onnx.TypeProto.Tensor) -> DeclaredShape:
    if not tensor.HasField("shape"):
        return None
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
