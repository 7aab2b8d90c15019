from dataclasses import replace

import pytest

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.graph import Builder, Operator, Quantization, Tensor, write_graph
from edgetpu_pipeline.stages import fallback as ladder
from edgetpu_pipeline.stages.verify import form_problems, run_problem
from tests.helpers.small_project import classifier

GRID = Quantization.of(0.1)
X = Tensor("x", (1, 4), "int8", GRID)


def one_operator(kind, *others, **fields):
    y = Tensor("y", (1, 4), "int8", GRID)
    return Builder().graph([X], [y]).but(operators=(Operator(kind, (X, *others), (y,), origin="culprit", **fields),))


def per_channel_dense():
    build = Builder("culprit")
    weights = build.constant([[1] * 4] * 4, "int8", Quantization((0.1, 0.2, 0.3, 0.4), (0,) * 4))
    return build.graph([X], [build.dense(X, weights)])


def float_island():
    build = Builder("culprit")
    inner = build.unary("SIN", build.unary("DEQUANTIZE", X, Tensor("real", X.shape)))
    return build.graph([X], [build.unary("QUANTIZE", inner, X.but(name="y"))])


@pytest.mark.parametrize(
    ("graph", "problem"),
    [
        (float_island(), "SIN in culprit works on float tensors"),
        (per_channel_dense(), "FULLY_CONNECTED in culprit has one scale for each unit"),
        (one_operator("CUSTOM", custom_code="FlexErf"), "FlexErf in culprit needs TensorFlow's own kernels"),
        (one_operator("GELU"), "GELU is newer than"),
        (one_operator("RELU", version=9), "RELU has version 9"),
        (one_operator("RESHAPE", Tensor("shape", (2,), "int32")), "computed at run time"),
    ],
)
def test_the_check_names_each_kind_of_fault(graph, problem):
    assert problem in form_problems(graph, Target())[0]


def test_the_check_runs_the_model():
    assert (form_problems(one_operator("RELU"), Target()), run_problem(one_operator("RELU"))) == ((), None)
    assert "does not run" in run_problem(one_operator("LOGISTIC"))  # Its output's scale has to be 1/256.


@pytest.mark.slow
def test_when_our_quantizer_fails_the_next_rung_is_taken(project, monkeypatch):
    attempt = ladder._try

    def first_rung_crashes(rung, *work):
        tried = attempt(rung, *work)
        return replace(tried, result=ToolError("It crashed.", "")) if rung == "our quantizer" else tried

    monkeypatch.setattr(ladder, "_try", first_rung_crashes)
    report = build_edgetpu(Recipe.load(".", {"data.seed": 7}), use_cache=False)
    assert [(each.rung, each.chosen, each.problems) for each in report.quantization.attempts] == [
        ("our quantizer", False, ("It crashed.",)),
        ("TensorFlow's quantizer", True, ()),
    ]
    assert report.passed
    assert report.accuracy.outputs[0].sqnr.value > 25


@pytest.mark.slow
def test_the_best_effort_measures_every_rung_and_keeps_the_closest(project):
    (project / "colours.tflite").write_bytes(write_graph(classifier(outlier=200)))
    ours, tensorflows = build_edgetpu(Recipe.load(".", {"quantize.effort": "best"})).quantization.attempts
    assert (ours.chosen, tensorflows.chosen) == (True, False)
    assert ours.sqnr.value > tensorflows.sqnr.value + 10


@pytest.mark.slow
def test_when_no_rung_passes_the_layer_is_named_and_the_build_fails(project):
    (project / "colours.tflite").write_bytes(write_graph(classifier(through="SIN")))
    report = build_edgetpu(".")
    gate = next(gate for gate in report.gates if gate.name == "full_integer")
    assert (report.passed, gate.status) == (False, "failed")
    assert "SIN in middle" in gate.message
    assert all("SIN" in attempt.problems[0] for attempt in report.quantization.attempts)
