"""Predicts the time of a whole frame, for a stock export and for our build of the same model.

    python -m benchmarks.frames REFERENCE_FOLDER [--work FOLDER]

The stock YOLOv8n and DeepLab are their makers' int8 files. The stock selfie segmenter is from TensorFlow's quantizer.
It also times each tail on this machine's TFLite 2.5, as a check of the estimate for the host.
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.edgetpu.target.cost import estimate_cost
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, load_graph
from edgetpu_pipeline.quantize.tensorflow import quantize_with_tensorflow
from edgetpu_pipeline.records.mapping import Cost
from edgetpu_pipeline.report.speed import parts
from tests.helpers.old_runtimes import old_python

# The source of our build, the stock file, the photos, and their preset.
MODELS = {
    "YOLOv8n, 320": ("models/yolov8n_320_float.tflite", "compiler/pairs/yolov8n_320.tflite", "coco", "unit"),
    "Selfie segmenter": ("models/selfie_float.tflite", None, "people", "unit"),
    "DeepLab v3": ("compiler/pairs/deeplabv3_pascal.tflite", "compiler/pairs/deeplabv3_pascal.tflite", None, None),
}
SAMPLES = 8
TIMER = """
import sys, timeit, tensorflow as tf
interpreter = tf.lite.Interpreter(sys.argv[1], num_threads=1)
interpreter.allocate_tensors()
print(1000 * min(timeit.repeat(interpreter.invoke, number=1, repeat=30)))
"""


def stock_graph(reference: Path, source: str, stock: str | None) -> Graph:
    if stock:
        return load_graph(reference / stock)
    graph = load_graph(reference / source)
    noise = np.random.default_rng(0).random(graph.inputs[0].shape, np.float32)  # Time does not depend on the scales.
    return quantize_with_tensorflow(graph, [[noise]])


def our_cost(reference: Path, source: str, photos: str | None, preset: str | None, out: Path) -> Cost:
    keys: dict[str, object] = {"model": reference / source, "output.folder": out, "quantize.effort": "fast"}
    if photos:
        samples = out.with_name(f"{out.name}-photos")
        samples.mkdir(parents=True, exist_ok=True)
        for photo in sorted((reference / "data" / photos / "calibration").iterdir())[:SAMPLES]:
            (samples / photo.name).write_bytes(photo.read_bytes())
        keys |= {"data.calibration": samples, "data.evaluation": samples, "preprocess.preset": preset}
    return build_edgetpu(Recipe.from_keys(keys)).cost


def row(name: str, export: str, cost: Cost) -> str:
    times = " | ".join(f"{estimate.typical.value:.1f}" for estimate in cost.latency)
    largest = parts(cost.latency[0])[0]
    return f"| {name} | {export} | {times} | {largest.words}, {largest.time.value:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--work", type=Path, default=Path("build/frames"))
    arguments = parser.parse_args()
    print("| Model | Export | USB 3 | USB 2 | PCIe | Dev Board | Largest part on USB 3 |\n" + "|---" * 7 + "|")
    tails = []
    for name, (source, stock, photos, preset) in MODELS.items():
        graph, out = stock_graph(arguments.reference, source, stock), arguments.work / Path(source).stem
        print(row(name, "stock", estimate_cost(graph, predict(graph, Target()))))
        cost = our_cost(arguments.reference, source, photos, preset, out)
        print(row(name, "ours", cost), flush=True)
        tails += [(name, cost.latency[0].terms["tail"].value, file) for file in out.glob("*_tail.tflite")]
    for name, predicted, file in tails:
        timed = subprocess.run([old_python("2.5"), "-I", "-c", TIMER, file], capture_output=True, check=True)
        print(f"{name}: the tail is predicted at {predicted:.2f} ms, and takes {float(timed.stdout):.2f} here.")


if __name__ == "__main__":
    main()
