"""The passes before quantization report what they did, and all agree on the arithmetic of normalization."""

import numpy as np
import pytest

from edgetpu_pipeline.data.inputs import InputSpec, Normalization
from edgetpu_pipeline.graph import Builder, Quantization, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.engine import BrokenRewriteError, checked
from edgetpu_pipeline.rewrites.input.affine import strip_input_affine
from edgetpu_pipeline.rewrites.input.normalization import fold_normalization
from edgetpu_pipeline.rewrites.pool_to_mean import pool_to_mean
from tests.helpers.quantizing import kinds, normal

SHAPE = (1, 4, 4, 3)
IMAGE = Preprocessing(height=4, width=4, channels=3, mean=(30, 120, 220), std=(20, 50, 90), bgr=True)
SPEC = InputSpec("image", SHAPE, IMAGE)
PIXELS = np.random.default_rng(0).integers(256, size=SHAPE).astype(np.uint8)


def graph_of(build):
    builder, x = Builder("layer"), Tensor("image", SHAPE)
    return builder.graph([x], [build(builder, x)])


def reported(rewritten):
    return [(applied.name, applied.layers) for applied in rewritten.applied]


def test_a_normalization_can_be_extended_and_inverted():
    values = (PIXELS[..., ::-1] - np.array(IMAGE.mean)) / IMAGE.std
    extended = Normalization.of(IMAGE).plus(np.array([1, 2, 3])).times(-2).flipped()

    np.testing.assert_allclose(SPEC.normalized(PIXELS), values, atol=1e-5)
    np.testing.assert_allclose(extended.apply(PIXELS), (-2 * np.add(values, [1, 2, 3]))[..., ::-1], atol=1e-5)
    np.testing.assert_allclose(extended.invert(extended.apply(PIXELS)), PIXELS, atol=1e-3)


def test_folding_is_reported_for_images_only():
    graph = graph_of(lambda b, x: b.conv(x, normal(4, 1, 1, 3)))

    assert reported(fold_normalization(graph, [SPEC])) == [("fold-normalization", ("image",))]
    assert reported(fold_normalization(graph, [InputSpec("image", SHAPE)])) == []


def test_a_global_pool_becomes_a_mean_with_the_same_values():
    graph = graph_of(lambda b, x: b.pool("AVERAGE_POOL_2D", x, (4, 4), (4, 4)))
    result = pool_to_mean(graph)

    assert (kinds(result.graph), reported(result)) == (["MEAN"], [("pool-to-mean", ("layer",))])
    np.testing.assert_allclose(*(Interpreter(each)([normal(*SHAPE)]) for each in (graph, result.graph)), atol=1e-6)
    assert reported(pool_to_mean(graph_of(lambda b, x: b.pool("AVERAGE_POOL_2D", x, (2, 2), (2, 2))))) == []


def test_an_input_affine_moves_into_the_mean_and_std():
    rounded = Tensor("rounded", SHAPE, "int8", Quantization.of(0.1))
    graph = graph_of(lambda b, x: b.unary("QUANTIZE", b.binary("MUL", b.binary("SUB", x, 0.5), 2.0), rounded))
    result, (spec,) = strip_input_affine(graph, [SPEC])

    assert (kinds(result.graph), reported(result)) == (["QUANTIZE"], [("strip-input-affine", ("layer",))])
    np.testing.assert_allclose(spec.normalized(PIXELS), (SPEC.normalized(PIXELS) - 0.5) * 2, atol=1e-4)


def test_a_pass_that_breaks_the_graph_is_named():
    graph = graph_of(lambda b, x: b.unary("ABS", b.unary("NEG", x)))

    with pytest.raises(BrokenRewriteError, match=r"careless.*nothing computes"):
        checked(graph, graph.but(operators=graph.operators[1:]), AppliedRewrite(name="careless", reason=""))
