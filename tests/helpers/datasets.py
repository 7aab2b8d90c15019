"""Small data sets on disk, and models that are only as real as the test needs."""

import numpy as np
from PIL import Image

from edgetpu_pipeline.data.dataset import open_dataset
from edgetpu_pipeline.graph import Builder, Tensor
from edgetpu_pipeline.recipe import Recipe


def shaped_model(inputs=(1, 8, 8, 3), outputs=(1, 3), ending="RELU"):
    """Only its inputs, outputs and last operator mean anything. Each side is a shape, or shapes or tensors by name."""
    builder = Builder()
    inputs, outputs = (
        [each if isinstance(each, Tensor) else Tensor(name, each) for name, each in named.items()]
        for named in (inputs if isinstance(inputs, dict) else {"x": inputs}, {"y": outputs})
    )
    builder.append(ending, inputs[:1], outputs)
    return builder.graph(inputs, outputs)


def recipe_of(**keys):
    """Keys are dotted with two underscores. `data` and `eval` stand for the flags."""
    short = {"data": "data.calibration", "eval": "data.evaluation"}
    return Recipe.from_keys(
        {"model": "model.tflite"} | {short.get(k, k.replace("__", ".")): v for k, v in keys.items()}
    )


def opened(tmp_path, model=None, **keys):
    return open_dataset(recipe_of(**keys), model or shaped_model(), tmp_path / ".scratch")


def noise(seed, shape=(8, 8, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_images(folder, names, first_seed=0):
    """A different picture for each name; a count stands for 0.png, 1.png and so on."""
    for seed, name in enumerate([f"{n}.png" for n in range(names)] if isinstance(names, int) else names, first_seed):
        write_image(folder / name, noise(seed))
    return folder


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def labels_of(dataset):
    return {entry.name: entry.label for entry in dataset.evaluation.entries}


def codes(notices):
    return {notice.code for notice in notices}
