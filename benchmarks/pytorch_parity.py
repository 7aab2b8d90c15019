"""Builds six torchvision classifiers, float and quantized by PyTorch, and prints their tables in docs/benchmarks.md.

    python benchmarks/pytorch_parity.py REFERENCE_FOLDER [--models resnet18 ...] [--forms float ...] [--no-accuracy]

Run it where torchvision and timm are installed. The folder holds data/imagenet. The PyTorch models are kept in the
cache folder, since making and scoring them takes longer than all the rest.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from quantizers import COMMAND, PEERS, Bench, Model, print_head, print_row

from edgetpu_pipeline import Recipe, Report
from edgetpu_pipeline.data.presets import PRESETS
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.rewrites.passes import legalize, simplify
from edgetpu_pipeline.support.files import cache_folder

FORMS = ("float", "per-tensor", "per-channel")
PARITY_PHOTOS = 16
MEAN, STD = (",".join(map(str, PRESETS["imagenet"][key])) for key in ("mean", "std"))


@dataclass(frozen=True)
class Network:
    title: str
    size: int = 224
    pretrained: str | None = None


NETWORKS = {
    "resnet18": Network("ResNet-18", pretrained="resnet18.a1_in1k"),
    "resnet50": Network("ResNet-50", pretrained="resnet50.a1_in1k"),
    "inception_v3": Network("Inception v3", 299),
    "googlenet": Network("GoogLeNet"),
    "mobilenet_v2": Network("MobileNetV2"),
    "mobilenet_v3_large": Network("MobileNetV3"),
}


class TorchBench(Bench):
    @property
    def data(self) -> Path:
        return self.reference / "data" / "imagenet"

    def torchscript(self, name: str, form: str) -> Path:
        network, path = NETWORKS[name], cache_folder() / "benchmarks" / "pytorch" / f"{name}_{form}.pt"
        if not path.with_suffix(".json").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            weights = ["--pretrained", network.pretrained] if network.pretrained else []
            self.run(
                sys.executable, PEERS / "make_torch_models.py", name, form, network.size, self.data, path, *weights
            )
        return path

    def few_photos(self, split: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        photos = sorted((self.data / split).glob("*.jpg"))
        for photo in photos[:: len(photos) // PARITY_PHOTOS][:PARITY_PHOTOS]:
            (folder / photo.name).symlink_to(photo)
        return folder

    def build(self, name: str, form: str) -> Path:
        """Random weights have no accuracy to keep, so they get few photos and the least effort."""
        out, trained = self.scratch / f"{name}_{form}", NETWORKS[name].pretrained
        data = [self.data / "calibration"] if trained else [self.few_photos("calibration"), "--effort", "fast"]
        flags = ["--data", *data, "--eval", self.few_photos("evaluation"), "--preset", "imagenet", "--out", out]
        self.run(COMMAND, "build-edgetpu", "--model", self.torchscript(name, form), *flags)
        return out

    def stock(self, name: str) -> Path:
        """TensorFlow's calibrator and quantizer, on the float graph that ours starts from."""
        path, target = self.scratch / f"{name}.tflite", Target()
        imported = import_model(Recipe(model=self.torchscript(name, "float"))).graph
        path.write_bytes(write_graph(legalize(simplify(imported, target, channels_first=[0]).graph, target).graph))
        model = Model(name, path.name, "data/imagenet", NETWORKS[name].size, MEAN, STD)
        return self.quantize("stock", model, path, self.data / "calibration")[1]

    def top_1(self, file: Path, *flags: str) -> str:
        _, printed = self.run(COMMAND, "evaluate", file, "--eval", self.data / "evaluation", "--json", *flags)
        return f"{json.loads(printed)['accuracy']['metrics'][0]['built']['value']:.2f}"


def parity_cells(report: Report) -> list[object]:
    status = next(gate.status for gate in report.gates if "parity" in gate.name)
    mapping = [
        len(report.mapping.operators),
        len(report.mapping.cpu_op_indices),
        len(report.mapping.unknown_op_indices),
    ]
    if report.parity is None:
        return [*mapping, *[""] * 6, status]
    (output,) = report.parity.outputs
    steps = [f"{figure.value:.2f}" for figure in (output.largest, output.mean)]
    shares = [f"{figure.value:.0f}" for figure in (output.identical, output.top_1, output.top_5)]
    return [*mapping, report.parity.subject, *steps, *shares, status]


def print_parity(bench: TorchBench, rows: list[tuple[str, str]]) -> dict[tuple[str, str], Path]:
    mapping = ("Operators", "On the CPU", "Unknown")
    print_head(
        "Model", "Weights", "Source", *mapping, "Compared", "Largest", "Mean", "Same, %", "Top-1, %", "Top-5, %", "Gate"
    )
    builds = {}
    for name, form in rows:
        out = builds[name, form] = bench.build(name, form)
        report = Report.model_validate_json((out / "report.json").read_bytes())
        print_row(
            NETWORKS[name].title, "trained" if NETWORKS[name].pretrained else "random", form, *parity_cells(report)
        )
    return builds


def print_accuracy(bench: TorchBench, builds: dict[tuple[str, str], Path]) -> None:
    print_head("Model", "Source", "Top-1 in PyTorch", "Ours", "Stock converter")
    for (name, form), out in builds.items():
        if NETWORKS[name].pretrained:
            in_torch = json.loads(bench.torchscript(name, form).with_suffix(".json").read_text())["top-1"]
            stock = (
                bench.top_1(bench.stock(name), "--preset", "imagenet", "--feed", "normalized")
                if form == "float"
                else ""
            )
            print_row(
                NETWORKS[name].title, form, f"{in_torch:.2f}", bench.top_1(next(out.glob("*_quant.tflite"))), stock
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path, help="the folder with data/imagenet")
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--no-accuracy", action="store_true", help="skip the table of top-1 on all photos")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = TorchBench(args.reference.resolve(), Path(scratch))
        if not bench.data.is_dir():
            parser.error(f"{args.reference} lacks data/imagenet")
        builds = print_parity(bench, [(name, form) for name in args.models for form in args.forms])
        if not args.no_accuracy:
            print_accuracy(bench, builds)


if __name__ == "__main__":
    main()
