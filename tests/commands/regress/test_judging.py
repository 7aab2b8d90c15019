"""What fails a run, what does not, and how the cause is named."""

import numpy as np
import pytest

from edgetpu_pipeline.commands.regress.run import judge
from tests.helpers.baselines import measured, result
from tests.helpers.reports import (
    accuracy,
    changed,
    compiled,
    cost,
    device_run,
    figure,
    gate,
    hashes,
    interface,
    layers,
    mapping,
    model_file,
    quantization,
)

ON_BOARD = {"compilation": compiled(), "device": device_run()}


def failures(found):
    return [check.message for check in found.failures]


def test_an_unchanged_build_passes_and_says_nothing():
    assert (result().status, result().findings) == ("passed", ())


@pytest.mark.parametrize(
    ("planted", "message"),
    [
        ({"accuracy": accuracy(top1=89.7)}, "top-1 (cpu) fell from 91.0 % to 89.7 %, by more than the 1.20 points"),
        ({"accuracy": accuracy(top1=90.3, reference=90.7)}, "source top-1 (cpu) fell from 91.4 % to 90.7 %"),
        ({"accuracy": accuracy(sqnr=22.0)}, "SQNR of scores (cpu) fell from 25.0 dB to 22.0 dB"),
        ({"mapping": mapping(refused=11)}, "CPU operators (predicted) rose from 0 to 1."),
        ({"cost": cost(streamed_bytes=4096)}, "streamed bytes (predicted) rose from 0 B to 4.00 KiB."),
        ({"files": (model_file(2_200_000),)}, "quantized size (cpu) rose from 1.96 MiB to 2.10 MiB"),
        (
            {"interface": interface(("embedding", "scores"))},
            "order was scores, embedding, and is now embedding, scores",
        ),
        ({"interface": interface(("scores",))}, "output 1 was embedding (uint8 1x2), and is now"),
        ({"interface": interface(class_names=("wren", "robin"))}, "the class names or their order differ"),
        ({"gates": (gate("collapse", "failed", "It is constant."),)}, "The collapse gate failed: It is constant."),
        ({"accuracy": changed(accuracy(), outputs=())}, "scores (cpu) is in the baseline, and could not be checked"),
    ],
)
def test_a_planted_fault_fails_and_is_named(planted, message):
    (failure,) = failures(result(**planted))
    assert message in failure


def test_what_another_cpu_does_to_a_build_passes_and_names_no_layer():
    def rounded_otherwise(index, values):
        return values + np.random.RandomState(99).randint(-1, 2, values.size)

    noisy = {"accuracy": accuracy(top1=90.1, sqnr=24.4), "files": (model_file(2_050_064),)}
    assert result(weights=rounded_otherwise, **noisy).findings == ()
    failed = result(weights=rounded_otherwise, accuracy=accuracy(top1=80.0))
    assert "and so is every layer" in failed.causes[0]


@pytest.mark.parametrize(("top1", "status"), [(85.0, "passed"), (80.0, "failed")])
def test_in_a_small_set_one_flipped_sample_is_noise_and_two_are_not(top1, status):
    baseline = measured(accuracy=accuracy(90.0, samples=20)).snapshot
    assert result(baseline=baseline, accuracy=accuracy(top1, samples=20)).status == status


@pytest.mark.parametrize(("error", "status"), [(0.505, "passed"), (0.6, "failed"), (0.3, "improved")])
def test_an_error_metric_fails_when_it_rises(error, status):
    def with_error(value):
        metric = changed(accuracy().metrics[0], name="MAE", higher_is_better=False, built=figure(value))
        return changed(accuracy(), metrics=(changed(metric, drop_interval=None),))

    found = result(baseline=measured(accuracy=with_error(0.5)).snapshot, accuracy=with_error(error))
    assert found.checks[0].status == status


def test_the_names_of_tensors_between_body_and_tail_may_change():
    def split_at(*names):
        return changed(interface(names), tail="split", tail_outputs=interface().outputs)

    baseline = measured(interface=split_at("add_58", "add_59")).snapshot
    assert result(baseline=baseline, interface=split_at("add_60", "add_61")).status == "passed"


