"""Translates between the generated TFLite schema and plain names. Only the reader and the writer use it."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

__all__ = ["tflite"]

FILE_IDENTIFIER = b"TFL3"
UNKNOWN_KIND_PREFIX = "BUILTIN_"


def _names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


KINDS = _names(tflite.BuiltinOperator)
DTYPES = {code: name.lower() for code, name in _names(tflite.TensorType).items()}
DTYPE_CODES = {name: code for code, name in DTYPES.items()}
NUMPY_DTYPES = frozenset(np.sctypeDict.keys() & DTYPE_CODES.keys()) - {"bfloat16", "int4", "uint4", "int2"}

_ENUM_OPTIONS = {
    "padding": _names(tflite.Padding),
    "fused_activation_function": _names(tflite.ActivationFunctionType),
    "mode": _names(tflite.MirrorPadMode),
    **dict.fromkeys(("in_data_type", "out_data_type", "output_type", "out_type", "idx_out_type"), DTYPES),
}
_SHARED_TABLES = {
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "L2NormOptions": "L2_NORMALIZATION",
    "ReducerOptions": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "MaximumMinimumOptions": "MAXIMUM MINIMUM",
    "RandomOptions": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
}


def kind_of(code: int) -> str:
    return KINDS.get(code, f"{UNKNOWN_KIND_PREFIX}{code}")


def builtin_code(kind: str) -> int:
    if kind.startswith(UNKNOWN_KIND_PREFIX):
        return int(kind.removeprefix(UNKNOWN_KIND_PREFIX))
    return getattr(tflite.BuiltinOperator, kind)


@cache
def options_table(kind: str) -> str | None:
    for table, kinds in _SHARED_TABLES.items():
        if kind in kinds.split():
            return table
    wanted = kind.replace("_", "").lower() + "options"
    return next(
        (name for name in (*vars(tflite.BuiltinOptions), *vars(tflite.BuiltinOptions2)) if name.lower() == wanted), None
    )


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?=[A-Z])", "_", name).lower()


def options_from(table: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for attribute, value in vars(table).items():
        name = _snake_case(attribute)
        if isinstance(value, np.ndarray | list):
            options[name] = tuple(np.asarray(value).tolist())
        elif value is not None:
            options[name] = _ENUM_OPTIONS.get(name, {}).get(value, value)
    return options


@cache
def default_options(kind: str) -> Mapping[str, Any]:
    table = options_table(kind)
    return options_from(getattr(tflite, f"{table}T")()) if table else {}


def table_from(table_name: str, options: Mapping[str, Any]) -> Any:
    table = getattr(tflite, f"{table_name}T")()
    attributes = {_snake_case(attribute): attribute for attribute in vars(table)}
    for name, value in options.items():
        if name in _ENUM_OPTIONS and isinstance(value, str):
            value = next(code for code, label in _ENUM_OPTIONS[name].items() if label == value)
        setattr(table, attributes[name], list(value) if isinstance(value, tuple) else value)
    return table
