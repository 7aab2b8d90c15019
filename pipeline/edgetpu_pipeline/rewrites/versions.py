"""Gives each operator the version that its own types and options call for.

A converter writes one version for all operators of a kind, the highest that any of them needs, and leaves it there
when the offender is gone.

    before:  ADD v4 (int8)    ADD v4 (int64)
    after:   ADD v2 (int8)    ADD v4 (int64)
"""

from collections.abc import Callable
from dataclasses import replace

from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.graph.kinds import TYPE_CHANGES, WEIGHTED

_PLAIN_TYPES = frozenset({"float32", "int8", "uint8", "int32", "int64", "bool"})

# The version that brought each kind's int8 kernel. Its float and uint8 kernels are version 1.
_KINDS_BY_INT8_VERSION = {
    1: "CAST EXPAND_DIMS GATHER_ND HARD_SWISH LEAKY_RELU PRELU QUANTIZE RELU_N1_TO_1 RESHAPE SELECT_V2 SHAPE SQUEEZE",
    2: """ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE DEQUANTIZE
        EQUAL EXP GATHER GREATER GREATER_EQUAL L2_NORMALIZATION LESS LESS_EQUAL LOG LOGISTIC LOG_SOFTMAX MAXIMUM
        MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NOT_EQUAL PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6
        RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SELECT SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT
        SPLIT_V SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TOPK_V2 TRANSPOSE TRANSPOSE_CONV UNPACK""",
    3: "BROADCAST_TO CONV_2D DEPTHWISE_CONV_2D REVERSE_V2 TILE",
    4: "FULLY_CONNECTED",
}
_INT8_VERSIONS = {kind: version for version, kinds in _KINDS_BY_INT8_VERSION.items() for kind in kinds.split()}
# Version 1 of these has no int8 kernel, so on int8 they keep the version that they came with.
_UNQUANTIZED_KINDS = frozenset({"DIV", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "NEG", "POW", "ROUND", "SQRT", "SQUARE"})
_WEIGHTED_KINDS = (*WEIGHTED, "BATCH_MATMUL")


def _of_type(dtype: str) -> Callable[[Operator], bool]:
    return lambda op: op.data_input.dtype == dtype


def _with_option(*names: str) -> Callable[[Operator], bool]:
    return lambda op: any(op.options.get(name) for name in names)


def _above_rank_4(op: Operator) -> bool:
    return op.data_input.rank > 4


def _broadcasts_above_rank_4(op: Operator) -> bool:
    return op.output.rank > 4 and op.input(0).shape != op.input(1).shape


def _is_dilated(op: Operator) -> bool:
    return max(op.options["dilation_h_factor"], op.options["dilation_w_factor"]) > 1


# What else raises a version: the kind, the version, and the feature that needs it.
_FEATURES: tuple[tuple[str, int, Callable[[Operator], bool]], ...] = (
    ("ADD", 4, _of_type("int64")),
    ("BATCH_TO_SPACE_ND", 3, lambda op: op.data_input.rank != 4),
    ("BROADCAST_TO", 2, lambda op: True),  # No runtime has its version 1.
    ("CONV_2D", 6, lambda op: op.input(0).shape[-1:] != op.input(1).shape[-1:]),
    ("DEPTHWISE_CONV_2D", 2, _is_dilated),
    ("DIV", 2, _broadcasts_above_rank_4),
    ("FULLY_CONNECTED", 2, _with_option("weights_format")),
    ("FULLY_CONNECTED", 5, _with_option("keep_num_dims")),
    ("GATHER", 3, _of_type("bool")),
    ("GATHER", 5, _with_option("batch_dims")),
    ("GATHER_ND", 5, _of_type("bool")),
    ("MAXIMUM", 3, _broadcasts_above_rank_4),
    ("MINIMUM", 3, _broadcasts_above_rank_4),
    ("MUL", 5, _of_type("int64")),
    ("PAD", 4, _above_rank_4),
    ("PADV2", 4, _above_rank_4),
    ("RELU", 2, _of_type("uint8")),
    ("RESIZE_BILINEAR", 3, _with_option("half_pixel_centers")),
    ("RESIZE_NEAREST_NEIGHBOR", 3, _with_option("half_pixel_centers", "align_corners")),
    ("REVERSE_V2", 2, _of_type("bool")),
    ("SELECT_V2", 2, lambda op: op.output.rank > 4),
    ("SLICE", 5, _above_rank_4),
    ("SPACE_TO_BATCH_ND", 3, lambda op: op.data_input.rank != 4),
    ("SPLIT", 3, _of_type("int32")),
    ("STRIDED_SLICE", 3, _of_type("bool")),
    ("STRIDED_SLICE", 4, _above_rank_4),
    ("STRIDED_SLICE", 6, _with_option("ellipsis_mask", "new_axis_mask")),
    ("STRIDED_SLICE", 8, _with_option("offset")),
    ("SUB", 3, _broadcasts_above_rank_4),
    ("SUB", 4, _of_type("int64")),
    ("TRANSPOSE", 3, _of_type("bool")),
    ("TRANSPOSE", 4, _above_rank_4),
    ("TRANSPOSE", 6, lambda op: op.data_input.rank > 5),
    ("TRANSPOSE_CONV", 3, lambda op: op.bias is not None),
    ("TRANSPOSE_CONV", 4, lambda op: op.activation != "NONE"),
    ("UNPACK", 2, _of_type("uint8")),
    ("UNPACK", 3, _of_type("bool")),
)


def set_versions(graph: Graph) -> Graph:
    """For float and quantized graphs. Unused operator codes go too, since a loader checks those as well."""
    envelope = replace(
        graph.envelope,
        subgraphs=tuple(subgraph.but(operators=_versioned(subgraph)) for subgraph in graph.envelope.subgraphs),
        metadata=tuple(entry for entry in graph.envelope.metadata if entry[0] != "min_runtime_version"),
        unused_codes=(),
    )
    return graph.but(operators=_versioned(graph), envelope=envelope)


def lowest_version(op: Operator) -> int:
    """An operator of a kind or a type that is not tabled here keeps its version."""
    if not _is_tabled(op):
        return op.version
    by_type = _INT8_VERSIONS[op.kind] if op.data_input.dtype == "int8" else 1
    return max([by_type, *(version for kind, version, is_used in _FEATURES if kind == op.kind and is_used(op))])


def _is_tabled(op: Operator) -> bool:
    tensors = (*op.operands, *op.outputs)
    if any(tensor.dtype not in _PLAIN_TYPES or tensor.sparsity for tensor in tensors):
        return False
    if op.kind in _UNQUANTIZED_KINDS:
        return not op.data_input.is_quantized
    if op.kind in _WEIGHTED_KINDS:
        return op.data_input.is_float == op.input(1).is_float
    if op.kind in TYPE_CHANGES:
        return not any(tensor.quantization and tensor.quantization.per_channel for tensor in tensors)
    return op.kind in _INT8_VERSIONS


def _versioned(graph: Graph) -> tuple[Operator, ...]:
    operators = []
    for op in graph.operators:
        if op.kind == "FULLY_CONNECTED" and len(op.inputs) == 2:
            op = op.with_input(2, None)  # An omitted bias needs version 6; one that is marked absent does not.
        version = lowest_version(op)
        operators.append(op if version == op.version else op.but(version=version))
    return tuple(operators)
