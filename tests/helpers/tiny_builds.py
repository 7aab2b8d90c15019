"""Whole builds of the tiny detectors, for tests of the code that runs a build."""

import importlib.util

import numpy as np
from PIL import Image

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.graph import write_graph
from tests.helpers import detectors

NAMES = ("ant", "bee", "cat", "dog", "eel")


def imported(folder):
    """A build's own coral_model.py, as an application would have it."""
    spec = importlib.util.spec_from_file_location("coral_model", folder / "coral_model.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def build_tiny(folder, graph, **keys):
    """Builds a model of tests/helpers/detectors.py."""
    (folder / "photos").mkdir(parents=True)
    for number, pixels in enumerate(detectors.pictures(12)):
        Image.fromarray(pixels[0]).save(folder / "photos" / f"{number:02}.png")
    (folder / "tiny.tflite").write_bytes(write_graph(graph))
    (folder / "names.txt").write_text("\n".join(NAMES))
    stated = {"model": folder / "tiny.tflite", "data.calibration": folder / "photos", "output.folder": folder / "build"}
    stated |= {"preprocess.preset": "yolo", "quantize.effort": "fast", "gates.max_accuracy_drop": 100}
    build_edgetpu(Recipe.from_keys(stated | keys))
    return folder / "build"


def build_detector(folder, **keys):
    return build_tiny(folder, detectors.yolov8(), **{"data.class_names": folder / "names.txt"}, **keys)


def frame(width=288, height=288, seed=5):
    """An unseen picture, in another size and shape than the input's."""
    return np.asarray(Image.fromarray(detectors.pictures(1, seed)[0][0]).resize((width, height), Image.NEAREST))
