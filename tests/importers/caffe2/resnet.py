"""A bottleneck ResNet as Caffe2's model zoo has it: NCHW in, Int8 operators in NHWC, and in-place sums."""

import numpy as np

from edgetpu_pipeline.graph import Quantization
from edgetpu_pipeline.importers.caffe2.convert import read_caffe2
from edgetpu_pipeline.importers.onnx.runtime import run_onnx
from tests.importers.caffe2.nets import Nets, grid, shaped


def random_layers(blocks=(1, 2), width=8, classes=10):
    """Weights (OIHW) and a bias by torchvision's name for each layer, with batch normalization folded in."""
    random = np.random.default_rng(0)
    shapes, channels = {"conv1": (width, 3, 7, 7)}, width
    for stage, count in enumerate(blocks):
        inner = width << stage
        for index in range(count):
            block = f"layer{stage + 1}.{index}"
            shapes[f"{block}.conv1"] = (inner, channels, 1, 1)
            shapes[f"{block}.conv2"] = (inner, inner, 3, 3)
            shapes[f"{block}.conv3"] = (4 * inner, inner, 1, 1)
            if index == 0:
                shapes[f"{block}.downsample.0"] = (4 * inner, channels, 1, 1)
            channels = 4 * inner
    shapes["fc"] = (classes, channels)
    return {
        name: (random.normal(0, 1.2 / np.sqrt(np.prod(shape[1:])), shape), random.normal(0, 0.1, shape[0]))
        for name, shape in shapes.items()
    }


def quantized_resnet(layers, samples, folder):
    """Writes the nets, with the ranges that their float twins show on `samples` (N, 1, 3, H, W)."""
    in_float = _ResNet(layers, grids=None)
    section = shaped(samples.shape[1:], outputs=tuple(in_float.blobs))
    model = read_caffe2(in_float.nets.save(folder), section)
    ranges = np.array([[(y.min(), y.max()) for y in run_onnx(model, section, [[x]])[0]] for x in samples])
    lows, highs = ranges[..., 0].min(0), ranges[..., 1].max(0)
    grids = {
        name: Quantization.covering(*ends, "uint8") for name, *ends in zip(in_float.blobs, lows, highs, strict=True)
    }
    _ResNet(layers, grids).nets.save(folder)
    return grids["fc"].scale


class _ResNet:
    """In float without `grids`. The output is the logits."""

    def __init__(self, layers, grids):
        self.layers, self.grids, self.nets, self.blobs = layers, grids, Nets(), []
        self.scales = {}
        self.nets.fill("ConstantFill", "data", shape=[1])
        x = self.op("Quantize" if grids else "Copy", self.nets.op("NCHW2NHWC", "data", "nhwc"), "image")
        x = self.layer("ConvRelu", x, "conv1", stride=2)
        x = self.op("MaxPool", x, "pool1", like="conv1", kernel=3, stride=2, pad=1)
        for block in (name.removesuffix(".conv3") for name in layers if name.endswith(".conv3")):
            x = self.block(x, block, stride=2 if block.endswith(".0") and block != "layer1.0" else 1)
        x = self.layer("FC", self.op("AveragePool", x, "pool5", global_pooling=1), "fc")
        self.nets.op("Int8Dequantize" if grids else "Copy", x, "logits")
        self.nets.predict.external_output.append(b"logits")

    def block(self, x, name, stride):
        y = self.layer("ConvRelu", x, f"{name}.conv1")
        y = self.layer("Conv", self.layer("ConvRelu", y, f"{name}.conv2", stride), f"{name}.conv3")
        if f"{name}.downsample.0" in self.layers:
            x = self.layer("Conv", x, f"{name}.downsample.0", stride)
        return self.op("SumRelu", f"{y} {x}", y if self.grids else f"{name}.sum", like=f"{name}.sum")

    def layer(self, kind, x, name, stride=1):
        weights, bias = self.layers[name]
        window = {"kernel": weights.shape[-1], "pad": weights.shape[-1] // 2, "stride": stride} if kind != "FC" else {}
        weights = np.moveaxis(weights, 1, -1)
        if self.grids:
            on = Quantization.covering(weights.min(), weights.max(), "uint8")
            bias_scale = on.scale * self.scales[x]
            self.nets.uint8s(f"{name}_w", on.quantize(weights, "uint8"), on.scale, on.zero_point)
            self.nets.int32s(f"{name}_b", np.rint(bias / bias_scale), bias_scale)
        else:
            self.nets.floats(f"{name}_w", weights)
            self.nets.floats(f"{name}_b", bias)
        return self.op(kind, f"{x} {name}_w {name}_b", name, **window)

    def op(self, kind, inputs, name, like=None, **arguments):
        self.blobs.append(name)
        if self.grids:
            on = self.grids[like or name]
            kind, arguments = f"Int8{kind}", arguments | grid(on.scale, on.zero_point)
            self.scales[name] = on.scale
        return self.nets.op(kind, inputs, name, order="NHWC", **arguments)
