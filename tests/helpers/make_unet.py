"""Run as a program: trains a small MobileNetV2-UNet to find red discs, and quantizes it for qnnpack, well and badly.

Its ConvTranspose2d layers stay in float. It writes each model as ONNX, and pictures with their masks.
"""

import copy
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from torch import nn
from torch.ao import quantization

from edgetpu_pipeline.importers.pytorch.capture.exporter import to_onnx
from edgetpu_pipeline.importers.pytorch.loading.load import load_model
from tests.helpers.sources import recipe_for

SIDE, MEAN, STD = 32, 116.3, 57.1


def block(inputs, outputs, kernel, stride=1, groups=1, relu=True):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=0.3), *[nn.ReLU()] * relu)


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        wide = 3 * inputs
        self.expand, self.depthwise = block(inputs, wide, 1), block(wide, wide, 3, stride, wide)
        self.project = block(wide, outputs, 1, relu=False)
        self.skip = nn.quantized.FloatFunctional() if (inputs, stride) == (outputs, 1) else None

    def forward(self, x):
        y = self.project(self.depthwise(self.expand(x)))
        return y if self.skip is None else self.skip.add(x, y)


class Up(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.dequant, self.quant = quantization.DeQuantStub(), quantization.QuantStub()
        self.grow, self.join = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1), nn.quantized.FloatFunctional()

    def forward(self, x, skip):
        return self.join.cat([self.quant(self.grow(self.dequant(x))), skip], 1)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.stem, self.first, self.down = block(3, 8, 3, 2), InvertedResidual(8, 8, 1), InvertedResidual(8, 12, 2)
        self.up, self.merge = Up(12, 8), InvertedResidual(16, 8, 1)
        self.last = nn.ConvTranspose2d(8, 2, 4, 2, 1)

    def forward(self, x):
        x = self.first(self.stem(self.quant(x)))
        return self.last(self.dequant(self.merge(self.up(self.down(x), x))))


def draw(count, seed):
    """Pictures of a red disc and a blue one on noise, and masks of the red one."""
    random = np.random.default_rng(seed)
    pictures = random.normal(random.uniform(80, 150, (count, 1, 1, 1)), 20, (count, SIDE, SIDE, 3))
    for colour in ((-30, 0, 60), (60, 0, -30)):
        row, column = random.uniform(6, SIDE - 6, (2, count, 1, 1))
        masks = np.hypot(np.arange(SIDE)[:, None] - row, np.arange(SIDE) - column) < random.uniform(4, 7, (count, 1, 1))
        pictures[masks] = random.normal(115, 20, (masks.sum(), 3)) + colour
    return pictures.clip(0, 255).astype(np.uint8), masks


def as_input(pictures):
    return (torch.from_numpy(pictures).permute(0, 3, 1, 2) - MEAN) / STD


def trained(steps):
    torch.manual_seed(0)
    net = UNet()
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for step in range(steps):
        pictures, masks = draw(8, 100 + step)
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(as_input(pictures)), torch.from_numpy(masks).long()).backward()
        optimizer.step()
    return net.eval()


def with_outliers(net, gain):
    """The same function, with one depthwise channel far wider in each block, as MobileNetV2's training leaves them."""
    net = copy.deepcopy(net)
    for unit in (module for module in net.modules() if isinstance(module, InvertedResidual)):
        norm = unit.depthwise[1]
        norm.weight.data[0] *= gain
        norm.bias.data[0] *= gain
        unit.project[0].weight.data[:, 0] /= gain
    return net


def quantized(net, batches):
    torch.backends.quantized.engine = "qnnpack"
    net = copy.deepcopy(net)
    for layers in [module for module in net.modules() if isinstance(module, nn.Sequential)]:
        quantization.fuse_modules(layers, [str(index) for index in range(len(layers))], inplace=True)
    net.qconfig = quantization.QConfig(quantization.MinMaxObserver, quantization.default_weight_observer)
    net.up.grow.qconfig = net.last.qconfig = None
    quantization.prepare(net, inplace=True)
    for batch in batches:
        net(batch)
    return quantization.convert(net)


def write_pictures(folder, count, seed):
    for kind, arrays in zip(("images", "masks"), draw(count, seed), strict=True):
        (folder / kind).mkdir(parents=True)
        for index, array in enumerate(arrays):
            Image.fromarray(array.astype(np.uint8)).save(folder / kind / f"{index:03}.png")


def variants(net):
    good, uneven = as_input(draw(32, 0)[0]), with_outliers(net, 300)
    return {
        "sound": quantized(net, [good]),
        "stray_sample": quantized(net, [good, good[:1] * 255]),
        "outliers_float": uneven,
        "outliers": quantized(uneven, [good]),
    }


def main(folder):
    torch.set_num_threads(1)
    write_pictures(folder / "calibration", 24, seed=1)
    write_pictures(folder / "evaluation", 8, seed=2)
    for name, net in variants(trained(steps=40)).items():
        sys.modules["__main__"].make = lambda net=net: net
        recipe = recipe_for("__main__:make", input_shapes={"": (1, 3, SIDE, SIDE)})
        onnx.save(to_onnx(load_model(recipe, "torch_function"), recipe.source), folder / f"{name}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
