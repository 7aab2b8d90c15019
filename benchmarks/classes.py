"""Builds YOLOv8n with all 80 classes and with four, and compares the bytes sent back, the time and those classes' AP.

python -m benchmarks.classes REFERENCE_FOLDER [--effort fast] [--work FOLDER]
"""

import argparse
from pathlib import Path

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.detection.class_columns import class_selections
from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import load_graph, write_graph
from edgetpu_pipeline.records.accuracy import Metric
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.rewrites.selection import narrowed
from edgetpu_pipeline.stages.load import open_inputs

CLASSES = ("person", "car", "dog", "chair")


def on_kept_classes(report: Report, folder: Path, fewer: Recipe) -> Metric:
    """Scores the 80-class build as an application would that ignores the other classes."""
    body, tail = (folder / report.files_of(role)[0].name for role in ("quantized", "tail"))
    kept = [report.interface.class_names.index(name) for name in CLASSES]
    graph = load_graph(tail)
    assert report.interface.boxes
    sliced = narrowed(graph, class_selections(graph, report.interface.boxes, kept)).graph
    with open_inputs(fewer) as inputs:
        built = Built(body.read_bytes(), write_graph(sliced), boxes=inputs.consumer.boxes)
        return evaluate(built, inputs.source.reference, inputs.dataset, inputs.recipe).accuracy.metrics[0]


def row(classes: int, report: Report, metric: Metric) -> str:
    assert report.cost.output_bytes and metric.reference and metric.drop and metric.drop_interval
    low, high = metric.drop_interval
    return (
        f"| {classes} | {report.cost.output_bytes.value:,} | {report.cost.latency[0].typical.value:.1f} | "
        f"{metric.reference.value:.1f} | {metric.built.value:.1f} | {metric.drop.value:.1f} ({low:.1f} to {high:.1f}) |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--effort", default="default")
    parser.add_argument("--work", type=Path, default=Path("build/classes"))
    arguments = parser.parse_args()
    coco = arguments.reference / "data/coco"
    keys = {"model": arguments.reference / "models/yolov8n_320_float.tflite", "preprocess.preset": "yolo"}
    keys |= {"data.calibration": coco / "calibration", "data.evaluation": coco / "evaluation"}
    keys |= {"data.class_names": coco / "classes.txt", "quantize.effort": arguments.effort}
    whole = Recipe.from_keys(keys | {"output.folder": arguments.work / "all"})
    fewer = whole.overridden({"output.classes": CLASSES, "output.folder": arguments.work / "four"})
    print("| Classes | Bytes sent back | Predicted ms | Float AP | int8 AP | Drop, with its 95% interval |")
    print("|---" * 6 + "|")
    report = build_edgetpu(fewer)
    assert report.accuracy
    print(row(len(CLASSES), report, report.accuracy.metrics[0]), flush=True)
    report = build_edgetpu(whole)
    print(row(80, report, on_kept_classes(report, whole.out, fewer)))


if __name__ == "__main__":
    main()
