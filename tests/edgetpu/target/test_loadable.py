import pytest

from edgetpu_pipeline.edgetpu.target.loadable import load_problems
from edgetpu_pipeline.graph import Envelope, schema
from tests.edgetpu.graphs import chain
from tests.helpers.old_runtimes import OldRuntimeError, run_on

BUILTINS = [kind for kind in schema.KINDS.values() if kind != "CUSTOM"]


def listing(kind, version):
    return chain("RELU", size=1).but(envelope=Envelope(unused_codes=((kind, None, version),)))


def loads(tflite, graph):
    try:
        run_on(tflite, graph)
    except OldRuntimeError:
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize(("runtime", "tflite"), [("board", "2.5"), ("compiler", "2.6")])
def test_the_table_agrees_with_the_real_interpreter_on_every_code_and_version(runtime, tflite):
    graphs = {(kind, version): listing(kind, version) for kind in BUILTINS for version in range(1, 11)}
    assert [code for code, graph in graphs.items() if loads(tflite, graph) == bool(load_problems(graph, runtime))] == []


def test_a_problem_in_another_subgraph_is_found_and_told_once():
    graph = chain("RELU").but(envelope=Envelope(subgraphs=(chain("GELU", "GELU"),)))
    assert load_problems(graph, "board") == ("GELU is newer than the board's TFLite 2.5",)
