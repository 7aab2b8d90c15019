""".tflite bytes -> Graph."""

import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import schema
from edgetpu_pipeline.graph.attachments import attached_archive
from edgetpu_pipeline.graph.layer_names import layer_name
from edgetpu_pipeline.graph.model import Envelope, Graph, Operator, Signature
from edgetpu_pipeline.graph.schema import tflite
from edgetpu_pipeline.graph.tensor import Quantization, Sparsity, Tensor
from edgetpu_pipeline.graph.unpacking import unpack_model
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import read_bytes

_Code = tuple[str, str | None, int]
_WIDEST_NUMBER = 8  # In bytes.


def is_tflite(head: bytes) -> bool:
    return head[4:8] == schema.FILE_IDENTIFIER


def load_graph(path: Path) -> Graph:
    limits.MODEL_SIZE.check_file(path)
    return read_graph(read_bytes(path), str(path))


def read_graph(content: bytes, label: str = "The model") -> Graph:
    if not is_tflite(content):
        raise InputError(f"{label} is not a .tflite model.", "Give a file that a TFLite converter wrote.")
    try:
        graph = _read_model(content, label)
    except (struct.error, IndexError, KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise InputError(
            f"{label} is truncated or damaged: it starts as a .tflite model, but cannot be read to its end.",
            "Copy or export it again, and compare the sizes.",
        ) from error
    check_limits(graph, label)
    return graph


def _read_model(content: bytes, label: str) -> Graph:
    model = unpack_model(content, label)
    if model.externalBuffers:
        raise InputError("The model keeps its weights in other files.", "Export it with the weights inside.")
    buffers = [_buffer(buffer, content) for buffer in model.buffers]
    codes = [
        (
            schema.kind_of(max(code.builtinCode, code.deprecatedBuiltinCode)),
            _text(code.customCode) or None,
            code.version,
        )
        for code in model.operatorCodes
    ]
    main, *others = graphs = [_read_subgraph(subgraph, buffers, codes, content) for subgraph in model.subgraphs]
    used = {(op.kind, op.custom_code, op.version) for graph in graphs for op in graph.operators}
    names = [[_text(tensor.name) for tensor in subgraph.tensors] for subgraph in model.subgraphs]
    envelope = Envelope(
        description=_text(model.description),
        signatures=tuple(_signature(raw, names[raw.subgraphIndex]) for raw in model.signatureDefs),
        metadata=tuple((_text(entry.name), buffers[entry.buffer].tobytes()) for entry in model.metadata),
        subgraphs=tuple(others),
        archive=attached_archive(content, label),
        unused_codes=tuple(code for code in codes if code not in used),
    )
    return main.but(envelope=envelope)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _items(vector: Any) -> tuple[Any, ...]:
    return () if vector is None else tuple(np.asarray(vector).tolist())


def _buffer(buffer: Any, content: bytes) -> np.ndarray:
    """A view of the file, unless the weights in it are not aligned. Many tensors may share it."""
    if buffer.offset > 1:  # Stored after the flatbuffer.
        stored = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
    else:
        stored = np.asarray(() if buffer.data is None else buffer.data, np.uint8)
    return stored.copy() if stored.ctypes.data % _WIDEST_NUMBER else stored


def _read_subgraph(subgraph: Any, buffers: list[np.ndarray], codes: list[_Code], content: bytes) -> Graph:
    results = [index for op in subgraph.operators for index in _items(op.outputs)]
    if len(set(results)) < len(results):
        raise ValueError("two operators write one tensor")
    written = {*results, *subgraph.inputs}
    tensors = dict(enumerate(_tensor(raw, buffers, index in written) for index, raw in enumerate(subgraph.tensors)))
    graph = Graph(
        inputs=tuple(tensors[index] for index in subgraph.inputs),
        outputs=tuple(tensors[index] for index in subgraph.outputs),
        operators=tuple(_operator(op, tensors, codes, content) for op in subgraph.operators),
        name=_text(subgraph.name),
    )
    used = set(graph.tensors)
    return graph.but(unused_tensors=tuple(tensor for tensor in tensors.values() if tensor not in used))


def _tensor(raw: Any, buffers: list[np.ndarray], is_written: bool) -> Tensor:
    shape, dtype = _items(raw.shape), schema.DTYPES[raw.type]
    limits.TENSOR_RANK.check(len(shape), f"The tensor {_text(raw.name)[:200]!r}")
    stored = buffers[raw.buffer] if raw.buffer else np.empty(0, np.uint8)
    data = None
    if stored.size or (math.prod(shape) == 0 and not is_written and not raw.isVariable):
        data = stored
        if dtype in schema.NUMPY_DTYPES:
            data = stored.view(dtype)
            data = data if raw.sparsity else data.reshape(shape)
    quantization = recorded_range = None
    if parameters := raw.quantization:
        if scales := _items(parameters.scale):
            zero_points = np.broadcast_to(_items(parameters.zeroPoint) or 0, len(scales))
            quantization = Quantization(scales, tuple(zero_points), parameters.quantizedDimension)
        if _items(parameters.min):
            recorded_range = (_items(parameters.min), _items(parameters.max))
    return Tensor(
        name=_text(raw.name),
        shape=shape,
        dtype=dtype,
        quantization=quantization,
        data=data,
        shape_signature=_items(raw.shapeSignature) or None,
        is_variable=bool(raw.isVariable),
        sparsity=_sparsity(raw.sparsity) if raw.sparsity else None,
        recorded_range=recorded_range,
    )


def _sparsity(raw: Any) -> Sparsity:
    dimensions = tuple(
        dimension.denseSize
        if dimension.format == tflite.DimensionType.DENSE
        else (np.asarray(dimension.arraySegments.values), np.asarray(dimension.arrayIndices.values))
        for dimension in raw.dimMetadata
    )
    return Sparsity(_items(raw.traversalOrder), _items(raw.blockMap), dimensions)


def _operator(raw: Any, tensors: dict[int, Tensor], codes: list[_Code], content: bytes) -> Operator:
    kind, custom_code, version = codes[raw.opcodeIndex]
    outputs = tuple(tensors[index] for index in _items(raw.outputs))
    defaults = schema.default_options(kind)
    table = raw.builtinOptions or raw.builtinOptions2
    # Interpreters ignore a table of the wrong type, and old converters did write some.
    matches = type(table).__name__ == f"{schema.options_table(kind)}T"
    if raw.largeCustomOptionsOffset > 1:
        custom_options = bytes(memoryview(content)[raw.largeCustomOptionsOffset :][: raw.largeCustomOptionsSize])
    else:
        custom_options = b"" if raw.customOptions is None else bytes(raw.customOptions)
    return Operator(
        kind=kind,
        inputs=tuple(None if index == -1 else tensors[index] for index in _items(raw.inputs)),
        outputs=outputs,
        options=schema.options_from(table) if matches else dict(defaults),
        origin=layer_name(outputs[0].name) if outputs else "",
        version=version,
        custom_code=custom_code,
        custom_options=custom_options,
        intermediates=tuple(tensors[index] for index in _items(raw.intermediates)),
        mutating_inputs=_items(raw.mutatingVariableInputs),
    )


def _signature(raw: Any, tensor_names: list[str]) -> Signature:
    def pairs(entries: Any) -> tuple[tuple[str, str], ...]:
        return tuple((_text(entry.name), tensor_names[entry.tensorIndex]) for entry in entries)

    return Signature(_text(raw.signatureKey), pairs(raw.inputs), pairs(raw.outputs), raw.subgraphIndex)


def check_limits(graph: Graph, label: str = "The model") -> None:
    """Refuse a graph that is past the limits, before anything is computed or allocated for it."""
    graphs = (graph, *graph.envelope.subgraphs)
    limits.SUBGRAPHS.check(len(graphs), label)
    limits.OPERATORS.check(sum(len(each.operators) for each in graphs), label)
    limits.TENSORS.check(sum(len(each.tensors) for each in graphs), label)
    for each in graphs:
        for tensor in each.tensors:
            limits.check_shape(tensor.shape, f"The tensor {tensor.name[:200]!r}")
    weights = (tensor.data for each in graphs for tensor in each.tensors if tensor.data is not None)
    limits.MODEL_SIZE.check(sum(data.nbytes for data in weights), f"{label}, with all its weights written out,")
    _check_calls(graphs, label)


def _check_calls(graphs: Sequence[Graph], label: str) -> None:
    """Loops and branches call subgraphs. One that calls itself nests without end."""
    callees = [set(_called_by(graph)) for graph in graphs]
    if any(not 0 <= index < len(graphs) for called in callees for index in called):
        raise InputError(f"{label} is damaged: it calls a subgraph that it does not hold.", "Export it again.")
    level, depth = set(range(len(graphs))), 0
    while level := {index for caller in level for index in callees[caller]}:
        depth += 1
        limits.NESTING.check(depth, f"{label}, with its subgraphs,")


def _called_by(graph: Graph) -> Iterator[int]:
    for op in graph.operators:
        yield from (index for name, index in op.options.items() if "subgraph" in name and isinstance(index, int))
