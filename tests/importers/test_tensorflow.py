"""Each model is compared with what its own framework computed, by position, so a changed order fails too."""

import shutil

import numpy as np
import pytest

from edgetpu_pipeline.build import build_edgetpu
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import load_graph, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.support.demo import demo_recipe
from tests.helpers.requirements import missing
from tests.helpers.sources import imported, recipe_for, recorded, sources

pytestmark = pytest.mark.slow

TWELVE = [f"output_{index}" for index in range(12)]
ENLARGE = {"signature": "enlarge", "input_shapes": {"": "1,10,14,3"}}
FAITHFUL = [
    ("keras_3.keras", {}, "keras_3", ["z", "a", "scores", "mask"]),
    ("keras_3", {}, "keras_3", ["z", "a", "output_0", "output_1"]),
    ("keras_3_h5.h5", {}, "keras_3_h5", ["image", "sum"]),
    ("keras_2", {}, "keras_2", ["z", "a", "scores", "mask"]),
    ("keras_2.h5", {}, "keras_2", ["z", "a", "scores", "mask"]),
    ("keras_2.keras", {}, "keras_2", ["z", "a", "scores", "mask"]),
    ("tensorflow_1", {}, "tensorflow_1", ["z", "a", "scores", "mask"]),
    ("frozen.pb", {}, "tensorflow_1", ["z", "a", "scores", "mask"]),
    ("frozen.pbtxt", {}, "tensorflow_1", ["z", "a", "scores", "mask"]),
    ("functions", {"signature": "multiples"}, "multiples", ["z", "a", *TWELVE]),
    ("functions", ENLARGE, "enlarge", ["pixels", "large"]),
    ("functions.tflite", ENLARGE, "enlarge", ["pixels", "large"]),
]


def names(graph):
    return [graph.public_name(tensor) for tensor in (*graph.inputs, *graph.outputs)]


def assert_computes(graph, recording, tolerance=1e-4):
    inputs, outputs = recorded(recording)
    for ours, theirs in zip(Interpreter(graph)(inputs), outputs, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=1e-4)


@pytest.mark.parametrize(("file", "options", "recording", "expected"), FAITHFUL, ids=[row[0] for row in FAITHFUL])
def test_a_source_keeps_its_answers_names_and_order(file, options, recording, expected):
    source = imported(sources() / file, **options)
    assert names(source.graph) == expected
    assert not source.quantized
    assert not any(tensor.shape_signature for tensor in source.graph.tensors)
    assert not {op.kind for op in source.graph.operators} & {"SHAPE", "PACK", "CAST"}
    assert_computes(source.graph, recording)


def test_dictionaries_keep_their_written_order_and_mixed_precision_becomes_float32():
    graph = imported(sources() / "dicts.keras").graph
    assert names(graph) == ["z", "a", "what", "at"]
    assert_computes(graph, "dicts", tolerance=0.01)


def test_operators_name_their_layers_and_the_bytes_repeat():
    first, second = (imported(sources() / "keras_3").graph for _ in range(2))
    assert write_graph(first) == write_graph(second)
    layers = {op.kind: op.origin for op in first.operators}
    assert (layers["CONV_2D"], layers["FULLY_CONNECTED"]) == ("net/stem", "net/scores")
    assert layers["TRANSPOSE_CONV"] == "net/mask"


@pytest.mark.parametrize("name", ["recurrent_3", "recurrent_2"])
def test_recurrent_layers_are_unrolled(name):
    graph = imported(sources() / name).graph
    assert not graph.envelope.subgraphs
    assert not {op.kind for op in graph.operators} & {"WHILE", "SLICE", "SHAPE"}
    assert_computes(graph, name)


def test_code_runs_when_the_user_says_so():
    source = imported(sources() / "with_code.keras", trust_code=True, custom_objects=sources() / "my_layers.py")
    assert_computes(source.graph, "with_code")


def test_a_frozen_graph_can_be_cut_at_both_ends():
    graph = imported(sources() / "frozen.pb", inputs="features", outputs="mask:0", input_shapes={"": "1,3,3,2"}).graph
    assert names(graph) == ["features", "mask"]
    assert [(op.kind, op.output.shape) for op in graph.operators] == [("LOGISTIC", (1, 3, 3, 2))]


def test_an_ssd_graph_keeps_its_postprocessing():
    graph = imported(sources() / "ssd.pb").graph
    assert graph.operators[-1].custom_code == "TFLite_Detection_PostProcess"
    assert [tensor.shape for tensor in graph.outputs] == [(1, 5, 4), (1, 5), (1, 5), (1,)]


