"""Measures what a user sees of three models, built by our quantizer and by TensorFlow's, for docs/benchmarks.md.

    python -m benchmarks.decisions REFERENCE_FOLDER MEDIAPIPE_FOLDER [--models yolo ...] [--tools ours ...]

MEDIAPIPE_FOLDER is the unpacked wheel of mediapipe 0.10.14. Both quantizers get the same rewritten graph, the same
tail and the same calibration photos, and no output is declared as logits.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.quantizers import print_head, print_row
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.evaluate.box_counts import BoxCounter
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel, Outputs, ReferenceModel
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.stages.fallback import try_strategies
from edgetpu_pipeline.stages.load import open_inputs
from edgetpu_pipeline.stages.lower import PREPARE, TF_QUANTIZER, run_passes
from edgetpu_pipeline.stages.state import Context, Inputs, LoweredModel
from edgetpu_pipeline.support.cache import StageCache

Pairs = Sequence[tuple[Outputs, Outputs]]  # For each sample, the source's outputs and the build's.

FRIGATES_THRESHOLD = 0.7
UPPER_LANDMARKS = 25


def detections(pairs: Pairs, inputs: Inputs) -> str:
    assert inputs.consumer.boxes
    counter = BoxCounter(inputs.consumer.boxes, FRIGATES_THRESHOLD)
    for wanted, given in pairs:
        counter.add(wanted, given)
    total = counter.result(str, "cpu").total
    assert total.confidence_shift
    lost = f"{total.missed} of {total.found + total.missed} detections lost"
    return f"{lost}, {total.false} new; confidence {total.confidence_shift.value:+.3f}"


def firing_anchors(pairs: Pairs, _inputs: Inputs) -> str:
    return f"{100 * _overlap(*_stacked(pairs, 1)):.0f}% of firing anchors agree"


def landmarks(pairs: Pairs, _inputs: Inputs) -> str:
    errors = np.subtract(*_stacked(pairs, 0)).reshape(len(pairs), -1, 5)[:, :UPPER_LANDMARKS, :2]
    return f"{np.linalg.norm(errors, axis=-1).mean():.2f} px; mask IoU {_overlap(*_stacked(pairs, 2)):.3f}"


def _stacked(pairs: Pairs, output: int) -> tuple[np.ndarray, np.ndarray]:
    return np.stack([wanted[output] for wanted, _ in pairs]), np.stack([given[output] for _, given in pairs])


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    return float(((first > 0) & (second > 0)).sum() / ((first > 0) | (second > 0)).sum())


@dataclass(frozen=True)
class Model:
    title: str
    file: str
    calibration: str
    evaluation: str
    preprocess: dict[str, object]
    describe: Callable[[Pairs, Inputs], str]


UNIT, SIGNED = {"mean": 0, "std": 255}, {"mean": 127.5, "std": 127.5}
MODELS = {
    "yolo": Model(
        "YOLOv8n 320", "yolov8n_320_float.tflite", "data/coco", "data/coco", UNIT | {"resize": "letterbox"}, detections
    ),
    "blazeface": Model(
        "BlazeFace",
        "face_detection_short_range.tflite",
        "zoo/data/face_scenes",
        "zoo/data/face_closeups",
        SIGNED,
        firing_anchors,
    ),
    "pose": Model(
        "Pose landmarks", "pose_landmark_full.tflite", "zoo/data/pose_crops", "zoo/data/pose_crops", UNIT, landmarks
    ),
}


def by_tensorflow(inputs: Inputs) -> LoweredModel:
    context = Context(inputs.dataset.calibration, Target(), inputs.consumer, "fast")
    return run_passes((*PREPARE, *TF_QUANTIZER), LoweredModel(inputs.source.graph, inputs.dataset.inputs), context)


TOOLS: dict[str, Callable[[Inputs], LoweredModel]] = {
    "tensorflow": by_tensorflow,
    "ours": lambda inputs: try_strategies(inputs, Target(), StageCache())[0],
}


def compare(model: Model, file: Path, reference: Path, tools: Sequence[str]) -> None:
    keys = {f"preprocess.{key}": value for key, value in model.preprocess.items()} | {
        "model": file,
        "data.calibration": reference / model.calibration / "calibration",
        "data.evaluation": reference / model.evaluation / "evaluation",
    }
    with open_inputs(Recipe.from_keys(keys)) as inputs:
        samples, specs = list(inputs.dataset.evaluation or ()), inputs.dataset.inputs
        wanted = list(map(ReferenceModel(inputs.source.reference, specs), samples))
        for tool in tools:
            lowered = TOOLS[tool](inputs)
            delivery = inputs.consumer.deliver(lowered.body, lowered.tail)
            tail = write_graph(delivery.tail) if delivery.tail else None
            run = BuiltModel(Built(write_graph(delivery.model), tail, lowered.transposed_outputs), specs)
            result = model.describe(list(zip(wanted, map(run, samples), strict=True)), inputs)
            print_row(model.title, tool, result, len(predict(lowered.body, Target()).cpu_op_indices))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path, help="the folder with models/, data/ and zoo/")
    parser.add_argument("mediapipe", type=Path, help="the unpacked wheel")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    args = parser.parse_args()
    print_head("Model", "Quantizer", "Against the float model", "CPU operators")
    for model in map(MODELS.__getitem__, args.models):
        if not (files := [*args.reference.glob(f"models/{model.file}"), *args.mediapipe.rglob(model.file)]):
            parser.error(f"Neither folder holds {model.file}")
        compare(model, files[0], args.reference, args.tools)


if __name__ == "__main__":
    main()
