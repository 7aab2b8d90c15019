"""Families of operators that several packages have to agree on."""

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
WEIGHTED = (*CONVOLUTIONS, "TRANSPOSE_CONV", "FULLY_CONNECTED")
CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")
TYPE_CHANGES = ("QUANTIZE", "DEQUANTIZE")
READ_ONLY_THE_SHAPE = ("SHAPE", "RANK", "ZEROS_LIKE")
DETECTION_POSTPROCESS = "TFLite_Detection_PostProcess"  # SSD's custom operator.
POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
# Each value of the result comes from the values at the same place, after broadcasting.
ELEMENTWISE = (
    *(*CLAMPS, *TYPE_CHANGES, "CAST", "FAKE_QUANT", "LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "PRELU", "ELU"),
    *("GELU", "RELU_0_TO_1", "EXP", "LOG", "ABS", "NEG", "SQRT", "RSQRT", "SQUARE", "ROUND", "FLOOR"),
    *("ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "GREATER", "LESS"),
)

# These only move values, and compute nothing.
RESHAPING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
REARRANGING = (*RESHAPING, "TRANSPOSE")
SLICES = ("SLICE", "STRIDED_SLICE")
SPLITS = ("SPLIT", "SPLIT_V", "UNPACK")
JOINS = ("CONCATENATION", "PACK")
KEEPING_VALUES = (*REARRANGING, *TYPE_CHANGES)  # The result has all the input's real values, and no others.
# Each value of the one result is one of the inputs' values, or a zero of padding.
COPYING = (
    *(*REARRANGING, *SLICES, *JOINS, "GATHER", "REVERSE_V2", "PAD", "MIRROR_PAD", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE"),
    *("RESIZE_NEAREST_NEIGHBOR", "MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN"),
)
