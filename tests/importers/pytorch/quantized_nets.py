"""Tiny quantized models. This imports torch, so only a child process may import it."""

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.quantization import quantize_fx
from torch.nn import functional

from tests.importers.pytorch.nets import SHAPE, Lambda, Small

ASYMMETRIC = quantization.QConfig(
    quantization.MinMaxObserver.with_args(),
    quantization.MinMaxObserver.with_args(dtype=torch.qint8, qscheme=torch.per_tensor_affine),
)
PER_TENSOR = quantization.QConfig(quantization.MinMaxObserver.with_args(), quantization.default_weight_observer)
PER_CHANNEL = quantization.QConfig(PER_TENSOR.activation, quantization.default_per_channel_weight_observer)
REDUCED = quantization.QConfig(quantization.MinMaxObserver.with_args(reduce_range=True), PER_CHANNEL.weight)


def calibrated(model):
    with torch.no_grad():
        for _ in range(4):
            model(torch.randn(SHAPE))
    return model


def eager(module, qconfig=PER_TENSOR, dequantize=True):
    ends = [quantization.DeQuantStub()] if dequantize else []
    model = nn.Sequential(quantization.QuantStub(), module, *ends).eval()
    model.qconfig = qconfig
    return quantization.convert(calibrated(quantization.prepare(model)))


def arithmetic(function):
    return eager(Lambda(function, FloatFunctional()))


def fused(*layers):
    names = [str(place) for place in range(len(layers))]
    return quantization.fuse_modules(nn.Sequential(*layers).eval(), names)


def batch_norm():
    layer = nn.BatchNorm2d(3)
    nn.init.uniform_(layer.running_mean, -1, 1)
    return layer


def float_island():
    layer = nn.ConvTranspose2d(3, 2, 2, stride=2)
    layer.qconfig = None
    return eager(nn.Sequential(quantization.DeQuantStub(), layer, quantization.QuantStub(), nn.Conv2d(2, 2, 1)))


def saturating():
    """Weights and inputs near their limits, on which FBGEMM's 16-bit sums overflow."""
    torch.backends.quantized.engine = "fbgemm" if "fbgemm" in torch.backends.quantized.supported_engines else "qnnpack"
    layer = nn.Conv2d(3, 2, 3)
    nn.init.uniform_(layer.weight, 0.9, 1)
    return eager(layer)


def extreme_scales():
    """QNNPACK refuses these."""
    model = eager(nn.Conv2d(3, 2, 1))
    model[1].scale = 1e-7
    return model


def trained(backend, version=1):
    block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1))
    nn.init.uniform_(block[1].weight, -2, 2)
    quantization.fuse_modules_qat(block, ["0", "1", "2"], inplace=True)
    model = quantization.QuantWrapper(block).train()
    model.qconfig = quantization.get_default_qat_qconfig(backend, version)
    return calibrated(quantization.prepare_qat(model))


def fx(convert=quantize_fx.convert_fx):
    mapping = quantization.get_default_qconfig_mapping("qnnpack").set_global(PER_CHANNEL)
    return convert(calibrated(quantize_fx.prepare_fx(Small().eval(), mapping, (torch.randn(SHAPE),))))


def fx_trained():
    mapping = quantization.get_default_qat_qconfig_mapping("qnnpack")
    return calibrated(quantize_fx.prepare_qat_fx(Small(), mapping, (torch.randn(SHAPE),)))


