"""Ultralytics' own ONNX export of models that are made from their configs: PHOTOS SIZE FOLDER NAME...

The weights are random. Batch norm takes its statistics from the photos, since the outputs would be flat otherwise.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image


def main():
    photos, size, folder, *names = sys.argv[1:]
    files = sorted(Path(photos).glob("*.jpg"))[:8]
    pixels = np.stack([Image.open(file).convert("RGB").resize((int(size),) * 2) for file in files])
    os.chdir(folder)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(Path.cwd()))
    from ultralytics import YOLO

    for name in names:
        torch.manual_seed(0)
        yolo = YOLO(f"{name}.yaml")
        for layer in yolo.model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad():
            yolo.model.train()(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
        yolo.export(format="onnx", imgsz=int(size), simplify=False)


if __name__ == "__main__":
    main()
