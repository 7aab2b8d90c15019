"""An ONNX model as a graph with static shapes, and with the source's names, order and layout at its ends.

Each node is translated by itself, so a convolution comes with a transpose on either side. The clean-ups then choose
the layouts over the whole graph, which removes them.
"""

from dataclasses import replace

import onnx

import edgetpu_pipeline.importers.onnx.operators  # These two fill the table of handlers.
import edgetpu_pipeline.importers.onnx.quantized.operators  # noqa: F401
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Envelope, Graph, Signature, Tensor
from edgetpu_pipeline.importers.onnx.constants import dtype_of
from edgetpu_pipeline.importers.onnx.emitter import SEQUENCE, Emitter
from edgetpu_pipeline.importers.onnx.interface import Part, select_part
from edgetpu_pipeline.importers.onnx.refusals import ends_before, refusal_error
from edgetpu_pipeline.importers.onnx.walk import Walk
from edgetpu_pipeline.importers.suppression import head_of
from edgetpu_pipeline.recipe.source import SourceSection

_INPUT_TYPES = ("float32", "uint8", "int8", "int16", "int32", "int64", "bool")
_SUPPRESSING = ("NonMaxSuppression", "EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT")


def convert_onnx(model: onnx.ModelProto, section: SourceSection) -> Graph:
    part = select_part(model, section)
    walk = Walk(part.opsets, part.outputs)
    inputs = [_input(name, part, walk) for name in part.shapes]
    walk.run(part.model.graph, part.nodes)
    if walk.refusals:
        if section.outputs or not (ends := _before_suppression(part, walk)):
            raise refusal_error(walk.refusals, part, walk.values)
        part = replace(part, outputs=ends)
    outputs: list[Tensor] = []
    for name in part.outputs:
        outputs.append(_output(name, part, walk, taken=[*inputs, *outputs]))
    graph = Graph(tuple(inputs), tuple(outputs), tuple(walk.operators)).pruned()
    if any(tensor.dtype == SEQUENCE for tensor in graph.tensors):
        raise InputError("The model gives a list where a tensor is needed.", "Return the list's tensors one by one.")
    return _with_source_names(graph, part, walk)


def _before_suppression(part: Part, walk: Walk) -> tuple[str, ...]:
    """The outputs that are left without the NMS at the model's end, and what was refused along with it."""
    if not any(node.op_type in _SUPPRESSING for node in part.nodes):
        return ()
    ends = ends_before(walk.refusals, part, walk.values)
    kept = [name for name in ends if name in part.outputs]
    names = {tensor: name for name, tensor in reversed(walk.values.items())}
    read = [walk.values[name] for name in ends if name not in kept]
    head = head_of(read, Graph((), (), tuple(walk.operators)), allowed=names)
    return tuple(dict.fromkeys((*(names[tensor] for tensor in head), *kept)))


def _input(name: str, part: Part, walk: Walk) -> Tensor:
    known = part.types[name] in onnx.helper.get_all_tensor_dtypes()
    dtype = dtype_of(part.types[name]) if known else "unknown"
    if dtype not in _INPUT_TYPES:
        raise InputError(f"The input {name!r} has the type {dtype}.", "Export the model with an input of floats.")
    tensor, new = Tensor(name, part.shapes[name], dtype), Emitter(name)
    walk.values[name] = new.cast(tensor, "int32") if dtype == "int64" else tensor
    walk.operators += new.operators
    return tensor


def _output(name: str, part: Part, walk: Walk, taken: list[Tensor]) -> Tensor:
    """Each output needs an operator of its own, and has the type that the model declares."""
    tensor, new = walk.values[name], Emitter(name)
    if not tensor.size:
        raise InputError(f"The output {name!r} is empty.", "Choose the other outputs with --outputs.")
    if tensor.is_constant or tensor in taken:
        copy = Builder(name)
        tensor = copy.reshape(tensor, tensor.shape)
        walk.operators += copy.operators
    declared = {value.name: value.type.tensor_type.elem_type for value in part.model.graph.output}
    if tensor.dtype == "int32" and declared.get(name) == onnx.TensorProto.INT64:
        tensor = new.cast(tensor, "int64")
    walk.operators += new.operators
    return tensor


def _with_source_names(graph: Graph, part: Part, walk: Walk) -> Graph:
    names = {tensor: name for name, tensor in reversed(walk.values.items()) if not tensor.is_constant}
    names |= zip((*graph.inputs, *graph.outputs), (*part.shapes, *part.outputs), strict=True)
    graph = graph.substitute({tensor: tensor.but(name=name) for tensor, name in names.items()}).with_unique_names()
    signature = Signature(
        inputs=tuple(zip(part.shapes, (tensor.name for tensor in graph.inputs), strict=True)),
        outputs=tuple(zip(part.outputs, (tensor.name for tensor in graph.outputs), strict=True)),
    )
    return graph.but(envelope=Envelope(signatures=(signature,)))
