"""Counts the operators that are predicted to stay on the CPU, after stock conversion and after a build.

    python -m benchmarks.mapping [MODEL.tflite ...] [--keras NAME ...] [--work FOLDER]

It covers Keras applications and U-Nets with seeded random weights, and any .tflite files that are named. Verdicts
depend on shapes and options, not on values, so seeded pictures serve as calibration data.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.graph import Graph, load_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.quantize.tensorflow import quantize_with_tensorflow
from edgetpu_pipeline.support.isolation import isolated
from tests.helpers.old_runtimes import OldRuntimeError, run_on

APPLICATIONS = ("MobileNetV2", "MobileNetV3Small", "MobileNetV3Large", "EfficientNetB0", "ResNet50")
UNETS = ("unet_transposed", "unet_transposed_relu", "unet_nearest", "unet_bilinear")
COLUMNS = ("Model", "Stock: on the CPU", "Stock: why", "Ours: on the CPU", "Ours: unknown", "Tail", "2.5 (today)")
SAMPLES = 8


def picture(seed: int, height: int, width: int) -> Image.Image:
    coarse = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR)


def some_values(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Values from 0 to 255: a picture, if the shape is that of one."""
    if len(shape) == 4 and shape[3] <= 3:
        return np.asarray(picture(seed, *shape[1:3]), np.float32)[None, :, :, : shape[3]]
    return np.random.default_rng(seed).uniform(0, 255, shape).astype(np.float32)


def export_and_convert(names: list[str], work: Path) -> None:
    """Write each model as a SavedModel, and as the converter's guide to full-integer models makes it."""
    import tensorflow as tf

    from tests.helpers import keras_zoo

    for name in names:
        tf.keras.utils.set_random_seed(0)
        if name in APPLICATIONS:
            model = keras_zoo.application(name)
        else:
            model = keras_zoo.unet(name.removeprefix("unet_"), (425, 775, 1), (8, 16, 32, 64))
        model.export(str(work / name), verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(str(work / name))
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = [[some_values((1, *model.input_shape[1:]), 0)]].__iter__
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.uint8
        (work / f"{name}.tflite").write_bytes(converter.convert())


def keras_models(names: list[str], work: Path) -> Iterator[tuple[Path, Graph | None]]:
    if missing := [name for name in names if not (work / f"{name}.tflite").exists()]:
        isolated("Stock conversion", export_and_convert, missing, work)
    for name in names:
        yield work / name, load_graph(work / f"{name}.tflite")


def stock_of(file: Path) -> Graph | None:
    """A quantized file as it is, and a float one as TensorFlow's quantizer leaves it, if that can read it."""
    graph = load_graph(file)
    if not graph.inputs[0].is_float:
        return graph
    try:
        return quantize_with_tensorflow(graph, [[some_values(tensor.shape, 0) / 255 for tensor in graph.inputs]])
    except PipelineError:
        return None


def stock_cells(graph: Graph | None) -> list[str]:
    if graph is None:
        return ["all", "cannot be quantized"]
    mapping = predict(graph, Target())
    causes = Counter(op.kind for op in mapping.operators if op.verdict == "refused")
    why = ", ".join(f"{count} {kind}" for kind, count in causes.most_common())
    if mapping.obstacles:
        return [f"all {len(graph.operators)}: the file is rejected", why or mapping.obstacles[0]]
    return [f"{len(mapping.cpu_op_indices)} of {len(graph.operators)}", why]


def our_cells(model: Path, work: Path) -> list[str]:
    keys = {"model": model, "output.folder": work / "built" / model.stem, "quantize.effort": "fast"}
    if model.is_dir() or load_graph(model).inputs[0].is_float:
        keys |= {
            "data.calibration": work / "pictures",
            "preprocess.mean": 0,
            "preprocess.std": 1 if model.is_dir() else 255,
        }
    recipe = Recipe.from_keys(keys)
    report = build_edgetpu(recipe)
    body, *tail = (load_graph(recipe.out / f.name) for role in ("quantized", "tail") for f in report.files_of(role))
    unknown = [f"{op.kind}: {op.reason}" for op in report.mapping.operators if op.verdict == "unknown"]
    return [
        f"{len(report.mapping.cpu_op_indices)} of {len(body.operators)}",
        "; ".join(unknown) or "none",
        str(sum(len(graph.operators) for graph in tail)),
        on_old_runtimes(body),
    ]


def on_old_runtimes(body: Graph) -> str:
    """How far TFLite 2.5 is from today's kernels, and how far today's two sets are apart. 2.6 must load the model."""
    feed = [some_values(tensor.shape, SAMPLES).astype(np.uint8) for tensor in body.inputs]
    try:
        run_on("2.6", body)
        (old,) = run_on("2.5", body, [feed])
    except OldRuntimeError as error:
        return f"fails: {error}"
    except pytest.skip.Exception:
        return "not set up"
    usual, plain = Interpreter(body)(feed), Interpreter(body, "builtin")(feed)
    return f"{mean_steps(old, usual):.2f} ({mean_steps(plain, usual):.2f})"


def mean_steps(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> float:
    return max(np.abs(a.astype(int) - b).mean() for a, b in zip(first, second, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, help="float or quantized .tflite files")
    parser.add_argument("--work", type=Path, default=Path("build/mapping"), help="where models and builds are kept")
    every = [*APPLICATIONS, *UNETS]
    parser.add_argument("--keras", nargs="*", choices=every, default=every, metavar="NAME", help="only these, or none")
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    (work / "pictures").mkdir(parents=True, exist_ok=True)
    for seed in range(SAMPLES):
        if not (file := work / "pictures" / f"{seed}.png").exists():
            picture(seed, 256, 256).save(file)
    models = list(keras_models(arguments.keras, work))
    models += [(file, stock_of(file)) for file in arguments.files]
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for model, stock in models:
        print("|", " | ".join((model.stem, *stock_cells(stock), *our_cells(model, work))), "|", flush=True)


if __name__ == "__main__":
    main()
