"""Real models come out wholly mapped, with the same answers."""

import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.graph.qparams import span
from edgetpu_pipeline.rewrites.passes import legalize, simplify
from edgetpu_pipeline.rewrites.versions import set_versions
from tests.helpers.old_runtimes import run_on
from tests.helpers.requirements import shared
from tests.rewrites.checks import decibels, kinds, results


def _rewritten(graph):
    return set_versions(legalize(simplify(graph, Target()).graph, Target()).graph)


def _doubts(graph):
    mapping = predict(graph, Target(), as_quantized=graph.inputs[0].is_float)
    return [(op.kind, op.reason) for op in mapping.operators if op.verdict != "maps"]


def _until(graph, kind):
    """The graph up to its last operator of a kind."""
    last = next(op for op in reversed(graph.operators) if op.kind == kind)
    return graph.between(graph.inputs, last.outputs)


def _pixels(graph):
    """Smooth values that fill the input's range."""
    (x,) = graph.inputs
    wave = (1 + np.sin(np.arange(x.size) / 37)).reshape(x.shape).astype(np.float32) / 2
    low, high = span(x) if x.is_quantized else (0, 1)
    return [low + wave * (high - low)]


@pytest.mark.parametrize("name", ["selfie_float", "selfie_original"])
def test_the_selfie_segmenter_maps_and_keeps_its_answers(name):
    after = _rewritten(load_graph(shared(f"models/{name}.tflite")))
    assert _doubts(after) == []
    reference = load_graph(shared("models/selfie_float.tflite"))
    feed = _pixels(reference)
    np.testing.assert_allclose(results(after, feed)[0], results(reference, feed)[0], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "last"), [("deeplabv3_pascal", "CONV_2D"), ("dense_leaky_relu", "LEAKY_RELU"), ("yolov10n_192", "CONV_2D")]
)
def test_the_body_of_a_quantized_model_maps_and_agrees_on_old_runtimes(name, last):
    body = _until(load_graph(shared(f"compiler/pairs/{name}.tflite")), last)
    after = _rewritten(body)
    assert _doubts(after) == []
    feed = _pixels(body)
    (expected,), (found,) = results(body, feed), results(after, feed)
    assert decibels(expected, found) > 100  # These rewrites are exact.
    run_on("2.6", after)
    ((old,),) = run_on("2.5", after, [[after.inputs[0].stored(feed[0])]])
    assert decibels(found, after.outputs[0].real(old)) > 18  # Kernels round differently, and depth adds it up.


def test_yolov10_keeps_its_attention_whole_and_gets_its_depthwise_convolution_back():
    graph = load_graph(shared("compiler/pairs/yolov10n_192.tflite"))
    before, after = kinds(graph), kinds(_rewritten(graph))
    assert after.count("BATCH_MATMUL") == before.count("BATCH_MATMUL") == 2
    assert after.count("CONV_2D") == before.count("CONV_2D") - 128
