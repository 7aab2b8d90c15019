"""Models that the compiler rejects or cuts. Each shows its symptom as stock, and is then built."""

import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.compiler.log import parse_log
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from tests.helpers.old_runtimes import run_on
from tests.whole.field.outcomes import assert_fixed, assert_maps, built_file, inspected, notices, rewrites

pytestmark = pytest.mark.slow


def kinds(report):
    return [op.kind for op in report.mapping.operators if op.kind != "QUANTIZE"]


@pytest.mark.parametrize("name", ["mnist", "decoder"])
def test_dynamic_sized_tensors(models, build, name):
    assert "is computed at run time" in inspected(models / f"{name}.tflite").obstacles[-1]
    assert_fixed(build(models / f"{name}.tflite"))


def test_leaky_relu_and_hard_swish_are_not_supported(models, build):
    refused = [op.kind for op in inspected(models / "leaky.tflite").operators if op.verdict == "refused"]
    assert refused == ["LEAKY_RELU", "HARD_SWISH"]
    assert_fixed(build(models / "leaky.tflite"))


def test_builtin_code_150_is_out_of_range(models, build):
    assert "GELU is newer" in inspected(models / "gelu.tflite").summary
    report = build(models / "gelu.tflite")
    assert_fixed(report)
    assert 25 < rewrites(report)["gelu"].sqnr.value < 100


@pytest.mark.parametrize(("code", "name"), [(150, "GELU"), (152, "RELU_0_TO_1"), (999, "newer than the installed")])
def test_a_builtin_code_becomes_a_name(code, name):
    log = parse_log(f"ERROR: Op builtin_code out of range: {code}. Are you using old TFLite binary with newer model?")
    assert f"Code {code} is {name}" in log.explanations[0].meaning


def test_conv_2d_version_6_is_not_found(models, build):
    assert "CONV_2D has version 6" in inspected(models / "grouped.tflite").summary
    assert_fixed(build(models / "grouped.tflite"))


def test_a_channel_shuffle_has_an_unsupported_rank(models, build):
    assert "outer-dimension" in {op.rule for op in inspected(models / "shuffle.tflite").operators}
    report = build(models / "shuffle.tflite")
    assert_fixed(report)
    assert kinds(report) == ["CONV_2D"]


def test_a_dilated_convolution_has_an_unsupported_rank(models, build):
    assert "SPACE_TO_BATCH_ND" in {op.kind for op in inspected(models / "dilated.tflite").operators}
    report = build(models / "dilated.tflite")
    assert_fixed(report)
    assert not {"SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"} & set(kinds(report))
    assert {"dilation", "unequal-dilation"} <= rewrites(report).keys()


def test_a_yolo_head_is_cut_at_320(models, build):
    stock = inspected(models / "flat_head.tflite")
    assert stock.operators[stock.culprit_index].rule == "large-transpose"
    report = build(models / "flat_head.tflite")
    assert_fixed(report)
    assert [output.shape for output in report.interface.tail_outputs] == [(1, 144, 2100)]


def test_upsampling_stops_mapping_at_512(models, build):
    assert "1x512x512x32, is too large" in inspected(models / "upsampling.tflite").summary
    assert_fixed(build(models / "upsampling.tflite"))


@pytest.mark.parametrize("name", ["transposed", "pixel_shuffle"])
def test_a_decoder_does_not_compile(models, build, name):
    stock = inspected(models / f"{name}.tflite")
    assert stock.obstacles or stock.unknown_op_indices
    report = build(models / f"{name}.tflite")
    assert_fixed(report)
    assert "TRANSPOSE_CONV" in kinds(report)


@pytest.mark.parametrize("name", ["instance_norm", "layer_norm"])
def test_a_normalization_stays_on_the_cpu(models, build, name):
    assert inspected(models / f"{name}.tflite").float_tensors
    assert_fixed(build(models / f"{name}.tflite"))


def test_top_k_leaves_the_head_on_the_cpu(models, build):
    report = build(models / "top_k.tflite")
    assert_fixed(report)
    assert "TOPK_V2" in {op.kind for op in load_graph(built_file(report, "tail")).operators}


def test_attention_multiplies_two_activations(models, build):
    report = build(models / "attention.tflite")
    assert_fixed(report)
    caution = notices(report)["product_of_activations"]
    assert "BATCH_MATMUL in net/attention" in caution and "% of the compute" in caution and "fewer tokens" in caution

    report = build(models / "attention.tflite", compiler__version=15)
    (gate,) = [gate for gate in report.gates if gate.status == "failed"]
    assert "net/attention" in gate.message and "compiler 16" in gate.remedy
    assert report.mapping.stranded_compute.value > 50


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_a_recurrent_layer_becomes_a_while_loop(models, build, name):
    assert "WHILE" in {op.kind for op in inspected(models / f"{name}.tflite").operators}
    assert_fixed(build(models / f"{name}.tflite"), decibels=20)


def test_an_lstm_with_1280_features_fails_silently(models, build):
    stock = inspected(models / "fused_lstm.tflite")
    assert [stock.operators[index].rule for index in stock.unknown_op_indices] == ["wide-lstm"]
    report = build(models / "fused_lstm.tflite")
    assert_fixed(report)

    model = load_graph(built_file(report))
    feed = [model.inputs[0].stored(np.load(models / "fused_lstm.npy")[:1])]
    (on_the_board,), (here,) = run_on("2.5", model, [feed])[0], Interpreter(model)(feed)
    assert np.abs(on_the_board.astype(int) - here).max() <= 12  # The fused kernel itself has changed since.


def test_a_stateful_lstm_is_named(models, build):
    with pytest.raises(InputError, match="LSTM layer 'memory' is stateful") as refusal:
        build(models / "stateful.keras", data__calibration=models / "gru.npy")
    assert "stateful=False" in refusal.value.remedy


def test_a_sequence_too_long_to_unroll_is_named(models, build):
    with pytest.raises(InputError, match=r"loop in net/memory.* over 256 steps") as refusal:
        build(models / "long_gru.tflite")
    assert "export one step" in refusal.value.remedy


@pytest.mark.parametrize("name", ["weights_only", "float_io", "first_layer_only"])
def test_model_not_quantized(models, build, name):
    stock = inspected(models / f"{name}.tflite")
    assert stock.weights_only == (name == "weights_only")
    assert {port.name for port in (*stock.inputs, *stock.outputs)} <= set(stock.float_tensors)
    report = build(models / f"{name}.tflite")
    assert_fixed(report, decibels=25)
    assert {port.dtype for port in (*report.interface.inputs, *report.interface.outputs)} == {"uint8"}


def test_the_converter_aborts_on_keras_3_saved_by_tensorflow(models, build):
    report = build(models / "keras_3")
    assert_maps(report)
    model = load_graph(built_file(report))
    (stored,) = Interpreter(model)([model.inputs[0].stored(np.load(models / "keras_3.npy")[:1])])
    np.testing.assert_allclose(model.outputs[0].real(stored), np.load(models / "keras_3_answers.npy")[:1], atol=0.1)
