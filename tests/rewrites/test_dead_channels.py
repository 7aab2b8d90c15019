import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target import workload
from edgetpu_pipeline.graph import Builder, Tensor
from edgetpu_pipeline.rewrites.dead_channels import remove_dead_channels
from tests.helpers.integer_graphs import run


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def pruned(window=1, depthwise=False, is_output=False):
    """Of 8 channels, the first is always 0 after its RELU, the second is always 2, and the third is never read."""
    first, bias, last = normal(8, 3, 3, 3), normal(8), normal(5, window, window, 8)
    first[:2], bias[:2], last[..., 2] = 0, (-1, 2), 0
    builder, x = Builder("net"), Tensor("x", (1, 6, 6, 3), "float32")
    y = inner = builder.unary("RELU", builder.conv(x, first, bias))
    if depthwise:
        y = builder.conv(y, normal(1, 3, 3, 8), normal(8), depthwise=True, activation="RELU6")
    return builder.graph([x], [builder.conv(y, last, normal(5)), *([inner] if is_output else [])])


def widths_after(graph):
    result, feed = remove_dead_channels(graph).graph, [normal(*graph.inputs[0].shape)]
    np.testing.assert_allclose(run(result, feed)[0], run(graph, feed)[0], atol=1e-4)
    return [op.output.shape[-1] for op in result.operators]


@pytest.mark.parametrize(("window", "left"), [(1, 5), (3, 6)])
def test_dead_channels_go_but_for_a_constant_that_meets_padding(window, left):
    assert widths_after(pruned(window)) == [left, left, 5]


def test_an_output_keeps_its_channels():
    assert widths_after(pruned(is_output=True)) == [8, 8, 5]


def test_the_quantizer_keeps_its_spare_channels_unless_the_weights_would_stream(monkeypatch):
    assert widths_after(pruned(depthwise=True)) == [8, 8, 8, 5]
    monkeypatch.setattr(workload, "CACHE_BYTES", 1000)
    assert widths_after(pruned(depthwise=True)) == [6, 6, 6, 5]


def test_a_dense_layer_can_lose_both_inputs_and_outputs():
    matrices = [normal(8, 4), normal(7, 8), normal(3, 7)]
    matrices[0][:3], matrices[1][:1] = 0, 0
    builder = Builder("net")
    x = y = Tensor("x", (1, 4), "float32")
    for matrix in matrices:
        y = builder.dense(y, matrix, normal(len(matrix)))
    assert widths_after(builder.graph([x], [y])) == [5, 6, 3]
