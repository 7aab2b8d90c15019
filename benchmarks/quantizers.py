"""Measures TensorFlow, ai-edge-quantizer and this project side by side, for docs/benchmarks.md.

    python benchmarks/quantizers.py REFERENCE_FOLDER [--models selfie ...] [--tools stock fast ...]

The folder holds the models and photos that MODELS names. Each tool is timed as a whole process, on the same
calibration photos, and every result is scored by our `evaluate` command.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import edgetpu_pipeline
from edgetpu_pipeline.graph import Signature, load_graph, write_graph
from edgetpu_pipeline.support.files import CACHE_VARIABLE, cache_folder

PEERS = Path(__file__).parent / "peers"
COMMAND = Path(sys.executable).parent / "edgetpu-pipeline"
AI_EDGE_QUANTIZER = "ai-edge-quantizer==0.10.0"
EFFORTS = ("fast", "default", "best")
TOOLS = ("stock", "ai-edge-quantizer", *EFFORTS)
TOOLS_FOR_SAVED_MODELS = ("stock", "default")


@dataclass(frozen=True)
class Model:
    title: str
    file: str
    data: str
    size: int
    mean: float | str  # Text has one for each channel, with commas.
    std: float | str

    @property
    def flags(self) -> list[object]:
        return ["--mean", self.mean, "--std", self.std]


MODELS = {
    "selfie": Model("Selfie segmenter", "models/selfie_float.tflite", "data/people", 256, 0, 255),
    "mobilenet": Model("MobileNetV1 0.25", "models/mobilenet_v1_025_float.tflite", "data/imagenet", 128, 127.5, 127.5),
    "efficientnet": Model(
        "EfficientNet-Lite0", "models/efficientnet_lite0_float.tflite", "data/imagenet", 224, 127, 128
    ),
}


@dataclass(frozen=True)
class Usage:
    wall: float
    cpu: float
    megabytes: float

    def cells(self) -> list[str]:
        return [f"{self.wall:.1f}", f"{self.cpu:.1f}", f"{self.megabytes:.0f}"]


class Bench:
    def __init__(self, reference: Path, scratch: Path) -> None:
        self.reference, self.scratch = reference, scratch

    def run(self, *command: object) -> tuple[Usage, str]:
        """What a process and its children used, and what it printed. It starts with an empty cache."""
        environment = {**os.environ, CACHE_VARIABLE: tempfile.mkdtemp(dir=self.scratch)}
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            start = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=environment)
            _, status, used = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
            output.seek(0), errors.seek(0)
            if os.waitstatus_to_exitcode(status) not in ((0, 1) if command[0] == COMMAND else (0,)):  # 1 is a gate.
                sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-2000:]}")
            megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            return Usage(wall, used.ru_utime + used.ru_stime, megabytes), output.read()

    def float_file(self, model: Model) -> Path:
        """With a signature, which ai-edge-quantizer cannot do without."""
        graph, path = load_graph(self.reference / model.file), self.scratch / Path(model.file).name
        signatures = graph.envelope.signatures or (Signature(),)
        path.write_bytes(write_graph(graph.but(envelope=replace(graph.envelope, signatures=signatures))))
        return path

    def saved_model(self, model: Model) -> Path:
        path = self.scratch / Path(model.file).stem
        self.run(sys.executable, PEERS / "make_saved_model.py", self.reference / model.file, path)
        return path

    def quantize(self, tool: str, model: Model, source: Path, photos: Path) -> tuple[Usage, Path]:
        out = Path(tempfile.mkdtemp(dir=self.scratch))
        if tool in EFFORTS:
            flags = ["--model", source, "--data", photos, *model.flags, "--effort", tool, "--out", out]
            return self.run(COMMAND, "build-edgetpu", *flags)[0], next(out.glob("*_quant.tflite"))
        python = sys.executable if tool == "stock" else environment_with(AI_EDGE_QUANTIZER)
        script, result = PEERS / f"run_{tool.replace('-', '_')}.py", out / "model.tflite"
        return self.run(python, script, source, photos, result, model.size, model.mean, model.std)[0], result

    def score(self, tool: str, model: Model, file: Path) -> list[str]:
        flags = ["--model", self.reference / model.file, "--eval", self.reference / model.data / "evaluation"]
        feed = "pixels" if tool in EFFORTS else "normalized"
        _, printed = self.run(COMMAND, "evaluate", file, *flags, *model.flags, "--feed", feed, "--json")
        accuracy = json.loads(printed)["accuracy"]
        metric, output = accuracy["metrics"][0], accuracy["outputs"][0]
        return [
            f"{metric['name']} {metric['built']['value']:.1f} ({metric['reference']['value']:.1f})",
            f"{output['agreement']['value']:.1f}",
            f"{output['sqnr']['value']:.1f}",
        ]


def environment_with(requirement: str) -> Path:
    """The Python of an environment that is kept for one peer, whose pins clash with ours."""
    folder = cache_folder() / "benchmarks" / requirement.replace("==", "-")
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", requirement, "pillow"], check=True)
        ready.touch()
    return python


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def compare(bench: Bench, models: list[Model], tools: list[str]) -> None:
    print_head("Model", "From", "Tool", "Metric (float)", "Agreement, %", "SQNR, dB", "Wall, s", "CPU, s", "Peak, MB")
    for model in models:
        sources = [(".tflite", bench.float_file(model), tools)]
        if from_saved_model := [tool for tool in tools if tool in TOOLS_FOR_SAVED_MODELS]:
            sources.append(("SavedModel", bench.saved_model(model), from_saved_model))
        for form, source, chosen in sources:
            for tool in chosen:
                usage, file = bench.quantize(tool, model, source, bench.reference / model.data / "calibration")
                title = f"ours, `{tool}`" if tool in EFFORTS else tool
                print_row(model.title, form, title, *bench.score(tool, model, file), *usage.cells())


def scale(bench: Bench, efforts: list[str]) -> None:
    """Only the cost is measured, so the evaluation photos may make up the numbers."""
    model = MODELS["mobilenet"]
    photos = sorted((bench.reference / model.data).glob("*/*.jpg"))
    print_head("Effort", "Samples", "Wall, s", "CPU, s", "Peak, MB")
    for effort in efforts:
        for count in (100, 1000):
            folder = Path(tempfile.mkdtemp(dir=bench.scratch))
            for photo in photos[:count]:
                (folder / photo.name).symlink_to(photo)
            usage, _ = bench.quantize(effort, model, bench.reference / model.file, folder)
            print_row(f"`{effort}`", f"{count:,}", *usage.cells())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path, help="the folder with models/ and data/")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--no-scaling", action="store_true", help="skip the table of 100 against 1,000 samples")
    args = parser.parse_args()
    models = [MODELS[name] for name in args.models]
    if missing := [model.file for model in models if not (args.reference / model.file).is_file()]:
        parser.error(f"{args.reference} lacks {', '.join(missing)}")
    compileall.compile_dir(Path(edgetpu_pipeline.__file__).parent, quiet=1)  # As pip has done for the peers.
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.reference.resolve(), Path(scratch))
        compare(bench, models, args.tools)
        if not args.no_scaling:
            scale(bench, [tool for tool in args.tools if tool in ("fast", "default")])


if __name__ == "__main__":
    main()
