"""Each rule, on both sides of its limit. The sizes are those of real operators whose fate is known."""

import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target.rules import RULES, judge
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Quantization, Tensor
from tests.edgetpu.graphs import GRID, weights
from tests.edgetpu.graphs import activation as x
from tests.edgetpu.operator_page import PAGE, operator_page


def op(method, *arguments, **options):
    builder = Builder("layer")
    getattr(builder, method)(*arguments, **options)
    return builder.operators[0]


def integers(*values):
    return Tensor.constant("integers", np.array(values, np.int32))


def transpose(*shape, order=(0, 3, 1, 2)):
    return op("transpose", x(*shape), order)


def conv(kernel=(3, 3), inputs=4, **options):
    return op("conv", x(1, 64, 64, 4), weights(8, *kernel, inputs), **options)


def dense(rows, depth):
    return op("dense", x(rows, depth), weights(1, depth))


def resize(kind, before, after, channels, **options):
    return op("resize", f"RESIZE_{kind}", x(1, before, before, channels), (after, after), **options)


def sliced(stride):
    return op("slice", x(1, 8, 8, 3), 1, 0, 4).with_input(3, integers(1, stride, 1, 1))


def tile(source):
    return op("emit", "TILE", [source, integers(1, 33, 33, 1)], (1, 33, 33, 128))


