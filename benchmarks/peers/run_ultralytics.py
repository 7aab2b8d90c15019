"""Runs a build in the real Ultralytics, on the CPU: MODEL RESULT PHOTO...

Ultralytics reads its Edge TPU format only through the delegate. So the uncompiled model is given that format's name,
in a scratch folder, and an interpreter without the delegate. Its warm-up is skipped, and nothing else is replaced.
RESULT is a .npz file.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np
from ai_edge_litert.interpreter import Interpreter


def without_the_delegate():
    module = ModuleType("tflite_runtime.interpreter")
    module.load_delegate = lambda *_, **__: None
    module.Interpreter = lambda model_path, **_: Interpreter(model_path=model_path)
    sys.modules.update({"tflite_runtime": ModuleType("tflite_runtime"), module.__name__: module})


def main():
    model, result, *photos = sys.argv[1:]
    without_the_delegate()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=scratch)
        from ultralytics import YOLO
        from ultralytics.nn.autobackend import AutoBackend

        AutoBackend.warmup = lambda *_, **__: None  # It imports torchvision, which may need a CUDA build of torch.
        yolo = YOLO(shutil.copy(model, Path(scratch, "uncompiled_edgetpu.tflite")))
        answers = {}
        for file in map(Path, photos):
            (found,) = yolo.predict(str(file), conf=0.25, iou=0.7, verbose=False)
            answers[f"boxes {file.name}"] = found.boxes.data.numpy()
            if found.keypoints is not None:
                answers[f"keypoints {file.name}"] = found.keypoints.data.numpy()
            if found.masks is not None:
                answers[f"masks {file.name}"] = found.masks.data.numpy() > 0
    np.savez_compressed(result, **answers)


if __name__ == "__main__":
    main()
