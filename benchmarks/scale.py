"""Measures how time and memory grow with the job: at a usual size, and at ten times that. It needs Linux.

    python benchmarks/scale.py [--jobs calibration operators ...] [--keep FOLDER]

All that is not being scaled is tiny, so that nothing hides the growth. Each command starts with an empty cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edgetpu_pipeline.graph import Builder, Graph, Tensor, write_graph
from edgetpu_pipeline.quantize.candidates import Candidates, Methods
from edgetpu_pipeline.support.files import CACHE_VARIABLE

COMMAND = Path(sys.executable).parent / "edgetpu-pipeline"
SIDE = 8
CLASSES = 4
FEW_SAMPLES = 24
FEW_OPERATORS = 10
POLL_SECONDS = 0.05
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass(frozen=True)
class Usage:
    cpu: float
    wall: float
    megabytes: float


def measure(folder: Path, *arguments: object) -> Usage:
    """What the command used, with all its children."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as output:
        command, environment = [COMMAND, *map(str, arguments)], {**os.environ, CACHE_VARIABLE: cache}
        start, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, env=environment)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, megabytes_of_tree(process.pid))
            time.sleep(POLL_SECONDS)
        _, status, used = ended
        if os.waitstatus_to_exitcode(status) not in (0, 1) or not (folder / "out" / "report.html").exists():
            output.seek(0)
            sys.exit(f"{arguments[0]} failed in {folder}:\n{output.read()[-2000:]}")
        return Usage(used.ru_utime + used.ru_stime, time.perf_counter() - start, peak)


def megabytes_of_tree(pid: int) -> float:
    """Proportional set sizes, so that the pages which a fork shares with its parent count once."""
    with suppress(OSError, IndexError):  # It has just ended.
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
        return own + sum(megabytes_of_tree(int(child)) for child in children)
    return 0


class Network:
    """Residual classifiers with seeded weights, whose values stay in range at any depth."""

    def __init__(self, channels: int = 8) -> None:
        self.build, self.random, self.channels = Builder("stem"), np.random.default_rng(0), channels

    def weights(self, *shape: int, gain: float = 1.0) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32) * np.float32(gain / np.sqrt(np.prod(shape[1:])))

    def conv(self, x: Tensor, window: int = 1, gain: float = 1.0, **options) -> Tensor:
        return self.build.conv(x, self.weights(self.channels, window, window, x.shape[3], gain=gain), **options)

    def conv_nchw(self, x: Tensor, window: int = 1, gain: float = 1.0) -> Tensor:
        return self.build.transpose(self.conv(self.build.transpose(x, TO_NHWC), window, gain), TO_NCHW)

    def head(self, image: Tensor, x: Tensor, axes: tuple[int, int] = (1, 2)) -> Graph:
        self.build.origin = "head"
        pooled = self.build.reduce("MEAN", x, axes, keep_dims=False)
        logits = self.build.dense(pooled, self.weights(CLASSES, self.channels, gain=4))
        return self.build.graph([image], [self.build.unary("SOFTMAX", logits, beta=1.0)])

    def blocks(self, x: Tensor, operators: int, conv: Callable[..., Tensor]) -> Tensor:
        while len(self.build.operators) < operators:
            self.build.origin = f"block_{len(self.build.operators)}"
            branch = self.build.unary("HARD_SWISH", conv(x, 3))
            x = self.build.binary("ADD", x, conv(branch, gain=operators**-0.5))
        return x

    def deep(self, operators: int) -> Graph:
        image = Tensor("image", (1, SIDE, SIDE, 3))
        return self.head(image, self.blocks(self.conv(image), operators, self.conv))

    def channels_first(self, operators: int) -> Graph:
        """As a plain conversion from ONNX leaves it: each convolution between two transposes."""
        image = Tensor("image", (1, 3, SIDE, SIDE))
        return self.head(image, self.blocks(self.conv_nchw(image), operators, self.conv_nchw), (2, 3))

    def heavy(self, megabytes: int) -> Graph:
        image = Tensor("image", (1, SIDE, SIDE, 3))
        x = self.conv(image, 3, stride=(2, 2))
        for index in range(round(megabytes * 1e6 / (4 * 9 * self.channels**2))):
            self.build.origin = f"layer_{index}"
            x = self.conv(x, 3, gain=1.7, activation="RELU")
        return self.head(image, x)


def write_pictures(folder: Path, count: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    for index in range(count):
        path = folder / str(index % CLASSES) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.normal(random.uniform(60, 200, 3), 30, (SIDE, SIDE, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)


def write_project(folder: Path, model: Graph, calibration: int = FEW_SAMPLES, evaluation: int = FEW_SAMPLES) -> None:
    write_pictures(folder / "calibration", calibration, seed=1)
    write_pictures(folder / "evaluation", evaluation, seed=2)
    (folder / "model.tflite").write_bytes(write_graph(model))
    (folder / "recipe.toml").write_text(
        'name = "net"\nmodel = "model.tflite"\noutput.folder = "out"\npreprocess.preset = "mobilenet"\n'
        f'[data]\ncalibration = "calibration"\nevaluation = "evaluation"\nmax_calibration_samples = {calibration}\n'
    )


def write_quantized_project(folder: Path, operators: int) -> None:
    """By plain min/max, as a converter leaves it."""
    graph = Network().deep(operators)
    feeds = np.random.default_rng(0).uniform(-1, 1, (2, 1, *graph.inputs[0].shape)).astype(np.float32)
    write_project(folder, Candidates(graph, None, [tuple(feed) for feed in feeds]).make(Methods()).graph)


@dataclass(frozen=True)
class Job:
    title: str
    usual_size: int
    write: Callable[[Path, int], None]
    inspects: bool = True


def _small() -> Graph:
    return Network().deep(FEW_OPERATORS)


JOBS = {
    "calibration": Job("calibration samples", 1000, lambda at, n: write_project(at, _small(), calibration=n), False),
    "evaluation": Job("evaluation samples", 1000, lambda at, n: write_project(at, _small(), evaluation=n), False),
    "operators": Job("operators", 500, lambda at, n: write_project(at, Network().deep(n))),
    "transposes": Job("operators, channels first", 500, lambda at, n: write_project(at, Network().channels_first(n))),
    "quantized": Job("operators, quantized already", 500, write_quantized_project),
    "weights": Job("MB of weights", 10, lambda at, n: write_project(at, Network(channels=168).heavy(n))),
}


def print_row(job: Job, task: str, usual: Usage, tenfold: Usage) -> None:
    cells = [f"{job.usual_size:,} → {10 * job.usual_size:,} {job.title}", f"`{task}`"]
    for field, digits in (("cpu", 1), ("wall", 1), ("megabytes", 0)):
        small, large = getattr(usual, field), getattr(tenfold, field)
        cells.append(f"{small:.{digits}f} → {large:.{digits}f} ({large / small:.1f}x)")
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--keep", type=Path, help="leave the projects in this folder, to profile them")
    args = parser.parse_args()
    print("| Job | Task | CPU, s | Wall, s | Peak, MB |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.jobs:
            job = JOBS[name]
            sizes = (job.usual_size, 10 * job.usual_size)
            folders = [Path(args.keep or scratch, f"{name}-{size}") for size in sizes]
            for folder, size in zip(folders, sizes, strict=True):
                job.write(folder, size)
            print_row(job, "build-edgetpu", *(measure(at, "build-edgetpu", "--recipe", ".") for at in folders))
            if job.inspects:
                print_row(job, "inspect", *(measure(at, "inspect", "model.tflite") for at in folders))


if __name__ == "__main__":
    main()