def split(shape, axis, part):
    return op("append", "SPLIT", [integers(axis), x(*shape)], [x(*part)] * (shape[axis] // part[axis]))


MAP = x(1, 8, 8, 4)
PACKED = op("emit", "PACK", [x(15, 256)] * 32, (32, 15, 256), axis=0)
PER_CHANNEL = weights(1, 4, 4).but(quantization=Quantization((0.1,) * 4, (0,) * 4, axis=2))
HALF_PIXEL = resize("NEAREST_NEIGHBOR", 10, 20, 8, half_pixel_centers=True)

MAPPED = [
    conv(),
    conv(kernel=(3, 1), dilation=(4, 1)),
    conv(kernel=(16, 16), dilation=(2, 2)),
    dense(1, 94_400),
    dense(7072, 8),
    dense(9856, 2).with_input(1, x(1, 2)),
    transpose(1, 22, 22, 144),
    transpose(1, 24, 24, 144),
    transpose(1, 4, 16, 756, order=(0, 2, 1, 3)),
    op("unary", "LOGISTIC", x(1, 320, 320, 16)),
    op("unary", "LOGISTIC", x(1, 80, 2100)),
    op("unary", "LOGISTIC", x(1, 1917, 91)),
    op("unary", "SOFTMAX", x(1, 16_384)),
    op("unary", "SOFTMAX", x(1, 4, 8400, 16)),
    op("reshape", x(1, 118, 100, 8), (1, 94_400)),
    op("reshape", x(1, 28, 28, 255), (1, 784, 3, 85)),
    op("reduce", "MEAN", x(1, 128, 64, 3), (1, 2)),
    op("reduce", "MEAN", MAP, (-1,)),
    op("reduce", "SUM", x(32, 4, 256), (0,)),
    op("concat", [MAP, weights(1, 8, 8, 1, fill=0)], 3),
    op("pad", MAP, [(0, 0), (1, 1), (1, 1), (0, 4)]),
    op("emit", "PRELU", [MAP, weights(1, 1, 4)], MAP.shape),
    resize("BILINEAR", 64, 128, 32, half_pixel_centers=True).but(version=3),
    resize("BILINEAR", 33, 33, 19, align_corners=True),
    resize("NEAREST_NEIGHBOR", 40, 80, 128),
    resize("NEAREST_NEIGHBOR", 64, 128, 128),
    conv(kernel=(40, 40)),
    split((1, 96, 64, 1), 0, (1, 96, 64, 1)),
    split((1, 8, 8, 6), 3, (1, 8, 8, 1)),
    sliced(2),
    tile(x(1, 1, 1, 128, dtype="uint8")),
    HALF_PIXEL,
    PACKED,
]

REFUSED = [
    ("operator", op("unary", "LEAKY_RELU", MAP), 16),
    ("operator", op("unary", "EXP", MAP), 16),
    ("does-not-load", op("unary", "GELU", MAP), 16),
    ("does-not-load", op("unary", "EXP", MAP).but(version=2), 16),
    ("does-not-load", op("unary", "CUSTOM", MAP).but(custom_code="FlexAtan"), 16),
    ("custom-operator", op("unary", "CUSTOM", MAP).but(custom_code="TFLite_Detection_PostProcess"), 16),
    ("data-type", op("unary", "RELU", x(1, 4, dtype="float32")), 16),
    ("data-type", op("unary", "RELU", x(1, 4, dtype="int16")), 16),
    ("indices-or-booleans", op("reshape", x(1, 4, dtype="bool"), (4,)), 16),
    ("outer-dimension", op("unary", "RELU", x(2, 8, 8, 4)), 16),
    ("outer-dimension", op("emit", "PACK", [x(1, 10, 10, 128)] * 2, (1, 10, 10, 2, 128), axis=3), 16),
    ("computed-parameter", conv().with_input(1, x(8, 3, 3, 4)), 16),
    ("computed-parameter", op("reduce", "MEAN", MAP, (1,)).with_input(1, x(1, dtype="int32")), 16),
    ("runtime-too-old", transpose(1, 2, 2, 4), 15),
    ("add-version", op("binary", "ADD", MAP, MAP).but(version=4), 16),
    ("dense-version", dense(1, 8).but(version=5), 14),
    ("grouped-convolution", conv(inputs=2), 16),
    ("unequal-dilation", conv(dilation=(2, 1)), 16),
    ("fused-activation", op("concat", [MAP, MAP], 3).with_options(fused_activation_function="RELU"), 16),
    ("dense-matrix-product", dense(2, 8), 15),
    ("shuffled-weights", dense(1, 8).with_options(weights_format=1), 16),
    ("large-dense", dense(7168, 16), 16),
    ("per-channel-product", op("emit", "BATCH_MATMUL", [x(1, 4, 4), PER_CHANNEL], (1, 4, 4)), 16),
    ("large-mean", op("reduce", "MEAN", x(1, 256, 128, 3), (1, 2)), 16),
    ("mean-over-channels", op("reduce", "MEAN", x(1, 8, 8, 3), (3,)), 16),
    ("reduction-over-batch", op("reduce", "REDUCE_MAX", x(4, 8, 8), (0,)), 16),
    ("spatial-alpha", op("emit", "PRELU", [MAP, weights(8, 8, 4)], MAP.shape), 16),
    ("softmax-of-rows", op("unary", "SOFTMAX", MAP), 15),
    ("wide-softmax", op("unary", "SOFTMAX", x(1, 21_843)), 16),
    ("large-transpose", transpose(1, 40, 40, 65), 16),
    ("large-transpose", transpose(1, 4, 16, 2100, order=(0, 2, 1, 3)), 16),
    ("large-flat-tensor", op("reshape", x(1, 144, 40, 40), (1, 144, 1600)), 16),
    ("large-flat-tensor", op("slice", x(1, 144, 2100), 1, 0, 64), 16),
    ("large-flat-tensor", op("unary", "LOGISTIC", x(1, 80, 8400)), 16),
    ("constant-in-concatenation", op("concat", [MAP, weights(1, 8, 8, 1)], 3), 16),
    ("constant-in-concatenation", op("concat", [MAP, *[weights(1, 8, 8, 1, fill=0)] * 2], 3), 16),
    ("split-of-batch", split((2, 64, 32), 0, (1, 64, 32)), 16),
    ("padded-axis", op("pad", x(1, 4), [(0, 1), (0, 0)]), 16),
    ("padded-axis", op("pad", MAP, [(0, 0), (0, 0), (0, 0), (0, 4)]), 1),
    ("pack-of-batch", PACKED, 15),
    ("slice-mask", sliced(1).with_options(ellipsis_mask=1), 16),
    ("slice-stride", sliced(2), 15),
    ("slice-stride", sliced(-1), 16),
    ("signed-tile", tile(x(1, 1, 1, 128, dtype="uint8")).but(outputs=(x(1, 33, 33, 128, dtype="float32"),)), None),
    ("resize-version", HALF_PIXEL, 15),
    ("large-bilinear-factor", resize("BILINEAR", 1, 33, 256, align_corners=True), 16),
    ("large-nearest-output", resize("NEAREST_NEIGHBOR", 128, 256, 64), 16),
    ("large-bilinear-output", resize("BILINEAR", 256, 512, 32), 16),
]

UNKNOWN = [
    ("operator", op("unary", "DEPTH_TO_SPACE", MAP)),
    ("unproven-version", op("binary", "MUL", MAP, MAP).but(version=3)),
    ("high-rank", op("unary", "RELU", x(1, 1, 8, 8, 4))),
    ("large-kernel", conv(kernel=(41, 41))),
    ("wide-dense", dense(1, 150_000)),
    ("wide-lstm", op("emit", "UNIDIRECTIONAL_SEQUENCE_LSTM", [x(1, 5, 1280)], (1, 5, 32))),
    ("dense-keeping-rank", dense(4, 8).with_options(keep_num_dims=True)),
    ("wide-average", op("pool", "AVERAGE_POOL_2D", x(1, 128, 128, 4), (128, 128), (1, 1))),
    ("softmax-of-batch", op("unary", "SOFTMAX", x(16, 10))),
    ("borderline-transpose", transpose(1, 17, 17, 256)),
    ("borderline-transpose", transpose(1, 26, 26, 144)),
    ("borderline-flat-tensor", op("unary", "TANH", x(1, 80, 8400))),
    ("borderline-flat-tensor", op("reshape", x(1, 784, 3, 85), (1, 2352, 85))),
    ("large-reshape", op("reshape", x(1, 80, 80, 255), (1, 6400, 3, 85))),
    ("long-stride", sliced(3)),
    ("unproven-tile", tile(x(1, 1, 1, 128))),
    ("unproven-resize-factor", resize("NEAREST_NEIGHBOR", 10, 40, 8)),
    ("unproven-resize-size", resize("NEAREST_NEIGHBOR", 128, 256, 32)),
]


@pytest.mark.parametrize("operator", MAPPED, ids=lambda operator: operator.kind)
def test_maps(operator):
    verdict = judge(operator, Target())
    assert verdict.status == "maps", verdict


@pytest.mark.parametrize(("rule", "operator", "compiler"), REFUSED, ids=[case[0] for case in REFUSED])
def test_is_refused(rule, operator, compiler):
    verdict = judge(operator, Target(compiler or 16), as_quantized=compiler is None)
    assert (verdict.status, verdict.rule) == ("refused", rule)
    assert verdict.reason and verdict.remedy and verdict.basis != "none"


@pytest.mark.parametrize(("rule", "operator"), UNKNOWN, ids=[case[0] for case in UNKNOWN])
def test_is_unknown(rule, operator):
    verdict = judge(operator, Target())
    assert (verdict.status, verdict.rule) == ("unknown", rule)


def test_every_rule_has_a_case():
    assert {rule.name for rule in RULES} | {"operator"} == {case[0] for case in REFUSED + UNKNOWN}


def test_an_older_runtime_takes_operators_away_but_not_versions():
    target = Target(min_runtime_version=13)
    assert judge(transpose(1, 2, 2, 4), target).status == "refused"
    assert judge(HALF_PIXEL, target).status == "maps"


def test_quantization_settles_types_and_versions_but_not_sizes():
    def verdict(operator):
        return judge(operator, Target(), as_quantized=True).status

    real = x(1, 40, 40, 144, dtype="float32")
    assert verdict(op("binary", "ADD", real, real).but(version=4)) == "maps"
    assert verdict(op("unary", "QUANTIZE", real, real.but(dtype="int8", quantization=GRID))) == "maps"
    assert verdict(op("transpose", real, (0, 3, 1, 2))) == "refused"
    assert verdict(op("unary", "GELU", real)) == "refused"
    assert verdict(op("binary", "ADD", *[x(4, dtype="int32")] * 2)) == "refused"


def test_the_docs_table_is_current():
    assert PAGE.read_text() == operator_page(), "Run: python -m tests.edgetpu.operator_page"
