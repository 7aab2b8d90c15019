"""Reads what the compiler put into a compiled file. The layout is that of libedgetpu's executable.fbs."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from flatbuffers import flexbuffers, number_types
from flatbuffers.table import Table

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Operator

CUSTOM_CODE = "edgetpu-custom-op"
_PACKAGE_KEY = "4"
_PACKAGE_IDENTIFIER = b"DWN1"

# The slots of the fields that are read, table by table.
_MIN_RUNTIME_VERSION, _MULTI_EXECUTABLE = 0, 1
_EXECUTABLES = 0
_SCRATCH_SIZE, _BITSTREAMS, _PARAMETERS, _TYPE, _CACHING_TOKEN = 4, 5, 6, 13, 14
_BITSTREAM = 0

_STAND_ALONE, _PARAMETER_CACHING, _EXECUTION_ONLY = range(3)


@dataclass(frozen=True)
class Package:
    """The program and the weights of one Edge TPU subgraph."""

    min_runtime_version: int
    cached_bytes: int  # Weights that are sent once.
    streamed_bytes: int  # Weights that are sent at every inference, as the instructions are.
    instruction_bytes: int
    scratch_bytes: int  # Activations that spill off the chip.
    caching_token: str  # Models that were compiled together share it, and so the cache.


@dataclass(frozen=True)
class CompiledModel:
    packages: tuple[Package, ...]
    cpu_op_indices: tuple[int, ...]

    @property
    def min_runtime_version(self) -> int:
        return max(package.min_runtime_version for package in self.packages)

    @property
    def cached_bytes(self) -> int:
        return sum(package.cached_bytes for package in self.packages)

    @property
    def streamed_bytes(self) -> int:
        return sum(package.streamed_bytes for package in self.packages)


def is_compiled(graph: Graph) -> bool:
    """The operator is the only sure mark: public files named *_edgetpu.tflite are not all compiled."""
    return any(op.custom_code == CUSTOM_CODE for op in graph.operators)


def read_compiled(graph: Graph) -> CompiledModel | None:
    """None if the model is not compiled."""
    if not is_compiled(graph):
        return None
    try:
        packages = tuple(_package(op) for op in graph.operators if op.custom_code == CUSTOM_CODE)
    except (struct.error, IndexError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The model has an {CUSTOM_CODE}, but the Edge TPU program in it cannot be read.",
            "Copy the file again, or compile the model again.",
        ) from error
    return CompiledModel(packages, tuple(i for i, op in enumerate(graph.operators) if op.custom_code != CUSTOM_CODE))


def _package(op: Operator) -> Package:
    content = memoryview(flexbuffers.GetRoot(op.custom_options).AsMap[_PACKAGE_KEY].AsStringBytes)
    if content[4:8] != _PACKAGE_IDENTIFIER:
        raise ValueError("not a package")
    package = _Table(content)
    listed = _Table(package.string(_MULTI_EXECUTABLE)).strings(_EXECUTABLES)
    executables = {table.number(_TYPE, number_types.Int16Flags): table for table in map(_Table, listed)}
    # The runtime prefers a stand-alone executable, and then caches nothing.
    caching = None if _STAND_ALONE in executables else executables.get(_PARAMETER_CACHING)
    main = executables.get(_STAND_ALONE) or executables[_EXECUTION_ONLY]
    return Package(
        min_runtime_version=package.number(_MIN_RUNTIME_VERSION, number_types.Int32Flags),
        cached_bytes=len(caching.string(_PARAMETERS)) if caching else 0,
        streamed_bytes=len(main.string(_PARAMETERS)),
        instruction_bytes=sum(len(chunk.string(_BITSTREAM)) for chunk in main.tables(_BITSTREAMS)),
        scratch_bytes=main.number(_SCRATCH_SIZE, number_types.Int32Flags),
        caching_token=f"{main.number(_CACHING_TOKEN, number_types.Uint64Flags):#018x}",
    )


class _Table:
    """A flatbuffer table whose fields go by slot. Without a position, it is the buffer's root.

    Strings are views, never copies: they hold the weights, and a damaged file may list one many times.
    """

    def __init__(self, content: memoryview, position: int | None = None) -> None:
        self._table = Table(content, struct.unpack_from("<I", content)[0] if position is None else position)

    def number(self, slot: int, kind: Any) -> int:
        return int(self._table.GetSlot(4 + 2 * slot, 0, kind))

    def string(self, slot: int) -> memoryview:
        offset = self._table.Offset(4 + 2 * slot)
        return self._string_at(self._table.Pos + offset) if offset else memoryview(b"")

    def strings(self, slot: int) -> Iterator[memoryview]:
        return map(self._string_at, self._elements(slot))

    def tables(self, slot: int) -> Iterator["_Table"]:
        return (_Table(self._table.Bytes, self._table.Indirect(place)) for place in self._elements(slot))

    def _elements(self, slot: int) -> range:
        if not (offset := self._table.Offset(4 + 2 * slot)):
            return range(0)
        start = self._table.Vector(offset)
        return range(start, start + 4 * self._table.VectorLen(offset), 4)

    def _string_at(self, place: int) -> memoryview:
        start = self._table.Indirect(place)
        (length,) = struct.unpack_from("<I", self._table.Bytes, start)
        if len(string := self._table.Bytes[start + 4 : start + 4 + length]) < length:
            raise ValueError("a string runs past the end")
        return string
