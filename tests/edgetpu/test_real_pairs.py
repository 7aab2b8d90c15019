"""The prediction and the readers, against what the real compiler made of real models."""

import json
from collections import Counter
from functools import cache

import pytest

from edgetpu_pipeline.edgetpu.compiler.compiled import read_compiled
from edgetpu_pipeline.edgetpu.compiler.log import parse_log
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.recipe.compiler import major_version
from edgetpu_pipeline.records.compiler_log import MAPPED, STRANDED
from tests.helpers.requirements import SHARED

FOLDER = SHARED / "compiler" / "pairs"
LISTED = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else []
# The compiler failed on this one for no known reason, and its search gave up three operators.
PAIRS = {pair["name"]: pair for pair in LISTED if pair["name"] != "retinanet_padded"}


@cache
def predicted(name):
    graph, pair = load_graph(FOLDER / f"{name}.tflite"), PAIRS[name]
    return graph, predict(graph, Target(major_version(pair["compiler_version"] or 16), "-a" in pair["flags"]))


@pytest.mark.parametrize("name", PAIRS)
def test_the_predicted_cpu_operators_are_the_real_ones(name):
    (graph, mapping), pair = predicted(name), PAIRS[name]
    assert Counter(graph.operators[index].kind for index in mapping.cpu_op_indices) == pair["cpu_ops"]
    assert set(mapping.unknown_op_indices) <= set(mapping.cpu_op_indices) and not mapping.obstacles
    if pair["cpu_op_indices"] is not None:
        assert list(mapping.cpu_op_indices) == pair["cpu_op_indices"]
        assert list(mapping.cut_op_indices) == pair["cut_op_indices"]


@pytest.mark.parametrize("name", [name for name in PAIRS if (FOLDER / f"{name}_edgetpu.log").exists()])
def test_the_operators_refused_for_their_own_fault_are_those_in_the_log(name):
    graph, mapping = predicted(name)
    (logged,) = parse_log((FOLDER / f"{name}_edgetpu.log").read_text()).models
    real = [row.name for row in logged.operators if row.status not in (MAPPED, STRANDED) for _ in range(row.count)]
    refused = [graph.operators[place.index].kind for place in mapping.operators if place.verdict == "refused"]
    assert sorted(refused) == sorted(real)


@pytest.mark.parametrize("name", [name for name in PAIRS if (FOLDER / f"{name}_edgetpu.tflite").exists()])
def test_the_subgraphs_and_the_cpu_operators_are_counted_as_in_the_compiled_file(name):
    compiled, (_, mapping) = read_compiled(load_graph(FOLDER / f"{name}_edgetpu.tflite")), predicted(name)
    assert (len(compiled.packages), len(compiled.cpu_op_indices)) == (mapping.subgraphs, len(mapping.cpu_op_indices))


@pytest.mark.parametrize("name", [name for name, pair in PAIRS.items() if "compiled" in pair])
def test_a_compiled_files_figures_are_read(name):
    (package,), expected = (
        read_compiled(load_graph(FOLDER / f"{name}_edgetpu.tflite")).packages,
        PAIRS[name]["compiled"],
    )
    assert vars(package) == {
        "min_runtime_version": expected["min_runtime_version"],
        "cached_bytes": expected["cached_parameter_bytes"],
        "streamed_bytes": expected["streamed_parameter_bytes"],
        "instruction_bytes": expected["instruction_bytes"],
        "scratch_bytes": expected["scratch_bytes"],
        "caching_token": expected["parameter_caching_token"],
    }
