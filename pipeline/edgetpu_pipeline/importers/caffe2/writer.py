"""Writes the ONNX graph, and knows each blob's shape, qparams and layout meanwhile."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgetpu_pipeline.graph import Quantization
from edgetpu_pipeline.importers.interface import Shape
from edgetpu_pipeline.support import limits

OPSET = 13
_IR_VERSION = 7
Axes = tuple[int, ...]
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass(frozen=True)
class Blob:
    """A value as Caffe2 sees it: the ONNX tensor `name` with its axes taken in the order `axes`, or else `data`.

    ONNX's layers are NCHW and Caffe2's Int8 layers NHWC, so a change of layout only changes `axes`. A Transpose is
    written once an operator needs another order. With a `qparams`, the tensor holds real values that lie on it, and
    `data` the stored integers.
    """

    name: str
    shape: Shape
    axes: Axes
    qparams: Quantization | None = None
    data: np.ndarray | None = None

    @classmethod
    def plain(cls, name: str, shape: Shape, qparams: Quantization | None = None) -> "Blob":
        return cls(name, shape, tuple(range(len(shape))), qparams)

    @classmethod
    def constant(cls, name: str, data: np.ndarray, qparams: Quantization | None = None) -> "Blob":
        return replace(cls.plain(name, data.shape, qparams), data=data)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def transposed(self, order: Sequence[int]) -> "Blob":
        if sorted(order) != list(range(self.rank)):
            raise ValueError(f"it needs {len(order)} axes in {self.name!r}, whose shape is {self.shape}")
        if self.data is not None:
            return Blob.constant(self.name, self.data.transpose(order), self.qparams)
        return replace(self, shape=tuple(self.shape[i] for i in order), axes=tuple(self.axes[i] for i in order))

    def in_float(self) -> "Blob":
        if self.data is not None and self.qparams:
            return Blob.constant(self.name, self.qparams.dequantize(self.data))
        return replace(self, qparams=None)


Operand = Blob | np.ndarray | None  # An array is a setting, such as a new shape, and None an input that is left out.


class Writer:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.layer = ""  # New nodes and tensors are named after it.
        self._graph = onnx.GraphProto(name="caffe2")
        self._types: dict[str, onnx.TypeProto] = {}
        self._taken = set(reserved)
        self._repeats: Counter[str] = Counter()
        self._stored_bytes = 0

    def add_input(self, name: str, shape: Shape) -> Blob:
        self._graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        self._types[name] = self._graph.input[-1].type
        return Blob.plain(name, shape)

    def add_output(self, name: str, blob: Blob) -> None:
        self.layer = name
        tensor = self._tensor(blob)
        if any(name == entry.name for entry in self._graph.input):  # The net overwrites its input.
            name = self._fresh(f"{name}_output")
        self._graph.node.append(helper.make_node("Identity", [tensor], [name], self._fresh(f"{name}/Identity")))
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, blob.shape))

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="caffe2")

    def apply(self, kind: str, *operands: Operand, **attributes: Any) -> Blob:
        """An ONNX operator on blobs as Caffe2 sees them. Its result is not rounded."""
        settings = {index: operand for index, operand in enumerate(operands) if isinstance(operand, np.ndarray)}
        inputs = [self._tensor(operand) for operand in operands]
        known = {inputs[index]: numpy_helper.from_array(values) for index, values in settings.items()}
        return self._node(kind, inputs, attributes, known)

    def move(self, kind: str, blob: Blob, *settings: Operand, **attributes: Any) -> Blob:
        """An operator that only picks or moves values, and so keeps their qparams."""
        return self.rounded(self.apply(kind, blob, *settings, **attributes), blob.qparams)

    def elementwise(self, kind: str, *blobs: Blob, axis: int | None = None, **attributes: Any) -> Blob:
        """An operator that works in any layout, on blobs of one rank. It takes that of the first computed one."""
        axes = next((blob for blob in blobs if blob.data is None), blobs[0]).axes
        if axis is not None:
            attributes["axis"] = axes[axis]
        return self.apply(kind, *(blob.transposed(_inverse(axes)) for blob in blobs), **attributes).transposed(axes)

    def reshaped(self, blob: Blob, shape: Sequence[int]) -> Blob:
        if tuple(shape) == blob.shape:
            return blob
        if blob.data is not None:
            return Blob.constant(blob.name, blob.data.reshape(shape), blob.qparams)
        return self.move("Reshape", blob, np.array(shape, np.int64))

    def rounded(self, blob: Blob, qparams: Quantization | None) -> Blob:
        """The blob, rounded to uint8 with these qparams: a QuantizeLinear and a DequantizeLinear."""
        if qparams is None:
            return blob
        if (values := blob.in_float().data) is not None:
            return Blob.constant(blob.name, qparams.quantize(values, "uint8"), qparams)
        parameters = self._parameters(qparams, np.dtype(np.uint8))
        stored = self._node("QuantizeLinear", [blob.name, *parameters])
        return replace(blob, name=self._node("DequantizeLinear", [stored.name, *parameters]).name, qparams=qparams)

    def _tensor(self, operand: Operand) -> str:
        """The name of an ONNX tensor that has the operand's own shape."""
        if operand is None:
            return ""
        if isinstance(operand, np.ndarray):
            return self._initializer(f"{self.layer}/setting", operand)
        if operand.data is not None:
            if operand.qparams is None:
                return self._initializer(operand.name, operand.data.astype(np.float32))
            stored = self._initializer(operand.name, operand.data)
            return self._node("DequantizeLinear", [stored, *self._parameters(operand.qparams, operand.data.dtype)]).name
        if operand.axes == tuple(range(operand.rank)):
            return operand.name
        return self.rounded(self._node("Transpose", [operand.name], {"perm": operand.axes}), operand.qparams).name

    def _parameters(self, qparams: Quantization, dtype: np.dtype) -> list[str]:
        return [
            self._initializer(f"{self.layer}/scale", np.array(qparams.scale, np.float32)),
            self._initializer(f"{self.layer}/zero_point", np.array(qparams.zero_point, dtype)),
        ]

    def _initializer(self, name: str, values: np.ndarray) -> str:
        self._stored_bytes += values.nbytes
        limits.MODEL_SIZE.check(self._stored_bytes, "The model, once its tensors are filled,")
        tensor = numpy_helper.from_array(values, self._fresh(name))
        self._graph.initializer.append(tensor)
        self._types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, values.shape)
        return tensor.name

    def _node(self, kind: str, inputs: list[str], attributes: dict | None = None, known: dict | None = None) -> Blob:
        """ONNX's own inference gives the shape, and objects to operands that do not fit."""
        name = self._fresh(f"{self.layer}/{kind}")
        node = helper.make_node(kind, inputs, [name], name, **(attributes or {}))
        types = {tensor: self._types[tensor] for tensor in inputs if tensor}
        inferred = onnx.shape_inference.infer_node_outputs(onnx.defs.get_schema(kind, OPSET), node, types, known)
        self._types[name] = inferred[name]
        shape = tuple(size.dim_value for size in inferred[name].tensor_type.shape.dim)
        if min(shape, default=0) < 1:
            raise ValueError(f"its result would have the shape {shape}")
        limits.check_shape(shape, f"The result of {self.layer!r}")
        self._graph.node.append(node)
        return Blob.plain(name, shape)

    def _fresh(self, wanted: str) -> str:
        """Caffe2 writes to a blob many times, and ONNX to a name once."""
        name = wanted
        while not name or name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


def _inverse(axes: Axes) -> Axes:
    return tuple(axes.index(axis) for axis in range(len(axes)))
