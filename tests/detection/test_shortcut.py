"""The shortcut is recorded only where it equals the tail, and then gives the tail's boxes at any threshold."""

import numpy as np
import pytest

from edgetpu_pipeline.detection.shortcut import verified_shortcut
from edgetpu_pipeline.graph import Builder, Quantization, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.interface import TensorInfo
from edgetpu_pipeline.runtime.boxes import decode
from edgetpu_pipeline.runtime.shortcut import Shortcut

GRIDS, BINS, CLASSES = ((4, 6), (2, 3)), 8, 3
CELLS = sum(height * width for height, width in GRIDS)
DECODER = BoxDecoder(layout="yolov8", height=32, width=48, classes=CLASSES, units="pixels")


def tail_of(dtype="uint8", joined=False, offset=0.5, distances=range(BINS), scores=None, boxes=None):
    """`scores` and `boxes` may change those two before they are joined."""
    net, inputs, levels = Builder("tail"), [], []
    for level, grid in enumerate(GRIDS):
        widths = [4 * BINS + CLASSES] if joined else [4 * BINS, CLASSES]
        qparams = Quantization.of(0.07 + 0.03 * level, 200 + np.iinfo(dtype).min)
        inputs += (parts := [Tensor(f"y{level}{width}", (1, *grid, width), dtype, qparams) for width in widths])
        real = [net.unary("DEQUANTIZE", x, Tensor(f"{x.name}/real", x.shape)) for x in parts]
        levels.append(net.reshape(real[0] if joined else net.concat(real, 3), (1, np.prod(grid), sum(widths))))
    rows = net.concat(levels, 1)
    chances = net.unary("SOFTMAX", net.reshape(net.slice(rows, 2, 0, 4 * BINS), (1, CELLS, 4, BINS)), beta=1.0)
    sides = net.reshape(net.conv(chances, np.reshape(distances, (1, 1, 1, BINS))), (1, CELLS, 4))
    centres = np.concatenate([np.indices(grid)[::-1].reshape(2, -1).T + offset for grid in GRIDS])
    strides = np.concatenate([np.full((np.prod(grid), 1), 32 / grid[0]) for grid in GRIDS])
    near, far = net.slice(sides, 2, 0, 2), net.slice(sides, 2, 2, 4)
    middle = net.binary("ADD", net.binary("MUL", net.binary("SUB", far, near), 0.5), centres[None])
    placed = net.binary("MUL", net.concat([middle, net.binary("ADD", near, far)], 2), strides[None])
    scored = net.unary("LOGISTIC", net.slice(rows, 2, 4 * BINS, 4 * BINS + CLASSES))
    fields = [change(net, y) if change else y for change, y in ((boxes, placed), (scores, scored))]
    return net.graph(inputs[::-1], [net.concat(fields, 2)])


def described(tail):
    return [
        TensorInfo(
            name=x.name, shape=x.shape, dtype=x.dtype, scale=x.quantization.scale, zero_point=x.quantization.zero_point
        )
        for x in tail.inputs
    ]


@pytest.mark.parametrize(
    "form",
    [{}, {"dtype": "int8"}, {"joined": True}, {"offset": 0.0}, {"distances": np.arange(BINS) ** 1.1}],
    ids=["apart", "int8", "joined", "no_offset", "uneven_bins"],
)
def test_the_boxes_are_the_tails_at_every_threshold(form):
    tail = tail_of(**form)
    plan = verified_shortcut(tail, DECODER, described(tail))
    shortcut = Shortcut(plan.model_dump(), [tensor.model_dump() for tensor in described(tail)])
    random, counts = np.random.default_rng(1), set()
    for min_score in (0.25, 0.9, 0.5, 0.001, 0.99, 0.0, 1.0, 0.25):
        raw = [random.integers(0, 256, x.shape, np.uint8).view(x.dtype) for x in tail.inputs]
        wanted = decode(Interpreter(tail)(raw), DECODER.model_dump(), min_score)
        given = decode([shortcut.candidates(raw, min_score)], DECODER.model_dump(), min_score)
        for ours, theirs in zip(given, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-3)
        counts.add(len(given[0]))
    assert min(counts) == 0 and max(counts) > 10


def one_of(shape, place, value):
    constant = np.ones(shape)
    constant[place] = value
    return constant


@pytest.mark.parametrize(
    "change",
    [
        {"scores": lambda net, y: net.binary("MUL", y, y)},
        {"scores": lambda net, y: net.binary("MUL", y, one_of(y.shape, (0, 17, 2), 0.999))},
        {"boxes": lambda net, y: net.binary("MUL", y, one_of(y.shape, (0, 15, 0), 1.01))},
        {"boxes": lambda net, y: net.binary("MUL", y, y)},
        {"boxes": lambda net, y: net.binary("MUL", y, 0.0)},
        {"boxes": lambda net, y: net.binary("MINIMUM", y, 220.0)},
        {"scores": lambda net, y: net.concat([y, y], 2)},
    ],
    ids=["squared_scores", "one_score", "one_anchor", "squared_boxes", "no_boxes", "rare_clamp", "more_fields"],
)
def test_a_tail_that_computes_anything_else_keeps_running(change):
    tail = tail_of(**change)
    assert verified_shortcut(tail, DECODER, described(tail)) is None
