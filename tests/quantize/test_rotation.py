"""Rotating a transformer's residual stream."""

import numpy as np
import pytest

from edgetpu_pipeline.graph import Builder, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.quantize.rotation import residual_streams, rotate_streams
from tests.helpers.quantizing import Case, closeness, kinds, normal, stacked

WIDTH = 64
LOUD = np.where(np.arange(WIDTH) == 5, 40, 1).astype(np.float32)


def mean(b, x, as_layer):
    return b.conv(x, np.full((1, 1, 1, WIDTH), 1 / WIDTH, np.float32)) if as_layer else b.reduce("MEAN", x, (3,))


def norm(b, x, centred=True, as_layer=True):
    x = b.binary("SUB", x, mean(b, x, as_layer)) if centred else x
    variance = b.binary("ADD", mean(b, b.binary("MUL", x, x), as_layer), 1e-5)
    return b.binary("MUL", x, b.unary("RSQRT", variance))


def transformer(end=lambda b, x: b.conv(x, normal(4, 1, 1, WIDTH) / LOUD), first="NONE", **form):
    """One channel of the stream is far larger than the others, and the layers that read it give it little weight."""
    b, tokens = Builder("block"), Tensor("x", (1, 1, 8, 16))
    x = b.conv(tokens, normal(WIDTH, 1, 1, 16) / 4, LOUD - 1, activation=first)
    x = b.binary("ADD", b.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0)]), normal(1, 1, 9, WIDTH) + (LOUD - 1) / 4)
    for seed in range(2):
        hidden = b.conv(norm(b, x, **form), normal(32, 1, 1, WIDTH, seed=seed) / LOUD, activation="RELU")
        x = b.binary("ADD", x, b.conv(hidden, normal(WIDTH, 1, 1, 32, seed=seed) / 16, normal(WIDTH) / 4))
    return b.graph([tokens], [end(b, x)])


@pytest.mark.parametrize(
    ("form", "added"),
    [
        ({}, 0),
        ({"centred": False}, 0),
        ({"as_layer": False}, 0),
        ({"end": lambda b, x: b.conv(b.slice(x, 2, 0, 1), normal(4, 1, 1, WIDTH))}, 0),
        ({"end": lambda b, x: b.conv(b.reduce("MEAN", x, (2,)), normal(4, 1, 1, WIDTH))}, 0),
        ({"end": lambda b, x: b.slice(x, 3, 0, 8)}, 1),
        ({"end": lambda b, x: b.reshape(norm(b, x), (1, 9, WIDTH))}, 1),
        ({"end": lambda b, x: b.binary("MUL", norm(b, x), normal(WIDTH))}, 1),
    ],
)
def test_a_rotation_keeps_the_function(form, added):
    case = Case(transformer(**form))
    streams = residual_streams(case.graph)
    rotated = rotate_streams(case.graph, streams)
    run = Interpreter(rotated)

    assert len(streams) == 1
    assert len(kinds(rotated)) - len(kinds(case.graph)) == added
    assert closeness(case.expected()[0], stacked([run(sample.arrays) for sample in case.unseen])[0]) > 80


def test_a_stream_that_an_activation_writes_is_left_alone():
    assert residual_streams(transformer(first="RELU")) == []


def test_the_search_keeps_a_rotation_that_spreads_an_outlier_channel(monkeypatch):
    case = Case(transformer())
    result = case.quantize()
    monkeypatch.setattr("edgetpu_pipeline.quantize.candidates.residual_streams", lambda graph: [])

    assert [choice.kept for choice in result.choices if "rotation" in choice.method] == [True]
    assert case.sqnr(result.graph, "2.5") > case.sqnr(case.quantize().graph) + 2
