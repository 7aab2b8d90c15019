from dataclasses import replace

import pytest

from edgetpu_pipeline import Recipe, build, build_edgetpu
from edgetpu_pipeline.consumers.base import Consumer
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.graph import Builder, Operator, Quantization, Tensor, write_graph
from edgetpu_pipeline.rewrites.engine import BrokenRewriteError
from edgetpu_pipeline.stages import fallback
from edgetpu_pipeline.stages.lower import run_passes
from edgetpu_pipeline.stages.state import Context, LoweredModel
from edgetpu_pipeline.stages.verify import form_problems, run_problem
from tests.helpers.small_project import classifier

QPARAMS = Quantization.of(0.1)
X = Tensor("x", (1, 4), "int8", QPARAMS)


def one_operator(kind, *others, **fields):
    y = Tensor("y", (1, 4), "int8", QPARAMS)
    return Builder().graph([X], [y]).but(operators=(Operator(kind, (X, *others), (y,), origin="culprit", **fields),))


def per_channel_dense():
    builder = Builder("culprit")
    weights = builder.constant([[1] * 4] * 4, "int8", Quantization((0.1, 0.2, 0.3, 0.4), (0,) * 4))
    return builder.graph([X], [builder.dense(X, weights)])


def float_island():
    builder = Builder("culprit")
    inner = builder.unary("SIN", builder.unary("DEQUANTIZE", X, Tensor("real", X.shape)))
    return builder.graph([X], [builder.unary("QUANTIZE", inner, X.but(name="y"))])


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
def test_when_our_quantizer_fails_the_next_strategy_is_taken(project, monkeypatch):
    attempt = fallback._try

    def first_strategy_crashes(strategy, *work):
        tried = attempt(strategy, *work)
        return replace(tried, result=ToolError("It crashed.", "")) if strategy == "our quantizer" else tried

    monkeypatch.setattr(fallback, "_try", first_strategy_crashes)
    report = build_edgetpu(Recipe.load(".", {"data.seed": 7}), use_cache=False)
    assert [(each.rung, each.chosen, each.problems) for each in report.quantization.attempts] == [
        ("our quantizer", False, ("It crashed.",)),
        ("TensorFlow's quantizer", True, ()),
    ]
    assert report.passed
    assert report.accuracy.outputs[0].sqnr.value > 48


@pytest.mark.slow
def test_the_best_effort_measures_every_strategy_and_keeps_the_closest(project):
    (project / "colours.tflite").write_bytes(write_graph(classifier(outlier=200)))
    ours, tensorflows = build_edgetpu(Recipe.load(".", {"quantize.effort": "best"})).quantization.attempts
    assert (ours.chosen, tensorflows.chosen) == (True, False)
    assert ours.sqnr.value > tensorflows.sqnr.value + 10


@pytest.mark.slow
def test_when_no_strategy_passes_the_layer_is_named_and_the_build_fails(project):
    (project / "colours.tflite").write_bytes(write_graph(classifier(through="SIN")))
    report = build_edgetpu(".")
    gate = next(gate for gate in report.gates if gate.name == "full_integer")
    assert (report.passed, gate.status) == (False, "failed")
    assert "SIN in middle" in gate.message
    assert all("SIN" in attempt.problems[0] for attempt in report.quantization.attempts)


def test_preparation_is_shared_by_all_efforts(project, monkeypatch):
    started, isolated = [], fallback.isolated
    monkeypatch.setattr(fallback, "isolated", lambda what, *work: started.append(what) or isolated(what, *work))
    for effort in ("fast", "default"):
        build_edgetpu(Recipe.load(".", {"data.seed": 11, "preprocess.std": 254, "quantize.effort": effort}))
    assert started == ["Rewriting the graph", *["Quantizing with our quantizer"] * 2]


def test_a_pass_that_breaks_the_graph_is_named():
    def careless(model, context):
        return replace(model, body=model.body.but(operators=()))

    with pytest.raises(BrokenRewriteError, match="careless, nothing computes y"):
        run_passes([careless], LoweredModel(one_operator("RELU"), ()), Context(None, Target(), None, "fast"))


def test_the_form_check_judges_the_body_after_the_consumers_edits(project, monkeypatch):
    deliver = Consumer.deliver

    def with_a_newer_operator(self, body, tail):
        return deliver(self, body.but(operators=(body.operators[0].but(version=99), *body.operators[1:])), tail)

    monkeypatch.setattr(Consumer, "deliver", with_a_newer_operator)
    monkeypatch.setattr(build, "STAGES", [stage for stage in build.STAGES if stage.__name__ != "evaluate"])
    report = build_edgetpu(".")
    assert not report.quantization.attempts[0].problems
    assert (report.gates[0].name, report.gates[0].status) == ("full_integer", "failed")
    assert "version 99" in report.gates[0].message
