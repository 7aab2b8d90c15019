"""TFLite 2.5's int8 LOG_SOFTMAX is wrong on rows that span much of int8, where today's interpreter is right."""

from pathlib import Path

from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Tensor, load_graph, write_graph
from edgetpu_pipeline.stages.verify import form_problems
from tests.edgetpu.graphs import chain
from tests.helpers.small_project import classifier
from tests.whole.faults.mishaps import OUT, build


def test_a_final_log_softmax_runs_in_the_float_tail(project):
    graph, builder = classifier(), Builder("head")
    scores = builder.unary("LOG_SOFTMAX", graph.operators[-1].input(0), Tensor("scores", (1, 3)))
    graph = graph.but(outputs=(scores,), operators=(*graph.operators[:-1], *builder.operators))
    Path("colours.tflite").write_bytes(write_graph(graph))
    assert build().passed
    assert [op.kind for op in load_graph(OUT / "colours_tail.tflite").operators] == ["DEQUANTIZE", "LOG_SOFTMAX"]


def test_a_body_that_keeps_it_fails_the_form_check():
    (problem,) = form_problems(chain("CONV_2D", "LOG_SOFTMAX", "CONV_2D"), Target())
    assert "LOG_SOFTMAX in layer1 can be wholly wrong" in problem
