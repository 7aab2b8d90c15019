"""Takes ONNX detectors to full-integer models with onnx2tf and with this project, for docs/benchmarks.md.

    python benchmarks/onnx_import.py REFERENCE_FOLDER --onnx2tf PYTHON --ultralytics PYTHON

The folder holds models/fastestdet.onnx and data/coco. Each PYTHON is that of an environment with the peer in it.
Each tool is timed as whole processes, from an empty cache and on the same photos.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from quantizers import COMMAND, PEERS, Bench, print_head, print_row

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, load_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.onnx.convert import convert_onnx
from edgetpu_pipeline.importers.onnx.file import load_onnx
from edgetpu_pipeline.importers.onnx.runtime import run_onnx
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.rewrites.axes import TO_NCHW, TO_NHWC
from edgetpu_pipeline.rewrites.passes import simplify

SIZES = {"fastestdet": 352, "yolov8n": 320, "yolo11n": 320}
PHOTOS = 20
COLUMNS = ("Model", "Tool", "Float error", "Transposes", "On the CPU", "Unknown", "Tail", "CPU, s")


def float_error(graph: Graph, model: Path, photo: Path) -> str:
    """The largest difference from onnxruntime, as a share of the largest value. `graph` takes NHWC."""
    _, height, width, _ = graph.inputs[0].shape
    pixels = np.asarray(Image.open(photo).convert("RGB").resize((width, height)), np.float32)[None] / 255
    ((expected,),) = run_onnx(load_onnx(model), SourceSection(), [[pixels.transpose(TO_NCHW)]])
    (found,) = Interpreter(graph)([pixels])
    expected = expected if found.shape == expected.shape else expected.transpose(TO_NHWC)
    return f"{np.abs(found - expected).max() / np.abs(expected).max():.0e}"


def mapping_cells(file: Path) -> list[object]:
    graph = load_graph(file)
    mapping = predict(graph, Target())
    count = len(graph.operators)
    on_cpu = f"all {count}" if mapping.obstacles else f"{len(mapping.cpu_op_indices)} of {count}"
    return [sum(op.kind == "TRANSPOSE" for op in graph.operators), on_cpu, len(mapping.unknown_op_indices)]


def theirs(bench: Bench, python: Path, model: Path, photos: Path) -> list[object]:
    """TensorFlow quantizes onnx2tf's result once: its own option would do so five times."""
    folder = Path(tempfile.mkdtemp(dir=bench.scratch), "onnx2tf")
    converting, _ = bench.run(python, PEERS / "run_onnx2tf.py", model, folder)
    result, in_float = folder / "int8.tflite", folder / f"{model.stem}_float32.tflite"
    source = folder if (folder / "saved_model.pb").exists() else in_float  # From version 2 on, it writes none.
    quantizing, _ = bench.run(sys.executable, PEERS / "run_stock.py", source, photos, result, SIZES[model.stem], 0, 255)
    error = float_error(load_graph(in_float), model, min(photos.iterdir()))
    return [error, *mapping_cells(result), 0, f"{converting.cpu:.1f} + {quantizing.cpu:.1f}"]


def ours(bench: Bench, model: Path, photos: Path) -> list[object]:
    out = bench.scratch / f"{model.stem}_ours"
    flags = ["--model", model, "--data", photos, "--mean", 0, "--std", 255, "--effort", "fast", "--out", out]
    usage, _ = bench.run(COMMAND, "build-edgetpu", *flags)
    simple = simplify(convert_onnx(load_onnx(model), SourceSection()), Target(), channels_first=[0]).graph
    tail = sum(len(load_graph(file).operators) for file in out.glob("*_tail.tflite"))
    cells = mapping_cells(out / f"{model.stem}_quant.tflite")
    return [float_error(simple, model, min(photos.iterdir())), *cells, tail, f"{usage.cpu:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path, help="the folder with models/ and data/")
    parser.add_argument("--onnx2tf", type=Path, metavar="PYTHON", nargs="*", default=[], help="one for each version")
    parser.add_argument("--ultralytics", type=Path, metavar="PYTHON", default=Path(sys.executable))
    parser.add_argument("--models", nargs="+", choices=SIZES, default=list(SIZES))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench, photos = Bench(args.reference.resolve(), Path(scratch)), Path(scratch, "photos")
        photos.mkdir()
        for photo in sorted((bench.reference / "data/coco/calibration").glob("*.jpg"))[:PHOTOS]:
            (photos / photo.name).symlink_to(photo)
        if yolos := [name for name in args.models if name.startswith("yolo")]:
            bench.run(args.ultralytics, PEERS / "export_yolo.py", photos, SIZES[yolos[0]], scratch, *yolos)
        print_head(*COLUMNS)
        for name in args.models:
            model = (bench.scratch if name in yolos else bench.reference / "models") / f"{name}.onnx"
            for python in args.onnx2tf:
                _, version = bench.run(python, "-c", "import importlib.metadata as m; print(m.version('onnx2tf'))")
                print_row(name, f"onnx2tf {version.strip()}", *theirs(bench, python, model, photos))
            print_row(name, "ours", *ours(bench, model, photos))


if __name__ == "__main__":
    main()
