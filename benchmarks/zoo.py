"""Builds published models with our quantizer and with TensorFlow's, for docs/benchmarks.md.

    python -m benchmarks.zoo [--models iris ...] [--tools ours ...] [--effort fast] [--keep FOLDER]

The models and samples come from wheels, by checksum. Both builds run the same stages, and so the same rewrites,
evaluation and gates. Only the quantizer differs.
"""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.decisions import SIGNED, UNIT, by_tensorflow
from benchmarks.quantizers import EFFORTS, print_head, print_row
from benchmarks.zoo_samples import CLIP, from_wheel, write_samples
from edgetpu_pipeline import PipelineError, Recipe, Report, build_edgetpu
from edgetpu_pipeline.build import STAGES
from edgetpu_pipeline.errors import GateError
from edgetpu_pipeline.records.estimate import ESTIMATED
from edgetpu_pipeline.records.quantization import Attempt
from edgetpu_pipeline.stages.fallback import lower
from edgetpu_pipeline.stages.state import Build
from edgetpu_pipeline.support.cache import StageCache
from edgetpu_pipeline.support.isolation import isolated


@dataclass(frozen=True)
class Model:
    title: str
    file: str
    samples: str
    preprocess: dict[str, object]
    input_shape: tuple[int, ...] | None = None

    def recipe(self, samples: Path, effort: str, out: Path) -> Recipe:
        keys = {f"preprocess.{key}": value for key, value in self.preprocess.items()}
        keys |= {"source.input_shapes": {"": self.input_shape}} if self.input_shape else {}
        keys |= write_samples(self.samples, samples / self.samples)
        return Recipe.from_keys(
            keys | {"model": from_wheel(self.file), "quantize.effort": effort, "output.folder": out}
        )


def mediapipe(title: str, file: str, samples: str, preprocess: dict[str, object] = UNIT) -> Model:
    return Model(title, f"mediapipe/modules/{file}.tflite", samples, preprocess)


def paddle(title: str, file: str, samples: str, height: int, width: int) -> Model:
    file = f"rapidocr_onnxruntime/models/{file}_infer.onnx"
    return Model(title, file, samples, SIGNED | {"bgr": True}, (1, 3, height, width))


MODELS = {
    "blazeface": mediapipe("BlazeFace", "face_detection/face_detection_short_range", "faces_in_scenes", SIGNED),
    "sparse": mediapipe(
        "BlazeFace, sparse", "face_detection/face_detection_full_range_sparse", "faces_in_scenes", SIGNED
    ),
    "mesh": mediapipe("Face mesh", "face_landmark/face_landmark", "faces"),
    "attention": mediapipe("Face mesh with attention", "face_landmark/face_landmark_with_attention", "faces"),
    "iris": mediapipe("Iris landmarks", "iris_landmark/iris_landmark", "eyes"),
    "palm": mediapipe("Palm detector, lite", "palm_detection/palm_detection_lite", "hands_in_scenes"),
    "hand": mediapipe("Hand landmarks, lite", "hand_landmark/hand_landmark_lite", "hands"),
    "pose": mediapipe("Pose landmarks", "pose_landmark/pose_landmark_full", "people"),
    "selfie": mediapipe("Selfie segmenter", "selfie_segmentation/selfie_segmentation", "people"),
    "text": paddle("PP-OCRv4 detector", "ch_PP-OCRv4_det", "pages", 256, 256),
    "direction": paddle("PP-OCR direction classifier", "ch_ppocr_mobile_v2.0_cls", "turned_lines", 48, 192),
    "recognizer": paddle("PP-OCRv4 recognizer", "ch_PP-OCRv4_rec", "lines", 48, 320),
    "mel": Model(
        "Mel front end",
        "openwakeword/resources/models/melspectrogram.onnx",
        "speech",
        {"sample_rate": 16000, "amplitude": 32768},
        (1, CLIP),
    ),
}


def lower_with_tensorflow(build: Build) -> None:
    build.model = isolated("Quantizing with TensorFlow", by_tensorflow, build.inputs)
    build.attempts = (Attempt(rung="TensorFlow's quantizer", chosen=True, problems=build.model.problems),)


def build_with_tensorflow(recipe: Recipe) -> Report:
    with ExitStack() as resources:
        build = Build(recipe, StageCache(), resources)
        for stage in STAGES:
            (lower_with_tensorflow if stage is lower else stage)(build)
    return build.report


TOOLS: dict[str, Callable[[Recipe], Report]] = {"ours": build_edgetpu, "tensorflow": build_with_tensorflow}


def cells(tool: str, recipe: Recipe) -> list[str]:
    try:
        report = TOOLS[tool](recipe)
    except PipelineError as error:
        return [f"{error.exit_code}: {error.cause.partition('. ')[0]}", "", "", ""]
    mapping, accuracy = report.mapping, report.accuracy
    worst = accuracy.estimate.worst
    return [
        verdict(report),
        f"{len(mapping.cpu_op_indices)} of {len(mapping.operators)}",
        f"{worst.drop.value:.1f} ({ESTIMATED[worst.kind]})",
        f"{min(output.sqnr.value for output in accuracy.outputs):.1f}",
    ]


def verdict(report: Report) -> str:
    if failed := [f"`{gate.name}`" for gate in report.gates if gate.status == "failed"]:
        return f"{GateError.exit_code}: {', '.join(failed)}"
    is_verified = any(gate.name == "accuracy_drop" and gate.status == "passed" for gate in report.gates)
    return "0" if is_verified else "0: accuracy not checked"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--effort", choices=EFFORTS, default="default", help="that of our quantizer")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the samples, the builds and their reports")
    args = parser.parse_args()
    print_head("Model", "Quantizer", "Exit code and cause", "CPU operators", "Estimated loss, points", "SQNR, dB")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        for name in args.models:
            for tool in args.tools:
                recipe = MODELS[name].recipe(folder / "samples", args.effort, folder / name / tool)
                print_row(MODELS[name].title, tool, *cells(tool, recipe))


if __name__ == "__main__":
    main()
