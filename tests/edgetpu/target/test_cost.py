import csv
import statistics

import pytest

from benchmarks import latency as benchmark
from edgetpu_pipeline.edgetpu.target.cost import estimate_cost, fit_correction, frame_time
from edgetpu_pipeline.edgetpu.target.cycles import cache_bytes, cycles, macs
from edgetpu_pipeline.edgetpu.target.latency import HOSTS, estimate_latency
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.edgetpu.target.workload import CACHE_BYTES, Workload
from edgetpu_pipeline.graph import Builder, load_graph
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.compilation import Compilation
from tests.edgetpu.graphs import activation, chain, weights
from tests.helpers.requirements import shared


def cost_of(graph, compilation=None, **options):
    return estimate_cost(graph, predict(graph, Target()), compilation, **options)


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
    assert (cost.cached_bytes.value, cost.streamed_bytes.value) == (0, 2560 * (4096 + 8)), "a layer is cached whole"
    assert "Segments cannot help" in cost.savings[0].change
    for estimate in cost.latency:
        assert max(estimate.terms, key=lambda name: estimate.terms[name].value) == "streaming"
        assert estimate.low.value < estimate.typical.value < estimate.high.value


def test_the_compilers_figures_override_the_estimate():
    real = Figure(value=0, unit="bytes", provenance="compiler")
    cost = cost_of(large_dense(), Compilation(status="compiled", command="", cached_bytes=real, streamed_bytes=real))
    assert cost.streamed_bytes == real and cost.latency[0].terms["streaming"].value == 0


def test_stranded_convolutions_are_paid_for():
    graphs = (chain("RELU", kind, "CONV_2D", size=16, channels=1024) for kind in ("RELU", "LEAKY_RELU"))
    mapped, cut = (cost_of(graph, host="dev-board") for graph in graphs)
    assert cut.latency[0].typical.value > 10 * mapped.latency[0].typical.value


def test_cycles_by_kind():
    builder, x = Builder(), activation(1, 10, 10, 6)  # 9 positions a tile, of 2 words.
    builder.conv(x, weights(65, 3, 3, 6))
    builder.conv(x, weights(1, 3, 3, 6), depthwise=True)
    builder.binary("ADD", x, x)
    builder.binary("MUL", x, x)
    builder.unary("LOGISTIC", x)
    builder.unary("SOFTMAX", x)
    builder.dense(activation(1, 1024), weights(2048, 1024))
    assert list(map(cycles, builder.operators)) == [9 * 9 * 2 * 2, 9 * 18, 4 * 18, 8 * 18, 18, 57 * 600, 512]
    assert cache_bytes(builder.operators[0]) == 128 * (9 * 8 + 8)


def test_an_output_is_padded_and_costs_five_times_an_input():
    estimate = frame_time(chain("RELU", size=500, channels=1))
    assert estimate.output_transfer.value == 15.0
    assert estimate.terms["transfer"].value == pytest.approx(15.0 + 2.91 / 4, abs=0.01)


def test_the_front_and_the_tail_count_for_the_frame_but_not_for_the_inference():
    body, part = chain("CONV_2D", size=64), chain("TANH", size=500)
    alone, whole = frame_time(body), frame_time(body, front=part, tail=part)
    assert whole.terms["front"].value == whole.terms["tail"].value == 3.61
    assert whole.terms["decoding"].value > alone.terms["decoding"].value
    assert whole.typical.value == pytest.approx(sum(term.value for term in whole.terms.values()), abs=0.05)
    assert whole.inference == alone.inference


def test_the_chosen_host_comes_first_and_usb_3_stays():
    graph = chain("CONV_2D", size=256)
    assert cost_of(graph).latency[0].host == "desktop with USB 3"
    cost = cost_of(graph, host="usb2")
    assert [each.host.split(" with ")[-1] for each in cost.latency] == ["USB 2", "USB 3", "PCIe", "Dev Board"]
    assert cost.savings[0].code == "usb_3"
    saved = cost.latency[0].typical.value - cost.latency[1].typical.value
    assert cost.savings[0].time.value == pytest.approx(saved, abs=0.02)


def test_the_layers_add_up_to_the_work_inside_the_model():
    cost = cost_of(chain("CONV_2D", "TANH", "LEAKY_RELU", size=256, channels=64))
    terms = cost.latency[0].terms
    assert [layer.cycles for layer in cost.layers] == [4096 * 16, 4096 * 16, 0]
    inside = terms["compute"].value + terms["cpu"].value
    assert sum(layer.milliseconds for layer in cost.layers) == pytest.approx(inside, abs=0.02)
    assert cost.savings[-1].code == "map_all"