def test_an_output_that_needs_flex_can_be_left_out():
    assert names(imported(sources() / "functions", signature="exotic", outputs="double").graph) == ["matrix", "double"]


def test_a_tensorflow_1_graph_keeps_its_fake_quantization():
    source = imported(sources() / "fake_quantized.pb")
    first, second, _ = source.graph.operators
    assert first.output.quantization.scale == pytest.approx(5.1 / 255)
    assert second.output.quantization is None
    assert_computes(source.reference, "fake_quantized")


@pytest.mark.parametrize("file", ["qat", "qat.h5", "qat.keras"])
def test_quantization_aware_training_keeps_its_learned_ranges(file):
    if not (sources() / file).exists():
        missing("tensorflow-model-optimization is not installed")
    source = imported(sources() / file)
    stem, _, hidden, untouched = source.graph.operators
    grid = hidden.output.quantization
    assert (127 - grid.zero_point) * grid.scale == pytest.approx(np.load(sources() / "qat_range.npy"), abs=grid.scale)
    assert source.graph.inputs[0].quantization and stem.output.quantization and stem.input(1).quantization.per_channel
    assert untouched.output.quantization is None
    assert [notice.code for notice in source.notices] == ["learned_ranges"]
    assert_computes(source.reference, "qat")


@pytest.mark.parametrize("requantize", [False, True])
def test_learned_ranges_reach_the_built_model_unless_it_is_requantized(tmp_path, requantize):
    if not (sources() / "qat").exists():
        missing("tensorflow-model-optimization is not installed")
    np.save(tmp_path / "images.npy", np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), np.uint8))
    keys = {"data.calibration": tmp_path / "images.npy", "preprocess.mean": 127.5, "preprocess.std": 127.5}
    keys |= {"quantize.requantize": requantize, "output.folder": tmp_path / "out"}
    assert build_edgetpu(recipe_for(sources() / "qat").overridden(keys)).passed
    built = load_graph(tmp_path / "out" / "qat_quant.tflite")
    hidden = next(op.output for op in built.operators if op.output.size == 6)
    top, step = hidden.real(np.array(127, np.int8)), hidden.quantization.scale
    assert (abs(top - np.load(sources() / "qat_range.npy")) < step) != requantize


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        ("functions", {}, "--signature: 'encoded', 'enlarge', 'exotic', 'multiples'"),
        ("functions", {"signature": "enlarge"}, "--input-shape 1,224,224,3"),
        ("functions", {"signature": "encoded"}, "'jpeg' takes strings"),
        ("functions", {"signature": "exotic"}, r"MatrixInverse \(in algebra\)"),
        ("no_signature", {}, "has no signature"),
        ("unfrozen.pb", {}, "not frozen"),
        ("frozen.pb", {"outputs": "score"}, "no node 'score'.*scores"),
        ("frozen.pb", {"input_shapes": {"z": "1,6,6,5"}}, "cannot convert.*--input-shape"),
        ("checkpoint", {}, "checkpoint"),
        ("checkpoint/model.ckpt.meta", {}, "checkpoint"),
        ("keras_3.weights.h5", {}, "weights only"),
        ("keras_2_weights.h5", {}, "weights only"),
        ("custom.keras", {}, "'Doubler'.*--custom-objects"),
        ("custom.h5", {}, "'Doubler'.*--custom-objects"),
        ("with_code.keras", {"custom_objects": "layers.py"}, "'plus_one'.*--trust-code"),
    ],
)
def test_a_refusal_has_its_cause_and_remedy(file, options, words):
    with pytest.raises(InputError, match=words):
        imported(sources() / file, **options)


@pytest.mark.parametrize(
    "part", ["saved_model.pb", "variables/variables.data-00000-of-00001", "variables/variables.index"]
)
def test_a_truncated_saved_model_is_called_that(tmp_path, part):
    model = shutil.copytree(demo_recipe() / "saved_model", tmp_path / "model")
    (model / part).write_bytes((model / part).read_bytes()[:2000])
    with pytest.raises(InputError, match="truncated"):
        imported(model)


def test_a_saved_model_without_its_variables_is_called_that(tmp_path):
    shutil.copy(demo_recipe() / "saved_model" / "saved_model.pb", tmp_path)
    with pytest.raises(InputError, match="lacks its weights"):
        imported(tmp_path)


def test_a_truncated_frozen_graph_is_called_that(tmp_path):
    (tmp_path / "cut.pb").write_bytes((sources() / "frozen.pb").read_bytes()[:300])
    with pytest.raises(InputError, match="truncated"):
        imported(tmp_path / "cut.pb")
