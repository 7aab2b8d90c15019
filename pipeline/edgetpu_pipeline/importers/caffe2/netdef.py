"""Reads a NetDef, binary or text, with a descriptor of just the fields that inference needs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers import protobufs
from edgetpu_pipeline.support import limits

_Field = descriptor_pb2.FieldDescriptorProto

# Field numbers as in caffe2.proto; `*` marks a repeated field. Names are bytes, since nothing makes them UTF-8.
_MESSAGES = {
    "NetDef": {"op": (2, "OperatorDef*"), "external_output": (8, "bytes*")},
    "OperatorDef": {
        "input": (1, "bytes*"),
        "output": (2, "bytes*"),
        "type": (4, "bytes"),
        "arg": (5, "Argument*"),
        "engine": (7, "bytes"),
    },
    "Argument": {
        "name": (1, "bytes"),
        "f": (2, "float"),
        "i": (3, "int64"),
        "s": (4, "bytes"),
        "floats": (5, "float*"),
        "ints": (6, "int64*"),
    },
}
_SCALARS = {"bytes": _Field.TYPE_BYTES, "float": _Field.TYPE_FLOAT, "int64": _Field.TYPE_INT64}
_TYPE_NAME = re.compile(r"(?P<int8>Int8)?(?P<kind>.+?)(2D)?(?P<relu>(?<!Leaky)(?<!P)Relu)?", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Op:
    """One operator. A `type` such as Int8ConvRelu has the `kind` Conv, and both `is_int8` and `has_relu`."""

    type: str
    kind: str
    is_int8: bool
    has_relu: bool
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    arguments: Mapping[str, Any]
    engine: str

    @property
    def layer(self) -> str:
        """Operators are rarely named, so each goes by the blob that it writes."""
        return self.outputs[0] if self.outputs else self.type

    @property
    def is_dnnlowp(self) -> bool:
        """Caffe2 has two sets of Int8 kernels, which differ in places: QNNPACK by default, and this one for servers."""
        return "DNNLOWP" in self.engine

    @property
    def channels_last(self) -> bool:
        return self.text("order").upper() == "NHWC"

    def integer(self, name: str, default: int) -> int:
        return self._single(name, "i", default)

    def real(self, name: str, default: float) -> float:
        return self._single(name, "f", default)

    def text(self, name: str) -> str:
        return _text(self._single(name, "s", b""))

    def integers(self, name: str) -> tuple[int, ...]:
        return tuple(self.arguments[name].ints) if name in self.arguments else ()

    def _single(self, name: str, field: str, default: Any) -> Any:
        if name not in self.arguments:
            return default
        if not self.arguments[name].HasField(field):
            raise ValueError(f"its argument {name} is of the wrong type")
        return getattr(self.arguments[name], field)


@dataclass(frozen=True)
class Net:
    ops: tuple[Op, ...]
    outputs: tuple[str, ...]


def read_net(path: Path) -> Net:
    net = protobufs.parse(path, net_class()(), "a Caffe2 net", skip_unknown=True)
    limits.OPERATORS.check(len(net.op), path)
    if not all(op.type for op in net.op):
        raise InputError(f"{path} is damaged, or not a Caffe2 net.", "Copy or export it again, and compare the sizes.")
    return Net(tuple(map(_op, net.op)), tuple(map(_text, net.external_output)))


def _op(raw: Any) -> Op:
    name = _TYPE_NAME.fullmatch(_text(raw.type))
    assert name
    return Op(
        type=name[0],
        kind=name["kind"],
        is_int8=bool(name["int8"]),
        has_relu=bool(name["relu"]),
        inputs=tuple(map(_text, raw.input)),
        outputs=tuple(map(_text, raw.output)),
        arguments={_text(argument.name): argument for argument in raw.arg},
        engine=_text(raw.engine),
    )


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


@cache
def net_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe2.proto", package="caffe2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared.removesuffix("*")
            message.field.add(
                name=name,
                number=number,
                label=_Field.LABEL_OPTIONAL if kind == declared else _Field.LABEL_REPEATED,
                type=_SCALARS.get(kind, _Field.TYPE_MESSAGE),
                type_name=None if kind in _SCALARS else f".caffe2.{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe2.NetDef"))
