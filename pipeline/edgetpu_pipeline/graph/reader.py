""".tflite bytes -> Graph."""

import io
import math
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.files import read_bytes
from edgetpu_pipeline.graph import schema
from edgetpu_pipeline.graph.layer_names import layer_name
from edgetpu_pipeline.graph.model import Envelope, Graph, Operator, Signature
from edgetpu_pipeline.graph.schema import tflite
from edgetpu_pipeline.graph.tensor import Quantization, Sparsity, Tensor

_Code = tuple[str, str | None, int]


def is_tflite(head: bytes) -> bool:
    return head[4:8] == schema.FILE_IDENTIFIER


def load_graph(path: Path) -> Graph:
    return read_graph(read_bytes(path), str(path))


def read_graph(content: bytes, label: str = "The model") -> Graph:
    if not is_tflite(content):
        raise InputError(f"{label} is not a .tflite model.", "Give a file that a TFLite converter wrote.")
    try:
        return _read_model(content)
    except (struct.error, IndexError, KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise InputError(
            f"{label} is truncated or damaged: it starts as a .tflite model, but cannot be read to its end.",
            "Copy or export it again, and compare the sizes.",
        ) from error


def _read_model(content: bytes) -> Graph:
    model = tflite.ModelT.InitFromPackedBuf(content, 0)
    if model.externalBuffers:
        raise InputError("The model keeps its weights in other files.", "Export it with the weights inside.")
    buffers = [_buffer(buffer, content) for buffer in model.buffers or ()]
    codes = [
        (
            schema.kind_of(max(code.builtinCode, code.deprecatedBuiltinCode)),
            _text(code.customCode) or None,
            code.version,
        )
        for code in model.operatorCodes or ()
    ]
    main, *others = graphs = [_read_subgraph(subgraph, buffers, codes, content) for subgraph in model.subgraphs]
    used = {(op.kind, op.custom_code, op.version) for graph in graphs for op in graph.operators}
    envelope = Envelope(
        description=_text(model.description),
        signatures=tuple(_signature(signature, model) for signature in model.signatureDefs or ()),
        metadata=tuple((_text(entry.name), buffers[entry.buffer].tobytes()) for entry in model.metadata or ()),
        subgraphs=tuple(others),
        archive=_trailing_archive(content),
        unused_codes=tuple(code for code in codes if code not in used),
    )
    return main.but(envelope=envelope)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _items(vector: Any) -> tuple[Any, ...]:
    return () if vector is None else tuple(np.asarray(vector).tolist())


def _buffer(buffer: Any, content: bytes) -> np.ndarray:
    if buffer.offset > 1:  # Stored after the flatbuffer.
        return np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
    return np.asarray(() if buffer.data is None else buffer.data, np.uint8)


def _read_subgraph(subgraph: Any, buffers: list[np.ndarray], codes: list[_Code], content: bytes) -> Graph:
    written = {index for op in subgraph.operators or () for index in _items(op.outputs)} | {*_items(subgraph.inputs)}
    tensors = dict(
        enumerate(_tensor(raw, buffers, index in written) for index, raw in enumerate(subgraph.tensors or ()))
    )
    graph = Graph(
        inputs=tuple(tensors[index] for index in _items(subgraph.inputs)),
        outputs=tuple(tensors[index] for index in _items(subgraph.outputs)),
        operators=tuple(_operator(op, tensors, codes, content) for op in subgraph.operators or ()),
        name=_text(subgraph.name),
    )
    used = set(graph.tensors)
    return graph.but(unused_tensors=tuple(tensor for tensor in tensors.values() if tensor not in used))


def _tensor(raw: Any, buffers: list[np.ndarray], is_written: bool) -> Tensor:
    shape, dtype = _items(raw.shape), schema.DTYPES[raw.type]
    stored = buffers[raw.buffer] if raw.buffer else np.empty(0, np.uint8)
    data = None
    if stored.size or (math.prod(shape) == 0 and not is_written and not raw.isVariable):
        data = stored
        if dtype in schema.NUMPY_DTYPES:
            data = np.require(stored.view(dtype), requirements="A")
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
        custom_options = content[raw.largeCustomOptionsOffset :][: raw.largeCustomOptionsSize]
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


def _signature(raw: Any, model: Any) -> Signature:
    tensors = model.subgraphs[raw.subgraphIndex].tensors

    def pairs(entries: Any) -> tuple[tuple[str, str], ...]:
        return tuple((_text(entry.name), _text(tensors[entry.tensorIndex].name)) for entry in entries or ())

    return Signature(_text(raw.signatureKey), pairs(raw.inputs), pairs(raw.outputs), raw.subgraphIndex)


def _trailing_archive(content: bytes) -> bytes:
    """The trailing zip as one that stands alone, since its offsets may count from the start of the model."""
    standalone = io.BytesIO()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(standalone, "w") as copy:
            for member in source.infolist():
                copy.writestr(zipfile.ZipInfo(member.filename, member.date_time), source.read(member))
    except zipfile.BadZipFile:
        return b""
    return standalone.getvalue()
