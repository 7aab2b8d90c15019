"""Sets the loss that is estimated without labels against the true one, for docs/benchmarks.md.

    python benchmarks/estimates.py REFERENCE_FOLDER [--models mobilenet ...] [--keep FOLDER]

The folder holds the models and labelled photos that MODELS names. Each model is built with `--effort fast`, once
as it should be and then damaged in several ways. The last column judges many random sets of 20 evaluation samples.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.evaluate.accuracy import scorer_for
from edgetpu_pipeline.evaluate.estimate_gates import estimated_drop_gate
from edgetpu_pipeline.evaluate.estimates import LossTotals
from edgetpu_pipeline.evaluate.losses import Measure, OutputFacts, loss_measures
from edgetpu_pipeline.evaluate.metrics.base import Scoring
from edgetpu_pipeline.evaluate.model_file import ModelFile
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel, Outputs, ReferenceModel
from edgetpu_pipeline.graph import read_graph, write_graph
from edgetpu_pipeline.recipe.gates import GatesSection
from edgetpu_pipeline.records.accuracy import Metric
from edgetpu_pipeline.records.estimate import Estimate, LossEstimate
from edgetpu_pipeline.stages.load import open_inputs
from edgetpu_pipeline.support.wording import spaced

_CALIBRATION_PHOTOS = 50
_FEW_VALUES = 16
_SMALL_SET, _SMALL_SETS = 20, 100


@dataclass(frozen=True)
class Model:
    title: str
    file: str
    data: str
    preprocess: dict[str, Any]
    samples: int


MODELS = {
    "mobilenet": Model(
        "MobileNetV1 0.25", "mobilenet_v1_025_float.tflite", "imagenet", {"mean": 127.5, "std": 127.5}, 900
    ),
    "efficientnet": Model(
        "EfficientNet-Lite0", "efficientnet_lite0_float.tflite", "imagenet", {"mean": 127, "std": 128}, 300
    ),
    "selfie": Model("Selfie segmenter", "selfie_float.tflite", "people", {"preset": "unit"}, 130),
    "fastestdet": Model("FastestDet", "fastestdet_float.tflite", "coco", {"preset": "unit", "bgr": True}, 128),
    "yolov8": Model("YOLOv8n", "yolov8n_320_float.tflite", "coco", {"preset": "yolo"}, 128),
}
CALIBRATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "healthy": lambda photo: photo,
    "calibrated at 2/3 brightness": lambda photo: photo.point(lambda value: 2 * value // 3),
    "calibrated at 1/4 brightness": lambda photo: photo.point(lambda value: value // 4),
    "calibrated on blurred photos": lambda photo: photo.filter(ImageFilter.GaussianBlur(photo.width / 30)),
}
WEIGHT_BITS = (6, 5)


def recipe_for(reference: Path, model: Model, photos: Path, out: Path) -> Recipe:
    keys = {f"preprocess.{key}": value for key, value in model.preprocess.items()}
    keys |= {"data.calibration": photos, "data.evaluation": reference / "data" / model.data / "evaluation"}
    keys |= {"model": reference / "models" / model.file, "quantize.effort": "fast", "output.folder": out}
    return Recipe.from_keys(keys | {"data.max_evaluation_samples": model.samples})


def built_file(reference: Path, model: Model, calibration: str, folder: Path) -> ModelFile:
    """A build that `folder` holds already is used again."""
    folder = folder / Path(model.file).stem / calibration.replace("/", "-")
    if not any(folder.glob("build/*_quant.tflite")):
        (folder / "photos").mkdir(parents=True, exist_ok=True)
        for path in sorted((reference / "data" / model.data / "calibration").iterdir())[::2][:_CALIBRATION_PHOTOS]:
            CALIBRATIONS[calibration](Image.open(path).convert("RGB")).save(folder / "photos" / f"{path.stem}.bmp")
        recipe = recipe_for(reference, model, folder / "photos", folder / "build")
        build_edgetpu(recipe.overridden({"data.max_evaluation_samples": 2}))
    return ModelFile.open(next(folder.glob("build/*_quant.tflite")))


def with_fewer_bits(built: Built, bits: int) -> Built:
    graph, step = read_graph(built.model), 2 ** (8 - bits)
    weights = (op.input(1) for op in graph.operators if op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D"))
    weights = (w for w in weights if len(np.unique(w.data)) > _FEW_VALUES)  # The others only move or add up values.
    coarse = {w: w.but(data=np.clip(np.rint(w.data / step) * step, -127, 127).astype(np.int8)) for w in weights}
    return replace(built, model=write_graph(graph.substitute(coarse)))


@dataclass(frozen=True)
class Case:
    build: str
    facts: OutputFacts
    wanted: list[Outputs]
    given: list[Outputs]
    truth: Metric  # The main metric, on labels.


def cases(reference: Path, model: Model, folder: Path) -> Iterator[Case]:
    recipe = recipe_for(reference, model, reference / "data" / model.data / "calibration", folder)
    with open_inputs(recipe) as inputs:
        source, dataset, boxes = inputs.source.reference, inputs.dataset, inputs.consumer.boxes
        builds = {
            name: built_file(reference, model, name, folder).as_built(source, boxes, True) for name in CALIBRATIONS
        }
        builds |= {f"{bits}-bit weights": with_fewer_bits(builds["healthy"], bits) for bits in WEIGHT_BITS}
        samples = list(dataset.evaluation)
        wanted = list(map(ReferenceModel(source, dataset.inputs), samples))
        for name, built in builds.items():
            given = list(map(BuiltModel(built, dataset.inputs), samples))
            scorer = scorer_for(Scoring(dataset, recipe, "cpu", has_reference=True), dataset.task, built)
            for each in zip(samples, wanted, given, strict=True):
                scorer.add(*each)
            yield Case(name, OutputFacts.of(source, dataset, recipe, boxes), wanted, given, scorer.scores().metrics[0])


def row(title: str, case: Case) -> list[str]:
    measure, tallies = _tallied(case, len(case.wanted))
    loss, status = _judged(measure, tallies)
    if measure.kind == "classes":  # Only their measure depends on the size of the set.
        measure, tallies = _tallied(case, _SMALL_SET)
    random = np.random.default_rng(0)
    small = [_judged(measure, random.permutation(tallies)[:_SMALL_SET])[1] for _ in range(_SMALL_SETS)]
    truth = _with_interval(case.truth.drop.value, case.truth.drop_interval)
    failing = f"{100 * small.count('failed') / _SMALL_SETS:.0f} %"
    return [title, case.build, truth, _with_interval(loss.drop.value, loss.interval), spaced(status), failing]


def _tallied(case: Case, set_size: int) -> tuple[Measure, np.ndarray]:
    (measure,) = loss_measures(case.facts, case.wanted[:: max(1, len(case.wanted) // 32)][:32], set_size)
    return measure, np.array([measure.tally(*pair) for pair in zip(case.wanted, case.given, strict=True)])


def _judged(measure: Measure, tallies: np.ndarray) -> tuple[LossEstimate, str]:
    totals = LossTotals(measure)
    for tally in tallies:
        totals.add_tally(tally)
    loss = totals.result("cpu", has_labels=False)
    return loss, estimated_drop_gate(Estimate(losses=(loss,)), len(tallies), GatesSection().max_accuracy_drop).status


def _with_interval(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.1f} ({interval[0]:.1f} to {interval[1]:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--keep", type=Path, help="A folder that keeps the builds for the next run.")
    arguments = parser.parse_args()
    print("| Model | Build | True drop | Estimate | Gate | Sets of 20 that fail |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for model in map(MODELS.get, arguments.models):
            for case in cases(arguments.reference.absolute(), model, arguments.keep or Path(scratch)):
                print(f"| {' | '.join(row(model.title, case))} |", flush=True)


if __name__ == "__main__":
    main()
