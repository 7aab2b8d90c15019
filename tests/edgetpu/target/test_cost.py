import csv
import statistics

import pytest

from edgetpu_pipeline.edgetpu.target.cost import CACHE_BYTES, estimate_cost, macs
from edgetpu_pipeline.edgetpu.target.latency import Workload, estimate_latency
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, load_graph
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.compilation import Compilation
from tests.edgetpu.graphs import activation, chain, weights
from tests.helpers.requirements import shared


def cost_of(graph, compilation=None):
    return estimate_cost(graph, predict(graph, Target()), compilation)


def large_dense():
    builder, x = Builder(), activation(1, 4096)
    return builder.graph([x], [builder.dense(x, weights(2560, 4096))])


def test_multiply_accumulates_by_kind():
    builder, x = Builder(), activation(1, 10, 10, 4)
    builder.conv(x, weights(8, 3, 3, 4), stride=(2, 2))
    builder.conv(x, weights(1, 3, 3, 8), depthwise=True)
    builder.transpose_conv(x, weights(8, 2, 2, 4))
    builder.dense(x, weights(7, 40))
    builder.emit("BATCH_MATMUL", [activation(2, 5, 3), activation(2, 5, 7)], (2, 3, 7), adj_x=True)
    builder.unary("RELU", x)
    assert list(map(macs, builder.operators)) == [25 * 8 * 36, 100 * 8 * 9, 100 * 4 * 8 * 4, 10 * 7 * 40, 42 * 5, 0]


def test_weights_beyond_the_cache_are_streamed_and_dominate():
    cost = cost_of(large_dense())
    assert cost.parameter_bytes.value == 2560 * 4096 + 4 * 2560
    assert cost.streamed_bytes.value == cost.parameter_bytes.value - CACHE_BYTES
    for estimate in cost.latency:
        assert max(estimate.terms, key=lambda name: estimate.terms[name].value) == "streaming"
        assert estimate.low.value < estimate.typical.value < estimate.high.value


def test_the_compilers_figures_override_the_estimate():
    real = Figure(value=0, unit="bytes", provenance="compiler")
    cost = cost_of(large_dense(), Compilation(status="compiled", command="", cached_bytes=real, streamed_bytes=real))
    assert cost.streamed_bytes == real and cost.latency[0].terms["streaming"].value == 0


def test_stranded_convolutions_are_paid_for():
    mapped, cut = (cost_of(chain("RELU", kind, "CONV_2D", size=16, channels=1024)) for kind in ("RELU", "LEAKY_RELU"))
    assert cut.latency[0].typical.value > 10 * mapped.latency[0].typical.value


def published(host):
    with shared("device/latency.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["in_fit"] == "1" and row["host"] == host]


def ratio_to_published(row, host_index):
    counts = {name: int(value) for name, value in row.items() if value.isdigit()}
    work = Workload(
        edgetpu_macs=counts["conv_macs"] + counts["depthwise_macs"] - counts["cpu_macs"],
        transferred_bytes=counts["input_bytes"] + counts["tpu_output_bytes"],
        streamed_bytes=max(counts["parameter_bytes"] - CACHE_BYTES, 0),
        cpu_macs=counts["cpu_macs"],
        cpu_elements=counts["cpu_output_elements"],
    )
    return estimate_latency(work)[host_index].typical.value / float(row["latency_ms"])


@pytest.mark.parametrize(
    ("host", "index", "models", "within_30_percent"), [("dev_board", 0, 8, 7), ("desktop_usb3", 1, 18, 16)]
)
def test_estimates_are_near_googles_published_latencies(host, index, models, within_30_percent):
    errors = [abs(ratio_to_published(row, index) - 1) for row in published(host)]
    print(f"{host}: {len(errors)} models, median error {statistics.median(errors):.0%}, worst {max(errors):.0%}")
    assert len(errors) == models
    assert statistics.median(errors) < 0.25
    assert sum(error <= 0.3 for error in errors) >= within_30_percent


@pytest.mark.parametrize(
    ("name", "dev_board", "desktop"),
    [("mobilenet_v2", 2.6, 2.6), ("deeplabv3_pascal", 241, 43), ("ssd_mobilenet_v1", 11, 6.5)],
)
def test_the_range_from_a_real_file_holds_its_published_latency(name, dev_board, desktop):
    estimates = cost_of(load_graph(shared(f"compiler/pairs/{name}.tflite"))).latency
    for estimate, measured in zip(estimates, (dev_board, desktop), strict=True):
        assert estimate.low.value < measured < estimate.high.value