class Decomposed(nn.Module):
    """As PT2E leaves a convolution."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randint(-127, 128, (4, 3, 3, 3), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(4) / 500)
        self.register_buffer("zero_points", torch.zeros(4, dtype=torch.int64))

    def forward(self, x):
        ops = torch.ops.quantized_decomposed

        def rounded(values, *grid):
            return ops.dequantize_per_tensor(ops.quantize_per_tensor(values, *grid), *grid)

        weight = ops.dequantize_per_channel(self.weight, self.scales, self.zero_points, 0, -127, 127, torch.int8)
        y = functional.conv2d(rounded(x, 0.02, 3, -128, 127, torch.int8), weight, torch.ones(4) / 4)
        return rounded(y.relu(), 0.005, 0, 0, 127, torch.uint8)


QUANTIZED = {
    "conv": lambda: eager(nn.Conv2d(3, 6, 3, stride=2, padding=(1, 2), dilation=(1, 2), groups=3)),
    "conv_per_channel": lambda: eager(fused(nn.Conv2d(3, 4, 3), nn.ReLU()), PER_CHANNEL),
    "conv_asymmetric": lambda: eager(nn.Conv2d(3, 4, 1), ASYMMETRIC),
    "conv_reduced_range": lambda: eager(nn.Conv2d(3, 4, 3, bias=False), REDUCED),
    "conv1d": lambda: eager(nn.Sequential(nn.Flatten(2), nn.Conv1d(3, 2, 3, stride=2, padding=1))),
    "conv_transpose": lambda: eager(nn.ConvTranspose2d(3, 2, 3, stride=2, padding=1, output_padding=1)),
    "linear": lambda: eager(nn.Sequential(nn.Flatten(), fused(nn.Linear(192, 40), nn.ReLU())), PER_CHANNEL),
    "batch_norm": lambda: eager(batch_norm()),
    "batch_norm_relu": lambda: eager(fused(batch_norm(), nn.ReLU())),
    "add": lambda: arithmetic(lambda x, f: f.add(x, x.transpose(2, 3))),
    "add_relu": lambda: arithmetic(lambda x, f: f.add_relu(x, x.transpose(2, 3))),
    "mul": lambda: arithmetic(lambda x, f: f.mul(x, x[:, :, :1, :1])),
    "cat": lambda: arithmetic(lambda x, f: f.cat([x, x.relu()], 1)),
    "add_scalar": lambda: arithmetic(lambda x, f: f.add_scalar(x, 0.3)),
    "add_scalar_new_scale": lambda: arithmetic(lambda x, f: f.add_scalar(x, 7.0)),
    "add_scalar_negative": lambda: arithmetic(lambda x, f: f.add_scalar(x, -7.0)),
    "mul_scalar": lambda: arithmetic(lambda x, f: f.mul_scalar(x, 1 / 6)),
    "stack": lambda: arithmetic(lambda x, f: torch.stack([f.mul_scalar(x, -1.0), x])),
    "relu": lambda: eager(nn.ReLU(inplace=True)),
    "relu6": lambda: arithmetic(lambda x, f: functional.relu6(f.mul_scalar(x, 4.0))),
    "relu6_in_place": lambda: eager(nn.ReLU6(inplace=True)),
    "hardswish": lambda: eager(nn.Hardswish()),
    "hardsigmoid": lambda: eager(nn.Hardsigmoid()),
    "leaky_relu": lambda: eager(nn.LeakyReLU(0.2)),
    "elu": lambda: eager(nn.ELU(0.5)),
    "sigmoid": lambda: eager(nn.Sigmoid()),
    "tanh": lambda: eager(nn.Tanh()),
    "layer_norm": lambda: eager(nn.LayerNorm(8)),
    "max_pool": lambda: eager(nn.MaxPool2d(3, 2, ceil_mode=True)),
    "average_pool": lambda: eager(nn.AvgPool2d(3, 1, 1)),
    "global_pool": lambda: eager(nn.AdaptiveAvgPool2d(1)),
    "nearest": lambda: eager(nn.Upsample(scale_factor=2)),
    "bilinear": lambda: eager(nn.Upsample((13, 15), mode="bilinear", align_corners=True)),
    "called_twice": lambda: eager(Lambda(lambda x, conv: conv(conv(x)), nn.Conv2d(3, 3, 1))),
    "no_dequant_stub": lambda: eager(nn.Conv2d(3, 2, 1), dequantize=False),
    "float_island": float_island,
    "saturating": saturating,
    "extreme_scales": extreme_scales,
    "qat_converted": lambda: quantization.convert(trained("fbgemm").eval()),
    "qat_fake": lambda: trained("qnnpack"),
    "qat_fake_reduced_range": lambda: trained("fbgemm"),
    "qat_fake_unfused": lambda: trained("fbgemm", version=0),
    "fx": fx,
    "fx_reference": lambda: fx(quantize_fx.convert_to_reference_fx),
    "fx_qat_fake": fx_trained,
    "decomposed_operators": Decomposed,
}
