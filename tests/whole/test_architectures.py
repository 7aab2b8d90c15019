"""Well-known architectures, from a SavedModel through the whole build to the runtimes of 2021."""

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline.build import build_edgetpu
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.recipe import Recipe
from tests.helpers.old_runtimes import run_on
from tests.helpers.sources import run_maker

pytestmark = [pytest.mark.slow, pytest.mark.full_size]

UNETS = ("unet_425x775", "unet_transposed_relu", "unet_nearest", "unet_bilinear")
APPLICATIONS = ("MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "ResNet50")
ARCHITECTURES = ("conv_dense", *UNETS, *APPLICATIONS)


@pytest.fixture(scope="module")
def zoo():
    return run_maker("tests.helpers.keras_zoo", *ARCHITECTURES)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Smooth blotches, like those that gave the batch norms their statistics."""
    folder, random = tmp_path_factory.mktemp("pictures"), np.random.default_rng(1)
    for index in range(6):
        coarse = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
        coarse.resize((256, 256), Image.Resampling.BILINEAR).save(folder / f"{index}.png")
    return folder


def pixels_for(tensor, file):
    _, height, width, channels = tensor.shape
    picture = Image.open(file).convert("L" if channels == 1 else "RGB").resize((width, height))
    return np.asarray(picture).reshape(tensor.shape)


def distance(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_it_is_wholly_mapped_and_right_on_old_runtimes(zoo, pictures, tmp_path, name):
    keys = {"model": zoo / name, "data.calibration": pictures, "output.folder": tmp_path / "out"}
    report = build_edgetpu(
        Recipe.from_keys(keys | {"preprocess.mean": 0, "preprocess.std": 1, "quantize.effort": "fast"})
    )
    assert report.passed
    assert report.accuracy.outputs[0].sqnr.value > 10
    assert [attempt.rung for attempt in report.quantization.attempts] == ["our quantizer"]
    assert not list((tmp_path / "out").glob("*_tail.tflite"))

    file = tmp_path / "out" / f"{name}_quant.tflite"
    model = load_graph(file)
    assert {tensor.dtype for tensor in (*model.inputs, *model.outputs)} == {"uint8"}
    assert not any(tensor.is_float for tensor in model.tensors)
    assert not {op.kind for op in model.operators} & {"SHAPE", "PACK"}
    assert not predict(model, Target()).cpu_op_indices

    feed = [pixels_for(model.inputs[0], pictures / "0.png")]
    run_on("2.6", file.read_bytes())
    ((old,),), (new,) = run_on("2.5", file.read_bytes(), [feed]), Interpreter(model, "builtin")(feed)
    # Kernel sets round differently, and random weights amplify that. Today's two sets show by how much.
    spread = distance(new, Interpreter(model, "xnnpack")(feed)[0])
    assert distance(old, new) <= 2 * spread + 0.5
    assert distance(old, new) < 0.5 * new.std()
