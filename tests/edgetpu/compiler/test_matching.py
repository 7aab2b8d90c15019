"""Real compiled files, against the models that they were compiled from and against all the others."""

from functools import cache

import numpy as np
import pytest

from edgetpu_pipeline.commands.adopt import _checked_run
from edgetpu_pipeline.edgetpu.compiler.matching import compare_weights, structural_difference
from edgetpu_pipeline.edgetpu.compiler.run import CompilerCall
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.recipe.compiler import CompilerSection
from tests.edgetpu.test_real_pairs import FOLDER, LISTED

NAMES = [pair["name"] for pair in LISTED]
COMPILED = [name for name in NAMES if (FOLDER / f"{name}_edgetpu.tflite").exists()]
# Its publisher compiled another training run: the file has other biases where these belong.
RETRAINED = "lenet_float_io"


@cache
def graph(name):
    return load_graph(FOLDER / f"{name}.tflite")


def weights_match(source, name):
    return list(compare_weights(source, [(FOLDER / f"{name}_edgetpu.tflite").read_bytes()]).values())


@pytest.mark.parametrize("name", [name for name in COMPILED if name != RETRAINED])
def test_a_real_file_and_its_log_belong_to_their_model(name):
    file, log = FOLDER / f"{name}_edgetpu.tflite", FOLDER / f"{name}_edgetpu.log"
    job = CompilerCall(graph(name), name, CompilerSection())
    run, _ = _checked_run(job, [file], [log] if log.exists() else [], skip_weights=False)
    assert run.cpu_operators == sum(LISTED[NAMES.index(name)]["cpu_ops"].values())


@pytest.mark.parametrize("name", COMPILED)
def test_a_real_file_belongs_to_no_other_model(name):
    assert [other for other in NAMES if not structural_difference(graph(other), [graph(f"{name}_edgetpu")])] == [name]


@pytest.mark.parametrize("name", [name for name in COMPILED if name == RETRAINED])
def test_only_the_weights_tell_another_training_run(name):
    assert weights_match(graph(name), name) == [False] * 5


@pytest.mark.parametrize("name", [name for name in COMPILED if name in ("mobilenet_v1_025", "blazeface")])
@pytest.mark.parametrize("position", [1, 2])
def test_one_layer_with_other_weights_or_biases_is_found(name, position):
    last = [op for op in graph(name).operators if op.kind == "CONV_2D"][-1].input(position)
    nudged = last.data + np.random.default_rng(0).integers(0, 2, last.shape).astype(last.dtype)
    assert weights_match(graph(name).substitute({last: last.but(data=nudged)}), name).count(False) == 1
