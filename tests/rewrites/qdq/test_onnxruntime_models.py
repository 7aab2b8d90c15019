"""Files from onnxruntime's own quantizer, against onnxruntime."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.onnx.runtime import run_onnx
from edgetpu_pipeline.importers.onnx.source import source_from_onnx
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.rewrites.repairs.dequantize import dequantize
from tests.helpers.onnxruntime_quantizer import MEAN, SHAPE, STATIC, STD
from tests.helpers.qdq import Kept, image
from tests.helpers.quantizing import closeness
from tests.helpers.requirements import PROJECT

PIXELS = [image(SHAPE, mean=(MEAN,), std=(STD,))]
FEED = ((np.random.default_rng(0).integers(0, 256, SHAPE) - MEAN) / STD).astype(np.float32)
IN_PART = ("qdq_16_bit", "qdq_only_convolutions")


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnxruntime")
    command = [sys.executable, "-m", "tests.helpers.onnxruntime_quantizer", folder]
    subprocess.run(command, check=True, cwd=PROJECT, capture_output=True)
    return lambda name: onnx.load(folder / f"{name}.onnx")


def features(graph):
    return Interpreter(graph)([FEED])[1]


def onnxruntimes_features(model):
    return run_onnx(model, SourceSection(), [[FEED]])[0][1]


@pytest.mark.parametrize("name", [name for name in STATIC if name not in IN_PART])
def test_a_wholly_quantized_model_needs_no_data_and_agrees(load, name):
    kept = Kept(load(name), PIXELS, count=2)

    assert kept.source.quantized and kept.is_exact and not kept.notices
    assert kept.is_wholly_mapped and "TRANSPOSE" not in kept.kinds
    assert kept.differences("2.5").mean() < 0.5
    assert closeness(onnxruntimes_features(kept.model), features(kept.source.reference)) > 45


def test_a_model_with_only_its_convolutions_quantized_is_closed(load):
    kept = Kept(load("qdq_only_convolutions"), PIXELS, calibrate=True)
    assert kept.is_wholly_mapped and "islands_calibrated" in kept.notices and kept.differences().mean() < 1


@pytest.mark.parametrize(("name", "code"), [("dynamic", "dynamic_quantization"), ("qdq_16_bit", "grids_not_kept")])
def test_activations_with_no_fixed_8_bit_qparams_make_a_float_source(load, name, code):
    source = source_from_onnx(load(name), SourceSection(), "onnx")
    assert not source.quantized and [notice.code for notice in source.notices] == [code]
    assert not any(tensor.quantization for tensor in source.graph.tensors)
    assert closeness(onnxruntimes_features(load(name)), features(source.graph)) > 30


@pytest.mark.parametrize("name", ["qdq_int8", "qoperator_uint8"])
def test_without_its_scales_it_is_the_float_model_again(load, name):
    unrounded = dequantize(source_from_onnx(load(name), SourceSection(), "onnx").graph)
    assert closeness(onnxruntimes_features(load("float")), features(unrounded)) > 35
