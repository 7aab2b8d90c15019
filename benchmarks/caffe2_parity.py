"""Writes a pretrained ResNet-50 as Caffe2's Int8 nets, builds it, for docs/benchmarks.md.

    python -m benchmarks.caffe2_parity REFERENCE_FOLDER [--photos 100]

Run it from the project's root, after .ci/setup, with the `dev` extra and huggingface_hub installed. The folder holds
data/imagenet.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.data.presets import PRESETS
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.caffe2.convert import read_caffe2
from tests.importers.caffe2.nets import run_as_read, run_in_caffe2, shaped
from tests.importers.caffe2.resnet import quantized_resnet

SHAPE = (1, 3, 224, 224)
CALIBRATION_PHOTOS = 16
MEAN, STD = (PRESETS["imagenet"][key] for key in ("mean", "std"))


def pretrained_layers() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each convolution with its batch normalization folded in."""
    state = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    layers = {"fc": (state["fc.weight"], state["fc.bias"])}
    for name in sorted(key.removesuffix(".weight") for key, values in state.items() if values.ndim == 4):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        bias = state[f"{norm}.bias"] - gain * state[f"{norm}.running_mean"]
        layers[name] = (state[f"{name}.weight"] * gain[:, None, None, None], bias)
    return layers


def pixels_of(files: list[Path]) -> np.ndarray:
    return np.stack([np.asarray(Image.open(file).convert("RGB").resize(SHAPE[2:]))[None] for file in files])


def normalized(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis((pixels - MEAN) / STD, -1, 2), np.float32)


def run_built(nets: Path, photos: Path, pixels: np.ndarray) -> np.ndarray:
    keys = {
        "data": {"calibration": photos, "max_calibration_samples": CALIBRATION_PHOTOS},
        "preprocess": {"mean": MEAN, "std": STD},
        "source": {"input_shapes": {"data": SHAPE}},
        "output": {"folder": nets / "built"},
    }
    report = build_edgetpu(Recipe.model_validate({"model": nets, **keys}))
    graph = load_graph(nets / "built" / report.files_of("quantized")[0].name)
    print(f"{len(graph.operators)} operators. Passed its gates: {report.passed}.\n")
    run = Interpreter(graph)
    return np.stack([graph.outputs[0].real(run([photo])[0]) for photo in pixels])


def print_table(logits: dict[str, np.ndarray], labels: np.ndarray, step: float) -> None:
    print("| ResNet-50 in | Top-1 | Largest difference | Mean difference | Identical | Same class as Caffe2 |")
    print("|---|---|---|---|---|---|")
    caffe2 = logits["Caffe2"][:, 0]
    for name, values in logits.items():
        steps, classes = np.rint(np.abs(values[:, 0] - caffe2) / step), values[:, 0].argmax(1)
        cells = [f"{np.mean(classes == labels):.1%}", f"{steps.max():.0f}", f"{steps.mean():.2f}"]
        cells += [f"{np.mean(steps == 0):.0%}", f"{np.mean(classes == caffe2.argmax(1)):.1%}"]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--photos", type=int, default=100)
    arguments = parser.parse_args()
    data = arguments.reference.absolute() / "data/imagenet"
    rows = list(csv.DictReader((data / "evaluation/labels.csv").read_text().splitlines()))
    rows = rows[:: max(1, len(rows) // arguments.photos)][: arguments.photos]
    pixels = pixels_of([data / "evaluation" / row["file"] for row in rows])
    calibration = pixels_of(sorted((data / "calibration").glob("*.jpg"))[:CALIBRATION_PHOTOS])
    with tempfile.TemporaryDirectory() as scratch:
        nets = Path(scratch, "resnet50")
        step = quantized_resnet(pretrained_layers(), normalized(calibration), nets)
        start = time.process_time()
        read_caffe2(nets, shaped(SHAPE))
        print(f"Read in {time.process_time() - start:.1f} CPU seconds. A step is {step:.3f}.")
        built = run_built(nets, data / "calibration", pixels)
        logits = {
            "Caffe2": run_in_caffe2({nets: normalized(pixels)})[nets],
            "ONNX Runtime, as read": run_as_read(nets, normalized(pixels)),
            "TFLite, as built": built,
        }
    print_table(logits, np.array([int(row["label"]) for row in rows]), step)


if __name__ == "__main__":
    main()