def test_the_fewest_segments_that_stop_the_streaming_are_named():
    graph = chain(*["CONV_2D"] * 3, size=1, channels=2048)  # Three layers of 4 MiB: no two share a cache.
    assert [cost_of(graph, segments=count).streamed_bytes.value // 2**22 for count in (1, 2, 3)] == [2, 1, 0]
    assert (
        cost_of(graph).savings[0].change == "Remove at least 4.44 MiB of weights, or use 3 Edge TPUs with --segments 3."
    )


def test_the_saving_from_fewer_classes_is_that_of_their_bytes():
    savings = {
        each.code: each.time.value for each in cost_of(chain("CONV_2D", size=40, channels=80), classes=80).savings
    }
    assert savings == {"fewer_classes": round(15.0 * 1600 * 76 / 1e6, 2)}


def test_a_correction_learns_the_terms_that_were_measured_and_leaves_the_others():
    def on_a_slow_link(graph):
        estimate = frame_time(graph)
        return estimate.inference.value + estimate.output_transfer.value

    models = [chain("RELU"), chain("RELU", size=256), chain(*["CONV_2D"] * 40, size=16, channels=256)]
    correction = fit_correction((graph, on_a_slow_link(graph)) for graph in models)
    unseen = chain("CONV_2D", "CONV_2D", size=100, channels=16)
    corrected = frame_time(unseen, correction=correction)
    assert corrected.inference.value == pytest.approx(on_a_slow_link(unseen), rel=0.05)
    assert corrected.corrected_from == 3 and correction.factors["streaming"] == 1
    assert frame_time(unseen, host="pcie", correction=correction) == frame_time(unseen, host="pcie")


@pytest.mark.parametrize("times", [[], [0], [float("nan")]])
def test_a_correction_needs_real_times(times):
    with pytest.raises(ValueError, match="above zero"):
        fit_correction((chain("RELU"), time) for time in times)


def test_the_rates_are_the_fit_and_hold_for_families_that_it_has_not_seen():
    fitted, held_out = benchmark.fit(benchmark.timings(*benchmark.FITTED_HOSTS)), benchmark.held_out_errors()
    for rate in benchmark.RATES:
        assert getattr(HOSTS["usb3"], rate) == pytest.approx(getattr(fitted, rate), rel=0.02)
    assert statistics.median(error for errors in held_out.values() for error in errors) <= 0.25
    assert statistics.median(error for family in benchmark.REAL_FAMILIES for error in held_out[family]) <= 0.25
    assert statistics.median(benchmark.errors(benchmark.timings("iw_10W_usb3"), HOSTS["usb3"])) <= 0.2


def test_cache_footprints_are_those_of_real_logs():
    errors = benchmark.footprint_errors()
    assert len(errors) == 68 and max(errors) < 0.02


def ratio_to_published(row, host):
    """The table has no cycles, so they are taken at the 2,000 MACs a cycle, which is half of the peak."""
    counts = {name: int(value) for name, value in row.items() if value.isdigit()}
    work = Workload(
        cycles=counts["conv_macs"] // 2000,
        input_bytes=counts["input_bytes"],
        streamed_bytes=counts["parameter_bytes"] - CACHE_BYTES,
    )
    return estimate_latency(work, HOSTS[host]).typical.value / float(row["latency_ms"])


@pytest.mark.parametrize(("name", "host", "models"), [("dev_board", "dev-board", 5), ("desktop_usb3", "usb3", 6)])
def test_the_range_holds_googles_published_latencies_of_models_that_stream(name, host, models):
    with shared("device/latency.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["in_fit"], row["host"]) == ("1", name)]
    rows = [row for row in rows if int(row["parameter_bytes"]) > CACHE_BYTES and "outlier" not in row["note"]]
    ratios = [ratio_to_published(row, host) for row in rows]
    print(ratios)
    assert len(ratios) == models and all(0.5 < ratio < 2 for ratio in ratios)


@pytest.mark.parametrize(
    ("name", "dev_board", "desktop"),
    [("mobilenet_v2", 2.6, 2.6), ("deeplabv3_pascal", 241, 43), ("ssd_mobilenet_v1", 11, 6.5)],
)
def test_the_range_from_a_real_file_holds_its_published_latency(name, dev_board, desktop):
    graph = load_graph(shared(f"compiler/pairs/{name}.tflite"))
    for host, measured in ("dev-board", dev_board), ("usb3", desktop):
        estimate = frame_time(graph, host=host)
        assert estimate.low.value < measured < estimate.high.value
