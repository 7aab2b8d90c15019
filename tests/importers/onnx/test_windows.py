"""Convolutions, pools and resizes with drawn settings, against onnxruntime."""

import numpy as np
import pytest

from tests.importers.onnx.nets import built, imported, simplified
from tests.rewrites.checks import kinds

COORDINATES = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def borders(net, kernel):
    if net.between(0, 2):
        return {"pads": [net.between(0, size - 1) for size in kernel * 2]}
    return {"auto_pad": net.choose("SAME_UPPER", "SAME_LOWER", "VALID")}


def convolution(net):
    axes, groups = net.between(1, 2), net.between(1, 3)
    depth, units, kernel = net.between(1, 2), net.between(1, 2) * groups, net.between(1, 4, axes)
    settings = {"strides": net.between(1, 3, axes), "group": groups, **borders(net, kernel)}
    if "pads" in settings:
        settings["dilations"] = net.between(1, 2, axes)
    x = net.input(1, depth * groups, *net.between(7, 10, axes))
    return net.Conv(x, net.normal(units, depth, *kernel), *[net.normal(units)] * net.between(0, 1), **settings)


def transposed_convolution(net):
    axes, groups = net.between(1, 2), net.between(1, 2)
    depth, units, kernel = net.between(1, 2) * groups, net.between(1, 2), net.between(1, 4, axes)
    strides = net.between(1, 3, axes)
    settings = {"strides": strides, "group": groups, **borders(net, kernel)}
    if "pads" in settings:
        settings["dilations"] = net.between(1, 2, axes)
        settings["output_padding"] = [net.between(0, stride - 1) for stride in strides]
    elif min(np.subtract(kernel, strides)) < 0:  # ONNX gives SAME no meaning there.
        settings["auto_pad"] = "VALID"
    x = net.input(1, depth, *net.between(4, 6, axes))
    return net.ConvTranspose(x, net.normal(depth, units, *kernel), net.normal(units * groups), **settings)


def pool(net):
    kind, kernel = net.choose("MaxPool", "AveragePool"), net.between(2, 4, net.between(1, 2))
    settings = {"strides": [net.between(1, size) for size in kernel], **borders(net, kernel)}
    if "pads" in settings:
        settings["ceil_mode"] = net.between(0, 1)
    if kind == "AveragePool":
        settings["count_include_pad"] = net.between(0, 1)
    return net.node(kind, net.input(1, 2, *net.between(4, 9, len(kernel))), kernel_shape=kernel, **settings)


def resize(net):
    settings = {
        "mode": net.choose("nearest", "nearest", "linear", "linear", "cubic"),
        "coordinate_transformation_mode": net.choose(*COORDINATES),
        "nearest_mode": net.choose(*ROUNDINGS),
    }
    x = net.input(1, 2, *net.between(4, 7, 2))
    if net.between(0, 1):
        return net.Resize(x, "", "", [1, 2, *net.between(2, 14, 2)], **settings)
    return net.Resize(x, "", [1.0, 1.0, *(net.choose(0.5, 0.75, 1.5, 2.0, 3.0) for _ in range(2))], **settings)


@pytest.mark.parametrize("build", [convolution, transposed_convolution, pool, resize])
def test_drawn_settings_agree(build):
    for seed in range(60):
        imported(built(build, opset=22, seed=seed))


@pytest.mark.parametrize("opset", [7, 9, 10])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizes_start_at_the_corner(opset, mode):
    def build(net):
        x, scales = net.input(1, 2, 4, 5), [1.0, 1.0, 2.0, 3.0]
        if opset == 7:
            return net.Upsample(x, scales=scales, mode=mode)
        return net.node("Upsample" if opset == 9 else "Resize", x, scales, mode=mode)

    assert len(simplified(built(build, opset)).operators) == 1


@pytest.mark.parametrize(
    ("mode", "coordinates", "rounding"),
    [
        ("nearest", "asymmetric", "floor"),
        ("nearest", "half_pixel", "round_prefer_floor"),
        ("linear", "pytorch_half_pixel", "floor"),
        ("linear", "align_corners", "floor"),
    ],
)
def test_usual_resizes_are_one_operator(mode, coordinates, rounding):
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    graph = simplified(built(lambda net: net.Resize(net.input(1, 2, 4, 5), "", "", [1, 2, 8, 10], **settings)))
    assert kinds(graph) == ["RESIZE_NEAREST_NEIGHBOR" if mode == "nearest" else "RESIZE_BILINEAR"]


@pytest.mark.parametrize(("kernel", "pad"), [(2, 0), (4, 1)])
def test_usual_transposed_convolutions_need_no_cropping(kernel, pad):
    settings = {"strides": [2, 2], "pads": [pad] * 4}
    model = built(lambda net: net.ConvTranspose(net.input(1, 2, 4, 5), net.normal(2, 3, kernel, kernel), **settings))
    assert kinds(simplified(model)) == ["TRANSPOSE_CONV"]
