"""A classifier that tells red, green and blue pictures apart, with samples and a recipe. It builds in a blink."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from edgetpu_pipeline.graph import Builder, Tensor, write_graph

COMMAND = str(Path(sys.executable).with_name("edgetpu-pipeline"))
RECIPE = """
name = "colours"
model = "colours.tflite"

[data]
calibration = "calibration"
evaluation = "evaluation"

[preprocess]
mean = 127.5
std = 127.5
"""


def run(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def classifier(*, outlier=1.0, through=None):
    """Channel 1 of the stem is `outlier` times too wide, which the next layer undoes. `through` goes between."""
    rng = np.random.default_rng(0)
    gains = np.where(np.arange(9) == 1, outlier, 1.0)
    colours = np.tile(np.eye(3), (3, 1))
    weights = (colours[:, None, None, :] / 9 + rng.normal(0, 0.02, (9, 3, 3, 3))) * gains[:, None, None, None]
    build, image = Builder("stem"), Tensor("image", (1, 16, 16, 3))
    x = build.conv(image, weights, gains, activation="RELU")
    build.origin = "middle"
    x = build.unary(through, x) if through else x
    x = build.conv(x, np.full((1, 3, 3, 9), 1 / 9) / gains, depthwise=True, activation="RELU")
    build.origin = "head"
    logits = build.dense(build.reduce("MEAN", x, (1, 2), keep_dims=False), 3 * (colours.T - 1 / 3))
    graph = build.graph([image], [build.unary("SOFTMAX", logits, Tensor("scores", (1, 3)), beta=1.0)])
    # A file keeps layers' names only in those of its tensors.
    inner = {op.output: op.output.but(name=f"{op.origin}/Op_{n}") for n, op in enumerate(graph.operators[:-1])}
    return graph.substitute(inner)


def write_pictures(folder, count, seed):
    """Returns each file's name and class."""
    rng = np.random.default_rng(seed)
    folder.mkdir()
    for index in range(count):
        tint = rng.uniform(40, 150) + 60 * np.eye(3)[index % 3]
        pixels = np.clip(tint + rng.normal(0, 35, (16, 16, 3)), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{index:03}.png")
    return [(f"{index:03}.png", index % 3) for index in range(count)]


def write_labels(folder, rows):
    (folder / "labels.csv").write_text("file,label\n" + "".join(f"{name},{label}\n" for name, label in rows))


def write_project(folder):
    (folder / "colours.tflite").write_bytes(write_graph(classifier()))
    write_pictures(folder / "calibration", 30, seed=1)
    write_labels(folder / "evaluation", write_pictures(folder / "evaluation", 30, seed=2))
    (folder / "recipe.toml").write_text(RECIPE)
    return folder


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
