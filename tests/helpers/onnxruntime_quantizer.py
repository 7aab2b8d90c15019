"""Run as a program: writes one small network, as onnxruntime's own quantizer leaves it in each of its modes."""

import sys
from pathlib import Path

import numpy as np
import onnx

from tests.helpers.qdq import Net

SHAPE = (1, 3, 16, 16)
MEAN, STD = 116.3, 57.1
MORE_PAIRS = {"DedicatedQDQPair": True, "AddQDQPairToWeight": True}
STATIC = {
    "qdq_int8": ("QDQ", "QInt8", "QInt8", {"per_channel": True}),
    "qdq_uint8": ("QDQ", "QUInt8", "QUInt8", {}),
    "qdq_reduced": ("QDQ", "QUInt8", "QInt8", {"per_channel": True, "reduce_range": True}),
    "qdq_dedicated": (
        "QDQ",
        "QInt8",
        "QInt8",
        {"extra_options": MORE_PAIRS},
    ),
    "qdq_4_bit_weights": ("QDQ", "QUInt8", "QInt4", {"per_channel": True}),
    "qdq_16_bit": ("QDQ", "QUInt16", "QInt8", {}),
    "qdq_only_convolutions": ("QDQ", "QInt8", "QInt8", {"op_types_to_quantize": ["Conv"]}),
    "qoperator_uint8": ("QOperator", "QUInt8", "QInt8", {"per_channel": True}),
    "qoperator_int8": ("QOperator", "QInt8", "QInt8", {}),
    "qoperator_asymmetric": ("QOperator", "QUInt8", "QUInt8", {}),
}


def network():
    net = Net()

    def conv(x, *shape, **attributes):
        weights, bias = net.floats(*shape), net.random.normal(0, 0.2, shape[0])
        return net("Conv", x, weights, bias, pads=[shape[2] // 2] * 4, **attributes)

    stem = net("Relu", conv(net.input(*SHAPE), 8, 3, 3, 3))
    x = net("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net("Add", x, conv(net("Clip", conv(x, 8, 1, 3, 3, group=8), 0, 6), 8, 8, 1, 1))
    x = net("Mul", x, net("Sigmoid", conv(net("GlobalAveragePool", x), 8, 8, 1, 1)))
    pooled = net("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4)
    features = net("Concat", net("LeakyRelu", conv(x, 4, 8, 1, 1), alpha=0.1), pooled, axis=1, name="features")
    x = net("Relu", net("Gemm", net("Flatten", features), net.floats(16, 768), np.zeros(16), transB=1))
    scores = net("Softmax", net("Add", net("MatMul", x, net.floats(16, 5)), net.random.normal(0, 1, 5)), name="scores")
    model = net.model()
    for name, shape in ((scores, (1, 5)), (features, (1, 12, 8, 8))):
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return model


def main(folder):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            pixels = np.random.default_rng(5).integers(0, 256, (8, *SHAPE))
            self.feeds = ({"input_0": ((each - MEAN) / STD).astype(np.float32)} for each in pixels)

        def get_next(self):
            return next(self.feeds, None)

    source = folder / "float.onnx"
    onnx.save(network(), source)
    for name, (format, activations, weights, options) in STATIC.items():
        types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
        format = quantization.QuantFormat[format]
        quantization.quantize_static(source, folder / f"{name}.onnx", Reader(), format, **types, **options)
    quantization.quantize_dynamic(source, folder / "dynamic.onnx", weight_type=quantization.QuantType.QUInt8)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
