"""The reader against the real Caffe2. Two correct kernels may round a tie differently, which is one step."""

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.support.isolation import isolated
from tests.helpers.integer_graphs import run_old
from tests.helpers.small_project import write_pictures
from tests.importers.caffe2.cases import CASES, EXACT, FLOAT, ROUNDED, SHAPE, nets_of, step_of
from tests.importers.caffe2.nets import run_as_read, run_in_caffe2
from tests.importers.caffe2.resnet import quantized_resnet, random_layers

INPUTS = np.random.default_rng(0).normal(0, 1.5, (3, *SHAPE)).astype(np.float32)
MEAN, STD = 120, 60


def run_all_as_read(inputs_by_folder):
    return {folder: run_as_read(folder, inputs) for folder, inputs in inputs_by_folder.items()}


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """Its folder, its pixels, and the step of its logits."""
    folder = tmp_path_factory.mktemp("resnet")
    names = write_pictures(folder / "pictures", 12, seed=1)
    pixels = np.stack([np.asarray(Image.open(folder / "pictures" / name))[None] for name, _ in names])
    return folder, pixels, isolated("Quantizing", quantized_resnet, random_layers(), normalized(pixels), folder)


def normalized(pixels):
    return np.ascontiguousarray((np.moveaxis(pixels, -1, 2).astype(np.float32) - MEAN) / STD)


@pytest.fixture(scope="module")
def results(tmp_path_factory, resnet):
    """For each net, Caffe2's outputs and ours."""
    root = tmp_path_factory.mktemp("nets")
    folders = {name: nets_of(name).save(root / name) for name in CASES} | {"resnet": resnet[0]}
    inputs = dict.fromkeys(folders.values(), INPUTS) | {resnet[0]: normalized(resnet[1])}
    real, ours = run_in_caffe2(inputs), isolated("Reading", run_all_as_read, inputs)
    return {name: (real[folder], ours[folder]) for name, folder in folders.items()}


def steps_apart(real, ours, step):
    assert ours.shape == real.shape
    assert len(np.unique(real)) > 5, "a result that hardly varies proves nothing"
    return np.round(np.abs(real - ours) / step, 3)


@pytest.mark.parametrize("name", EXACT)
def test_what_only_moves_values_is_exact(results, name):
    assert steps_apart(*results[name], step_of(name)).max() == 0


@pytest.mark.parametrize("name", ROUNDED)
def test_what_rounds_once_is_within_a_step_and_nearly_always_exact(results, name):
    steps = steps_apart(*results[name], step_of(name))
    assert steps.max() <= 1
    assert np.mean(steps == 0) > 0.99


@pytest.mark.parametrize("name", FLOAT)
def test_a_float_operator_agrees(results, name):
    real, ours = results[name]
    np.testing.assert_allclose(ours, real, rtol=1e-5, atol=2e-5, strict=True)


def test_a_quantized_resnet_agrees_as_read(results, resnet):
    steps = steps_apart(*results["resnet"], resnet[2])
    assert steps.max() <= 3
    assert steps.mean() < 0.5


def test_a_quantized_resnet_builds_and_agrees_on_the_boards_runtime(results, resnet):
    folder, pixels, step = resnet
    keys = {
        "data": {"calibration": folder / "pictures"},
        "preprocess": {"mean": MEAN, "std": STD},
        "source": {"input_shapes": {"data": (1, 3, 16, 16)}},
        "output": {"folder": folder / "built"},
    }
    report = build_edgetpu(Recipe.model_validate({"model": folder, **keys}))
    graph = load_graph(folder / "built" / report.files_of("quantized")[0].name)
    assert report.passed
    assert not predict(graph, Target()).cpu_op_indices
    assert "TRANSPOSE" not in {op.kind for op in graph.operators}
    assert graph.outputs[0].quantization.scale == step
    ours = np.stack([graph.outputs[0].real(run_old(graph, [picture])[0]) for picture in pixels])
    steps = steps_apart(results["resnet"][0], ours, step)
    assert steps.max() <= 4
    assert steps.mean() < 1