def test_a_gain_passes_and_is_mentioned():
    found = result(accuracy=accuracy(top1=93.0))
    assert found.status == "passed"
    assert "rose from 91.0 % to 93.0 %" in found.findings[0]


def test_a_slower_board_fails_and_jitter_does_not():
    baseline = measured(**ON_BOARD).snapshot
    assert result(baseline=baseline, compilation=compiled(), device=device_run(p50=5.3)).status == "passed"
    slower = result(baseline=baseline, compilation=compiled(), device=device_run(p50=6.0))
    assert failures(slower)[0].startswith("median latency (edgetpu on Dev Board) rose from 5.00 ms to 6.00 ms")
    assert "Look at the board" in slower.causes[0]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"compilation": compiled()}, "this run had no board"),
        ({"compilation": compiled(), "device": device_run(p50=1.0, device="USB 3")}, "this run measured on USB 3"),
        ({"compilation": compiled(), "device": device_run(provenance="cpu")}, "no such figure"),
        ({"device": device_run()}, "this run had no compiler"),
    ],
)
def test_a_figure_of_another_provenance_or_device_is_no_substitute(fields, why):
    found = result(baseline=measured(**ON_BOARD).snapshot, **fields)
    assert found.status == "failed"
    assert all(why in message for message in failures(found))


def test_a_predicted_baseline_serves_a_run_with_a_compiler_and_a_board():
    assert result(**ON_BOARD).status == "passed"
    assert failures(result(mapping=mapping(refused=11), **ON_BOARD)) == ["CPU operators (predicted) rose from 0 to 1."]


def test_a_missing_baseline_fails_and_says_how_to_make_one():
    outcome = judge(None, measured())
    assert outcome.status == "failed"
    assert "no baseline.json" in outcome.checks[0].message
    assert "--update-baseline" in outcome.note


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hashes": hashes(model="e")}, "The source model (its weights or its graph) changed."),
        ({"hashes": hashes(calibration="e")}, "The calibration data changed."),
        ({"hashes": hashes(evaluation="e")}, "The evaluation data or its labels changed."),
        (
            {"keys": {"preprocess.mean": "1,2,3"}},
            "The recipe's preprocess.mean went from its default to 1.0, 2.0, 3.0.",
        ),
        ({"tools": {"tensorflow": "2.23.0"}}, "The version of tensorflow went from 2.22.0 to 2.23.0."),
    ],
)
def test_the_cause_is_named_only_when_something_fails(change, cause):
    assert result(accuracy=accuracy(top1=80.0), **change).causes == (cause,)
    assert result(**change).findings == ()


def test_the_first_layer_with_other_weights_is_named_and_where_the_error_grows():
    found = result(
        accuracy=accuracy(top1=80.0),
        hashes=hashes(model="e"),
        weights=lambda index, values: values[::-1] if index in (5, 9) else values,
        quantization=quantization(layers(damaged_from=9)),
    )
    assert found.causes[1] == "The built models first differ at operator 5, block5/conv (CONV_2D): its weights changed."
    assert found.causes[2].startswith("The error first grows at block9/conv (CONV_2D)")


def test_a_small_change_to_the_source_is_named_even_if_other_methods_follow_from_it():
    found = result(
        accuracy=accuracy(top1=80.0),
        hashes=hashes(model="e"),
        source_weights=lambda index, values: values + (index == 7),
        weights=lambda index, values: -values,
        quantization=changed(quantization(), choices=()),
    )
    assert found.causes[1:] == (
        "Weights changed in 1 of the source's 12 layers: block7/conv.",
        "Quantization no longer uses equalization.",
    )


@pytest.mark.parametrize(("source", "status"), [("a", "passed"), ("e", "failed")])
def test_what_a_close_choice_of_methods_costs_is_noise_only_if_the_inputs_are_the_same(source, status):
    other_methods = {"quantization": changed(quantization(), choices=()), "files": (model_file(2_400_000),)}
    assert result(hashes=hashes(model=source), accuracy=accuracy(sqnr=23.0), **other_methods).status == status


def test_a_new_cpu_operator_is_named_even_behind_an_earlier_change():
    found = result(mapping=mapping(refused=7), weights=lambda index, values: -values)
    assert "operator 0" in found.causes[1]
    assert found.causes[2] == "The first new operator on the CPU is block7/conv (GATHER)."
