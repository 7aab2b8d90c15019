"""The estimate and the choices made by it, from the command line."""

import numpy as np
import pytest

from edgetpu_pipeline import Report
from edgetpu_pipeline.graph import Builder, Tensor, write_graph


@pytest.fixture
def built(cli, tmp_path):
    """A segmenter that ends in a transposed convolution, and whose first layer has 4 dead channels of 12."""
    random = np.random.default_rng(0)
    first, second, last = (random.normal(size=s).astype("f4") for s in [(12, 3, 3, 3), (8, 1, 1, 12), (1, 2, 2, 8)])
    first[:4] = 0
    builder, x = Builder("net"), Tensor("x", (1, 96, 96, 3), "float32")
    y = builder.transpose_conv(builder.conv(builder.conv(x, first, activation="RELU"), second), last)
    (tmp_path / "net.tflite").write_bytes(write_graph(builder.graph([x], [y])))
    np.save(tmp_path / "samples.npy", random.integers(0, 256, (8, 96, 96, 3), np.uint8))

    def build(*flags):
        source = ("--model", tmp_path / "net.tflite", "--data", tmp_path / "samples.npy", "--preset", "unit")
        _, printed = cli("build-edgetpu", *source, "--effort", "fast", "--out", tmp_path / "out", *flags)
        return Report.load(tmp_path / "out"), " ".join(printed.split())

    return build


def test_a_build_takes_the_quicker_form_and_says_where_the_time_goes(built):
    report, printed = built("--host", "usb2")
    assert {"tail-quicker", "dead-channels"} <= {rewrite.name for rewrite in report.rewrites}
    assert report.cost.output_bytes.value == 96 * 96 * 4 and report.cost.latency[0].terms["tail"].value > 0
    assert report.accuracy.outputs[0].sqnr.value > 30
    assert "a frame on a desktop with USB 2 (predicted). The largest part is sending the outputs back" in printed


def test_without_a_tail_the_outputs_are_the_sources(built):
    report, _ = built("--tail", "none")
    assert [output.shape for output in report.interface.outputs] == [(1, 192, 192, 1)]
    assert report.cost.output_bytes.value == 192 * 192 * 4
