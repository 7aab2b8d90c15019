import numpy as np
import pytest

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.graph import Builder, Quantization, Tensor, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.quantize.tensorflow import FLAG_SETS, converter_strategies, quantize_with_tensorflow
from tests.helpers.samples import samples_of
from tests.helpers.sources import recipe_for, sources

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
INPUTS = (InputSpec("z", (1, 6, 6, 3)), InputSpec("a", (1, 4)))


def noise(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


@pytest.fixture(scope="module")
def feeds():
    """The two inputs have different ranges, so that a mix-up shows in their scales."""
    samples = samples_of(INPUTS, [(noise(1, 6, 6, 3), 10 * noise(1, 4)) for _ in range(30)])
    return Feeds(samples, ModelInputs.unquantized(INPUTS))


@pytest.fixture(scope="module")
def source():
    return import_model(recipe_for(sources() / "attention"))


@pytest.fixture(scope="module")
def rungs(source, feeds):
    return dict(converter_strategies(recipe_for(sources() / "attention"), source, feeds))


def of_kind(graph, kind):
    return [op for op in graph.operators if op.kind == kind]


def assert_approximates(quantized, graph, feeds):
    ends = (*quantized.inputs, *quantized.outputs)
    assert [(t.name, t.dtype) for t in ends] == [(t.name, "int8") for t in (*graph.inputs, *graph.outputs)]
    assert [tensor.quantization.scale for tensor in quantized.inputs] == pytest.approx([2 / 255, 20 / 255], rel=0.1)
    assert not any(tensor.is_float for tensor in quantized.tensors)
    assert not any(op.input(1).quantization.per_channel for op in of_kind(quantized, "FULLY_CONNECTED"))
    stored = Interpreter(quantized)([t.stored(values) for t, values in zip(quantized.inputs, feeds[0], strict=True)])
    for tensor, ours, exact in zip(quantized.outputs, stored, Interpreter(graph)(feeds[0]), strict=True):
        np.testing.assert_allclose(tensor.real(ours), exact, atol=6 * tensor.quantization.scale)


def test_the_quantizer_keeps_names_order_layers_and_learned_ranges(feeds):
    b, z, a = Builder("block"), Tensor("z", (1, 6, 6, 3)), Tensor("a", (1, 4))
    learned = Tensor("learned", (1, 6, 6, 2), quantization=Quantization.of(0.1, -7))
    features = b.conv(z, noise(2, 3, 3, 3), out=learned)
    outputs = [b.dense(features, noise(3, 72), out=Tensor("y", (1, 3))), b.binary("MUL", a, 2.0, Tensor("b", (1, 4)))]
    graph = b.graph([z, a], outputs)

    quantized = quantize_with_tensorflow(graph, feeds)
    assert_approximates(quantized, graph, feeds)
    (convolution,) = of_kind(quantized, "CONV_2D")
    assert convolution.output.quantization.scale == pytest.approx(0.1)
    assert convolution.output.quantization.zero_point == -7
    assert {op.origin for op in quantized.operators} == {"block"}


@pytest.mark.parametrize("flag_set", FLAG_SETS, ids=lambda flag_set: flag_set.name)
def test_each_flag_set_gives_a_faithful_int8_model(rungs, source, feeds, flag_set):
    assert_approximates(rungs[flag_set.name], source.graph, feeds)


def test_each_flag_set_has_its_effect(rungs):
    plain, unfolded, legacy, per_tensor = (rungs[flag_set.name] for flag_set in FLAG_SETS)
    assert len({write_graph(graph) for graph in rungs.values()}) == len(FLAG_SETS)
    assert of_kind(plain, "BATCH_MATMUL") and not of_kind(unfolded, "BATCH_MATMUL")
    assert len(of_kind(legacy, "QUANTIZE")) != len(of_kind(plain, "QUANTIZE"))
    assert [of_kind(g, "CONV_2D")[0].input(1).quantization.per_channel for g in (plain, per_tensor)] == [True, False]


def test_a_flag_set_with_nothing_to_act_on_is_no_rung(feeds):
    b, x = Builder("net"), Tensor("x", (1, 4))
    graph = b.graph([x], [b.dense(x, noise(2, 4))])
    assert [flag_set.has_effect(graph) for flag_set in FLAG_SETS] == [True, False, True, False]
    assert not list(converter_strategies(recipe_for("net.tflite"), Source(graph, graph, "tflite", False), feeds))
