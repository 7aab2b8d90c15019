"""Which operators and versions load: in the TFLite 2.5 of a board, and in the TFLite 2.6 inside compiler 16."""

from typing import Literal

from edgetpu_pipeline.graph import Graph

Runtime = Literal["compiler", "board"]

# Found by loading a model for each code and version. The tests do so again.
_KINDS_BY_HIGHEST_VERSION = {
    1: """
        ADD_N CALL_ONCE CAST CEIL COMPLEX_ABS CONV_3D COS CUMSUM DENSIFY ELU EMBEDDING_LOOKUP_SPARSE EXP
        EXPAND_DIMS FLOOR FLOOR_MOD HARD_SWISH HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_LOOKUP
        HASHTABLE_SIZE IF IMAG L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
        LSH_PROJECTION MATRIX_DIAG MATRIX_SET_DIAG NEG NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 ONE_HOT POW
        PRELU RANGE RANK REAL REDUCE_ANY REDUCE_PROD RELU_N1_TO_1 RESHAPE REVERSE_SEQUENCE RFFT2D ROUND
        SCATTER_ND SEGMENT_SUM SELECT_V2 SHAPE SIN SKIP_GRAM SQRT SQUARE UNIQUE WHERE WHILE ZEROS_LIKE
    """,
    2: """
        ARG_MAX ARG_MIN DEPTH_TO_SPACE DIV FAKE_QUANT FLOOR_DIV GREATER GREATER_EQUAL L2_NORMALIZATION LEAKY_RELU
        LESS LESS_EQUAL LOG_SOFTMAX MIRROR_PAD QUANTIZE RSQRT SELECT SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE
        SQUEEZE SUM TILE TOPK_V2
    """,
    3: """
        ABS ADD AVERAGE_POOL_2D BATCH_TO_SPACE_ND BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN
        BROADCAST_TO CONCATENATION EMBEDDING_LOOKUP EQUAL FILL GATHER_ND LOGISTIC MAX_POOL_2D MEAN NOT_EQUAL PACK
        PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 REVERSE_V2 RNN SOFTMAX SPACE_TO_BATCH_ND SPARSE_TO_DENSE TANH
        TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN
    """,
    4: """
        BATCH_MATMUL DEQUANTIZE LSTM MAXIMUM MINIMUM MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT SVDF
        UNPACK
    """,
    5: "CONV_2D GATHER SLICE STRIDED_SLICE SUB TRANSPOSE",
    6: "DEPTHWISE_CONV_2D",
    9: "FULLY_CONNECTED",
}
_TFLITE_2_5 = {kind: version for version, kinds in _KINDS_BY_HIGHEST_VERSION.items() for kind in kinds.split()}
_TFLITE_2_6 = _TFLITE_2_5 | {
    "ABS": 4,
    "ADD": 4,
    "ASSIGN_VARIABLE": 1,
    "CONV_3D_TRANSPOSE": 1,
    "MUL": 5,
    "PAD": 4,
    "PADV2": 4,
    "READ_VARIABLE": 1,
    "REDUCE_ALL": 1,
    "STRIDED_SLICE": 6,
    "VAR_HANDLE": 1,
}
HIGHEST_VERSIONS: dict[Runtime, dict[str, int]] = {"board": _TFLITE_2_5, "compiler": _TFLITE_2_6}
_LOWEST_VERSIONS = {"BROADCAST_TO": 2}
_NAMES: dict[Runtime, str] = {"board": "the board's TFLite 2.5", "compiler": "the compiler's TFLite 2.6"}

# Google's own decoders are compiled in, or come with its libraries.
_KNOWN_CUSTOM_OPERATORS = ("TFLite_Detection_PostProcess", "PosenetDecoderOp", "edgetpu-custom-op")


def load_problem(kind: str, custom_code: str | None, version: int, runtime: Runtime = "compiler") -> str | None:
    """Why one entry in a file's table of operator codes keeps the whole file from loading."""
    name = _NAMES[runtime]
    if kind == "CUSTOM":
        return None if custom_code in _KNOWN_CUSTOM_OPERATORS else f"{name} lacks the custom operator {custom_code}"
    lowest, highest = _LOWEST_VERSIONS.get(kind, 1), HIGHEST_VERSIONS[runtime].get(kind)
    if highest is None:
        return f"{kind} is newer than {name}"
    if not lowest <= version <= highest:
        loaded = f"only version {highest}" if lowest == highest else f"versions {lowest} to {highest}"
        return f"{kind} has version {version}, and {name} loads {loaded}"
    return None


def load_problems(graph: Graph, runtime: Runtime = "compiler") -> tuple[str, ...]:
    """Every reason, once. An entry that no operator uses counts too."""
    graphs = (graph, *graph.envelope.subgraphs)
    codes = [(op.kind, op.custom_code, op.version) for subgraph in graphs for op in subgraph.operators]
    problems = (load_problem(*code, runtime) for code in dict.fromkeys((*codes, *graph.envelope.unused_codes)))
    return tuple(dict.fromkeys(filter(None, problems)))
