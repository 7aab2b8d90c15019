"""Graph -> .tflite bytes. The same graph always gives the same bytes."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from edgetpu_pipeline.graph import schema
from edgetpu_pipeline.graph.attachments import with_attached
from edgetpu_pipeline.graph.model import Graph, Operator, Signature
from edgetpu_pipeline.graph.schema import tflite
from edgetpu_pipeline.graph.tensor import Sparsity, Tensor

_SCHEMA_VERSION = 3
_BUFFER_ALIGNMENT = 16
_LAST_ONE_BYTE_CODE = 127


class _Buffer:
    """Always inline, as old runtimes need. The generated class neglects alignment, and copies the weights thrice."""

    def __init__(self, content: memoryview) -> None:
        self.content = content

    def Pack(self, builder: flatbuffers.Builder) -> int:
        vector = None
        if size := len(self.content):
            builder.StartVector(1, size, _BUFFER_ALIGNMENT)
            builder.head -= size
            memoryview(builder.Bytes)[builder.head : builder.head + size] = self.content
            vector = builder.EndVector()
        tflite.BufferStart(builder)
        if vector is not None:
            tflite.BufferAddData(builder, vector)
        return tflite.BufferEnd(builder)


class _Tables:
    """The buffers and operator codes that all subgraphs share, each numbered on first use."""

    def __init__(self) -> None:
        self.buffers = [memoryview(b"")]
        self.codes: dict[tuple[str, str | None, int], int] = {}

    def buffer(self, content: bytes | memoryview) -> int:
        self.buffers.append(memoryview(content))
        return len(self.buffers) - 1

    def code(self, kind: str, custom_code: str | None, version: int) -> int:
        return self.codes.setdefault((kind, custom_code, version), len(self.codes))


def write_graph(graph: Graph) -> bytes:
    envelope, tables = graph.envelope, _Tables()
    graphs = (graph, *envelope.subgraphs)
    model = tflite.ModelT()
    model.version = _SCHEMA_VERSION
    model.description = envelope.description or None
    model.subgraphs = [_subgraph(subgraph, tables) for subgraph in graphs]
    model.metadata = [tflite.MetadataT(name, tables.buffer(content)) for name, content in envelope.metadata] or None
    model.signatureDefs = [_signature(entry, graphs[entry.subgraph]) for entry in envelope.signatures] or None
    for code in envelope.unused_codes:
        tables.code(*code)
    model.operatorCodes = [_operator_code(*code) for code in tables.codes]
    model.buffers = [_Buffer(content) for content in tables.buffers]
    builder = flatbuffers.Builder(sum(map(len, tables.buffers)) + 512 * len(graph.tensors) + 1024)
    builder.Finish(model.Pack(builder), schema.FILE_IDENTIFIER)
    return with_attached(bytes(memoryview(builder.Bytes)[builder.head :]), envelope.archive)


def _operator_code(kind: str, custom_code: str | None, version: int) -> Any:
    code = tflite.OperatorCodeT()
    code.builtinCode = schema.builtin_code(kind)
    code.deprecatedBuiltinCode = min(code.builtinCode, _LAST_ONE_BYTE_CODE)
    code.customCode, code.version = custom_code, version
    return code


def _subgraph(graph: Graph, tables: _Tables) -> Any:
    indices: dict[Tensor | None, int] = {None: -1} | {tensor: index for index, tensor in enumerate(graph.tensors)}
    subgraph = tflite.SubGraphT()
    subgraph.name = graph.name
    subgraph.tensors = [_tensor(tensor, tables) for tensor in graph.tensors]
    subgraph.inputs = [indices[tensor] for tensor in graph.inputs]
    subgraph.outputs = [indices[tensor] for tensor in graph.outputs]
    subgraph.operators = [_operator(op, indices, tables) for op in graph.operators]
    return subgraph


def _tensor(tensor: Tensor, tables: _Tables) -> Any:
    raw = tflite.TensorT()
    raw.name, raw.shape, raw.type = tensor.name, list(tensor.shape), schema.DTYPE_CODES[tensor.dtype]
    raw.shapeSignature = list(tensor.shape_signature) if tensor.shape_signature else None
    raw.isVariable, raw.hasRank = tensor.is_variable, True
    raw.sparsity = _sparsity(tensor.sparsity) if tensor.sparsity else None
    if tensor.data is not None:
        if tensor.dtype in schema.NUMPY_DTYPES and tensor.data.dtype != tensor.dtype:
            raise TypeError(f"{tensor.name} is {tensor.dtype}, but holds {tensor.data.dtype}")
        raw.buffer = tables.buffer(np.ravel(tensor.data).view(np.uint8).data)
    # Converters give every tensor this table, and some readers count on it.
    raw.quantization = tflite.QuantizationParametersT()
    if tensor.quantization:
        raw.quantization.scale = np.array(tensor.quantization.scales, np.float32)
        raw.quantization.zeroPoint = np.array(tensor.quantization.zero_points, np.int64)
        raw.quantization.quantizedDimension = tensor.quantization.axis
    if tensor.recorded_range:
        raw.quantization.min, raw.quantization.max = map(list, tensor.recorded_range)
    return raw


def _sparsity(sparsity: Sparsity) -> Any:
    dimensions = []
    for dimension in sparsity.dimensions:
        raw = tflite.DimensionMetadataT()
        if isinstance(dimension, int):
            raw.format, raw.denseSize = tflite.DimensionType.DENSE, dimension
        else:
            raw.format = tflite.DimensionType.SPARSE_CSR
            raw.arraySegmentsType = raw.arrayIndicesType = tflite.SparseIndexVector.Int32Vector
            raw.arraySegments, raw.arrayIndices = (tflite.Int32VectorT(part.astype(np.int32)) for part in dimension)
        dimensions.append(raw)
    return tflite.SparsityParametersT(list(sparsity.traversal_order), list(sparsity.block_map), dimensions)


def _operator(op: Operator, indices: dict[Tensor | None, int], tables: _Tables) -> Any:
    raw = tflite.OperatorT()
    raw.opcodeIndex = tables.code(op.kind, op.custom_code, op.version)
    raw.inputs = [indices[tensor] for tensor in op.inputs]
    raw.outputs = [indices[tensor] for tensor in op.outputs]
    raw.intermediates = [indices[tensor] for tensor in op.intermediates] or None
    raw.mutatingVariableInputs = list(op.mutating_inputs) or None
    raw.customOptions = np.frombuffer(op.custom_options, np.uint8) if op.custom_options else None
    table = schema.options_table(op.kind)
    # Old interpreters reject a RESHAPE whose options are there but hold no shape.
    if table and (op.options or op.kind != "RESHAPE"):
        options = schema.table_from(table, op.options)
        if hasattr(tflite.BuiltinOptions, table):
            raw.builtinOptionsType, raw.builtinOptions = getattr(tflite.BuiltinOptions, table), options
        else:
            raw.builtinOptions2Type, raw.builtinOptions2 = getattr(tflite.BuiltinOptions2, table), options
    return raw


def _signature(signature: Signature, graph: Graph) -> Any:
    def entries(pairs: Sequence[tuple[str, str]], tensors: Sequence[Tensor]) -> list[Any]:
        indices = {tensor.name: graph.tensors.index(tensor) for tensor in tensors}
        named = {name for _, name in pairs}
        complete = (*pairs, *((name, name) for name in indices if name not in named))
        return [tflite.TensorMapT(public, indices[name]) for public, name in complete if name in indices]

    inputs, outputs = entries(signature.inputs, graph.inputs), entries(signature.outputs, graph.outputs)
    return tflite.SignatureDefT(inputs, outputs, signature.key, signature.subgraph)
