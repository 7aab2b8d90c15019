"""Families of operators that several rooms have to agree on."""

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")
TYPE_CHANGES = ("QUANTIZE", "DEQUANTIZE")
READ_ONLY_THE_SHAPE = ("SHAPE", "RANK", "ZEROS_LIKE")
DETECTION_POSTPROCESS = "TFLite_Detection_PostProcess"  # SSD's custom operator.
