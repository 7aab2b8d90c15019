"""What is known of each kind of operator, whatever its options and sizes."""

from dataclasses import dataclass

from edgetpu_pipeline.edgetpu.target.evidence import Evidence, Status, documented, inferred, lacking, reported, seen


@dataclass(frozen=True)
class Kind:
    status: Status
    evidence: Evidence
    remedy: str = ""
    highest_version: int = 2  # That is known to map. Version 2 is what most operators need for int8.
    runtime: int = 0  # The first Edge TPU runtime that has it.


def _maps(evidence: Evidence, version: int = 2, runtime: int = 0) -> Kind:
    return Kind("maps", evidence, highest_version=version, runtime=runtime)


_LEGALIZED = "The build replaces it with operators that map."
_TO_THE_TAIL = "At the end of a model, the build moves it to the tail. Elsewhere, design it out."
_UNLISTED = lacking("Google's table omits it, but also omits operators that map.")

KINDS = {
    "ADD": _maps(seen("up to 256x256x24, with a fused ReLU, and with a broadcast constant.")),
    "AVERAGE_POOL_2D": _maps(seen("windows and strides up to 42.")),
    "BATCH_MATMUL": _maps(reported("in YOLO26's attention, by Ultralytics."), runtime=14),
    "CONCATENATION": _maps(seen("ranks 2 to 4, up to 160x160x48.")),
    "CONV_2D": _maps(seen("kernels up to 40x40, strides up to 512, dilation up to 4, up to 512x512x96."), version=3),
    "DEPTHWISE_CONV_2D": _maps(seen("kernels up to 7x7, dilation 2, multiplier 8, up to 513x513x96."), version=3),
    "EXPAND_DIMS": _maps(documented(), version=1, runtime=13),
    "FULLY_CONNECTED": _maps(seen("per-tensor, per-channel and computed weights; a bias or none."), version=4),
    "L2_NORMALIZATION": _maps(seen("in the log of an EfficientDet.")),
    "LOGISTIC": _maps(seen("up to 320x320x16.")),
    "MAXIMUM": _maps(seen("up to 96x96x16, as half of a leaky ReLU.")),
    "MAX_POOL_2D": _maps(seen("2x2 and 5x5 windows.")),
    "MEAN": _maps(seen("over the height and the width, with and without keep_dims.")),
    "MINIMUM": _maps(documented()),
    "MUL": _maps(seen("up to 320x320x16, and by scalar and per-channel constants.")),
    "PACK": _maps(seen("up to 128 inputs."), runtime=13),
    "PAD": _maps(seen("on the height, the width and the channels, up to 513x513x96.")),
    "PRELU": _maps(seen("in a super-resolution network."), version=1, runtime=13),
    "QUANTIZE": _maps(seen("from 8 bits to 8 bits, up to 721x1281x3."), runtime=12),
    "REDUCE_MAX": _maps(documented(), runtime=14),
    "REDUCE_MIN": _maps(documented(), runtime=14),
    "RELU": _maps(seen("in RetinaNet and GG-CNN.")),
    "RELU6": _maps(documented()),
    "RELU_N1_TO_1": _maps(documented(), version=1),
    "RESHAPE": _maps(seen("ranks 1 to 4."), version=1),
    "RESIZE_BILINEAR": _maps(seen("doubling, up to 48x48x24; reported up to 128x128x32."), version=3),
    "RESIZE_NEAREST_NEIGHBOR": _maps(seen("doubling, up to 128x128x128."), version=3),
    "RSQRT": _maps(documented(), runtime=14),
    "SLICE": _maps(seen("in the logs of SpaghettiNet.")),
    "SOFTMAX": _maps(seen("over 16,384 classes, and at rank 4 in YOLOv8's box decoder.")),
    "SPACE_TO_DEPTH": _maps(documented()),
    "SPLIT": _maps(seen("on the channels.")),
    "SQUARED_DIFFERENCE": _maps(documented(), runtime=14),
    "SQUEEZE": _maps(documented(), version=1),
    "STRIDED_SLICE": _maps(seen("with begin and end masks, up to 160x160x32; stride 2 in YOLOv5's stem.")),
    "SUB": _maps(seen("with either side broadcast.")),
    "SUM": _maps(seen("over the first and the second axis at rank 3."), runtime=13),
    "TANH": _maps(seen("in the log of an EfficientDet.")),
    "TILE": _maps(seen("uint8, from 1x1 to 33x33, though Google's table omits it.")),
    "TRANSPOSE": _maps(seen("ranks 2 to 4, up to 24x24x144."), runtime=14),
    "TRANSPOSE_CONV": _maps(seen("in a U-Net at 425x775, and in GG-CNN."), version=3, runtime=13),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _maps(seen("28 steps, with an int16 cell state."), version=1, runtime=14),
    "ABS": Kind("refused", reported("in int8 face models."), _LEGALIZED),
    "ARG_MAX": Kind("refused", seen("in DeepLab and MoveNet."), _TO_THE_TAIL),
    "CAST": Kind("refused", seen("in every case."), _TO_THE_TAIL),
    "ELU": Kind("refused", reported("in Coral's issue tracker."), "The build approximates it, and gives the error."),
    "FLOOR_MOD": Kind("refused", reported("in the heads of NMS-free YOLOs."), _TO_THE_TAIL),
    "GATHER": Kind("refused", seen("on int8 too."), "The build legalizes it where the indices are constant."),
    "GATHER_ND": Kind("refused", reported("in the heads of NMS-free YOLOs."), _TO_THE_TAIL),
    "HARD_SWISH": Kind("refused", reported("on compiler 15, in Coral's issue tracker."), _LEGALIZED),
    "LEAKY_RELU": Kind("refused", seen("on compilers 15 and 16."), _LEGALIZED),
    "PADV2": Kind("refused", reported("before max pooling, in models from ONNX."), _LEGALIZED),
    "TOPK_V2": Kind("refused", reported("in the heads of NMS-free YOLOs."), _TO_THE_TAIL),
    "BATCH_TO_SPACE_ND": Kind("unknown", _UNLISTED, "The build turns it back into a dilated convolution."),
    "BROADCAST_TO": Kind("unknown", _UNLISTED, "The build lets the ADD or MUL that follows broadcast."),
    "DEPTH_TO_SPACE": Kind(
        "unknown", lacking("Google's table omits it, and in May 2021 it had no plans for it."), _LEGALIZED
    ),
    "LOG_SOFTMAX": Kind("unknown", _UNLISTED, "End the model with SOFTMAX, or with the logits."),
    "MIRROR_PAD": Kind("unknown", _UNLISTED, "Pad with zeros."),
    "REVERSE_V2": Kind("unknown", _UNLISTED, "Reverse the weights of the layer before or after it."),
    "SPACE_TO_BATCH_ND": Kind("unknown", _UNLISTED, "The build turns it back into a dilated convolution."),
    "SPLIT_V": Kind("unknown", _UNLISTED, _LEGALIZED),
    "UNPACK": Kind("unknown", _UNLISTED, _LEGALIZED),
}

OTHER_KINDS = Kind(
    "refused",
    inferred("Google's table omits them, and they work on floats, booleans or indices, or keep a state."),
    "The build legalizes what it can, and moves it to the tail at the end of a model. Otherwise, design it out.",
)
