"""The bundled calibration images as arrays, for the two training examples."""

from pathlib import Path

import numpy as np
from PIL import Image

FOLDER = Path(__file__).parents[1] / "representative_data" / "fashion_mnist" / "calibration"


def images_and_labels():
    """Pixels from -1 to 1, which is `--mean 127.5 --std 127.5`. Classes are numbered in the order of their folders."""
    files = sorted(FOLDER.glob("*/*.png"))
    classes = sorted({file.parent.name for file in files})
    images = np.float32([Image.open(file) for file in files]) / 127.5 - 1
    return images, np.array([classes.index(file.parent.name) for file in files])
