"""Failures that no rule predicts, with a stand-in for the compiler; and models that map, but are slow."""

import pytest

from edgetpu_pipeline.edgetpu.target.cautions import cautions
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.stages.publish import NotCompiledError
from tests.edgetpu.graphs import activation, chain, weights
from tests.helpers import fake_compiler
from tests.whole.field.outcomes import notices

MIB = 1 << 20
UNCOMPILED = Compilation(status="no_compiler", command="")


def cautions_for(graph, compilation=UNCOMPILED):
    found = cautions(graph, predict(graph, Target()), compilation)
    return {notice.code: f"{notice.message} {notice.remedy}" for notice in found}


@pytest.mark.slow
def test_large_activation_tensors(models, build, tmp_path):
    compiler = fake_compiler.install(tmp_path / "bin", "large_activations", "compile", fails_on=["CONCATENATION"])
    report = build(models / "two_branches.tflite", compiler__path=compiler)
    assert report.compiled and "--search_delegate" in report.compilation.command and not report.passed
    finding = notices(report)["compiled_in_part"]
    assert "3 of its 6 operators, was left to the CPU" in finding and "net/join (1x60x152x90" in finding
    assert "try an input of 48x128" in finding and "a larger one too" in finding


@pytest.mark.slow
def test_internal_compiler_error(models, build, tmp_path):
    compiler = fake_compiler.install(tmp_path / "bin", fails_on=["CONCATENATION"], version="15.0.340273435")
    with pytest.raises(NotCompiledError, match="fails with, operator 3, CONCATENATION in net/join") as failure:
        build(models / "two_branches.tflite", compiler__path=compiler)
    assert [attempt.failure for attempt in failure.value.report.compilation.attempts] == ["internal_error"] * 2
    assert "Change the failing layer" in failure.value.remedy


def test_an_operator_with_no_evidence_is_called_uncertain():
    caution = cautions_for(chain("CONV_2D", "LOG_SOFTMAX"))["mapping_unknown"]
    assert "whether LOG_SOFTMAX in layer1 maps" in caution and "End the model with SOFTMAX" in caution


def test_a_small_model_streams_its_weights():
    graph = chain("CONV_2D", size=224, channels=96)
    assert "weights_streamed" not in cautions_for(graph)
    cached, streamed = (Figure(value=size * MIB, unit="bytes", provenance="compiler") for size in (1.1, 3.45))
    compiled = Compilation(status="compiled", command="", cached_bytes=cached, streamed_bytes=streamed)
    caution = cautions_for(graph, compiled)["weights_streamed"]
    assert "3.45 MiB of weights miss the on-chip cache (reported by the compiler)" in caution
    assert "1x224x224x96, in layer0" in caution and "smaller input" in caution


def test_ten_megabytes_of_weights_do_not_fit_the_cache():
    builder, x = Builder("narrow"), activation(1, 4, 4, 8)
    y = builder.conv(x, weights(1024, 1, 1, 8))
    builder.origin = "heavy"
    caution = cautions_for(builder.graph([x], [builder.conv(y, weights(1152, 3, 3, 1024))]))["weights_streamed"]
    assert "(predicted)" in caution and "heavy, with 10.1 MiB" in caution
    assert "Remove at least 2.54 MiB of weights. Segments cannot help" in caution


def test_a_tiny_mlp_is_slower_than_on_the_cpu():
    builder, x = Builder("mlp"), activation(1, 784)
    mlp = builder.graph([x], [builder.dense(builder.dense(x, weights(128, 784)), weights(10, 128))])
    assert "benchmark --device cpu" in cautions_for(mlp)["too_small_to_gain"]
    assert cautions_for(chain("CONV_2D", size=96, channels=32)) == {}
