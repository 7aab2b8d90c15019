"""Runs builds in the real Ultralytics and in their own coral_model.py, both on the CPU, for docs/benchmarks.md.

    python benchmarks/in_ultralytics.py REFERENCE_FOLDER --ultralytics PYTHON [--models yolov8n ...]

PYTHON is the interpreter of an environment with ultralytics and ai-edge-litert. Each model is built with
`--for ultralytics`. The exit code is 1 if the two programs do not find the same boxes.
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from quantizers import COMMAND, PEERS, print_head, print_row

from edgetpu_pipeline.runtime.boxes import iou

MODELS = {
    "yolov8n": ("models/yolov8n_320_float.tflite", "--preset", "yolo"),
    "yolox": ("zoo/models/yolox_nano.onnx", "--preset", "raw", "--bgr", "--resize", "letterbox"),
}
PHOTOS = 32
CONFIDENT = 0.5
SAME_BOX = 0.8  # The two resize photos differently, so neighbouring candidates may swap places.
LEAST_SHARE = 0.9


def overlaps(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each confident row of corners, score and class: its best IoU with one of the others of that class."""
    rows = rows[rows[:, 4] >= CONFIDENT]
    return (iou(rows[:, None, :4], others[:, :4]) * (rows[:, 5:] == others[:, 5])).max(axis=1, initial=0)


def compare(build: Path, photos: list[Path], python: Path) -> tuple[np.ndarray, np.ndarray]:
    """The overlaps of our boxes with Ultralytics', and of its boxes with ours."""
    (file,), result = build.glob("*_quant.tflite"), build / "ultralytics.npz"
    subprocess.run([python, PEERS / "run_ultralytics.py", file, result, *photos], check=True, stdout=subprocess.DEVNULL)
    model = runpy.run_path(str(build / "coral_model.py"))["Model"](build, device="cpu")
    pairs = []
    with np.load(result) as answers:
        for photo in photos:
            found = model(np.asarray(Image.open(photo).convert("RGB")))
            pairs.append((np.column_stack([found.boxes, found.scores, found.classes]), answers[f"boxes {photo.name}"]))
    return np.concatenate([overlaps(a, b) for a, b in pairs]), np.concatenate([overlaps(b, a) for a, b in pairs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path, help="the folder with models/, zoo/ and data/")
    parser.add_argument("--ultralytics", type=Path, required=True, metavar="PYTHON")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    coco, agree = args.reference / "data/coco", True
    print_head("Model", "Our boxes that Ultralytics finds", "Its boxes that we find", "Median IoU")
    for name in args.models:
        file, *flags = MODELS[name]
        with tempfile.TemporaryDirectory() as scratch:
            build = Path(scratch, name)
            flags += ["--data", str(coco / "calibration"), "--effort", "fast", "--for", "ultralytics"]
            command = [COMMAND, "build-edgetpu", "--model", args.reference / file, "--out", build, *flags]
            subprocess.run(command, check=False, stdout=subprocess.DEVNULL)  # Its gates are not what is measured here.
            both = compare(build, sorted((coco / "evaluation/images").iterdir())[:PHOTOS], args.ultralytics)
        print_row(name, *(f"{np.sum(each > SAME_BOX)} of {len(each)}" for each in both), f"{np.median(both[0]):.3f}")
        agree &= all(np.mean(each > SAME_BOX) >= LEAST_SHARE for each in both)
    sys.exit(not agree)


if __name__ == "__main__":
    main()
