"""From an image to an answer, with the files in this folder. Copy what your application needs.

python3 example.py IMAGE [--output answer.png] [--device usb:0]
"""

from __future__ import annotations

import argparse
import colorsys
import json
import sys
from pathlib import Path
from typing import Any

import boxes
import numpy as np
import resize
import runner
from PIL import Image, ImageDraw

# Resolved once, so that a deploy which switches `current` meanwhile cannot mix two releases.
RELEASE = Path(__file__).resolve().parent
MANIFEST = json.loads((RELEASE / "model.json").read_text("utf-8"))


def model_input(file: str, tensor: dict[str, Any]) -> np.ndarray:
    """An image goes in as raw pixels: its normalization is inside the model. Other inputs are .npy files."""
    if tensor["image"]:
        values = resize.read_pixels(file, tensor["image"])[0].astype(np.int16)
        values -= 128 if tensor["dtype"] == "int8" else 0
    else:
        values = np.load(file, allow_pickle=False)
        if tensor["scale"]:
            limits = np.iinfo(tensor["dtype"])
            values = np.clip(np.rint(values / tensor["scale"]) + tensor["zero_point"], limits.min, limits.max)
    return values.astype(tensor["dtype"]).reshape(tensor["shape"])


def infer(feed: list[np.ndarray], device: str) -> dict[str, np.ndarray]:
    """The real values of the outputs. An application would make the models once, and call them for each frame."""
    files = [str(RELEASE / name) for name in MANIFEST["cpu_models" if device == "cpu" else "edgetpu_models"]]
    model = runner.Model(files, device, MANIFEST["input_tensors"], MANIFEST["output_tensors"])
    arrays, tensors = model(feed), MANIFEST["outputs"]
    if MANIFEST["tail_model"]:
        arrays, tensors = runner.Model([str(RELEASE / MANIFEST["tail_model"])], "cpu")(arrays), MANIFEST["tail_outputs"]
    return {tensor["name"]: real_values(array, tensor) for array, tensor in zip(arrays, tensors)}


def real_values(array: np.ndarray, tensor: dict[str, Any]) -> np.ndarray:
    return (array.astype(np.float32) - tensor["zero_point"]) * tensor["scale"] if tensor["scale"] else array


def class_name(index: int) -> str:
    names = MANIFEST["class_names"]
    return names[index] if 0 <= index < len(names) else f"class {index}"


def colour(index: int) -> tuple[int, ...]:
    """Steps of the golden ratio round the hues keep any few classes apart."""
    return tuple(int(255 * share) for share in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.9, 1))


def print_classes(output: np.ndarray) -> None:
    scores = output.ravel()
    if scores.size == 1 and scores.dtype.kind != "f":  # The model has chosen already.
        print(class_name(int(scores[0])))
    elif scores.size == 1:
        print(f"{scores[0]:.3f}  {class_name(1)}")
    else:
        for index in np.argsort(-scores, kind="mergesort")[:5]:
            print(f"{scores[index]:.3f}  {class_name(index)}")


def draw_boxes(picture: Image.Image, outputs: list[np.ndarray], settings: dict[str, Any], min_score: float) -> None:
    corners, scores, classes = boxes.decode(outputs, MANIFEST["boxes"], min_score)
    canvas = ImageDraw.Draw(picture)
    for box, score, index in zip(resize.boxes_on_picture(corners, picture.size, settings), scores, classes):
        left, top, right, bottom = (round(float(edge)) for edge in box)
        print(f"{score:.3f}  {class_name(int(index))}  at {left}, {top} to {right}, {bottom}")
        canvas.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour(int(index)), width=2)
        caption = f"{class_name(int(index))} {score:.2f}".encode("latin-1", "replace").decode("latin-1")
        canvas.text((left + 4, top + 2), caption, fill=colour(int(index)))  # The built-in font has only Latin-1.
    if not len(scores):
        print(f"Nothing scores {min_score} or more.")


def draw_mask(picture: Image.Image, output: np.ndarray, settings: dict[str, Any]) -> None:
    mask = resize.mask_on_picture(class_map(output, settings), picture.size, settings)
    for index in np.unique(mask[mask >= 0]):
        print(f"{np.mean(mask == index):6.1%}  {class_name(index)}")
        if index > 0:
            picture.paste(colour(index), mask=Image.fromarray((mask == index).astype(np.uint8) * 128))


def class_map(output: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
    """The output holds a score for each class, one probability or logit, or the classes themselves."""
    values = output[0] if output.ndim == 4 else output[0, ..., None]
    aspect = settings["width"] / settings["height"]
    mismatches = [abs(values.shape[axis + 1] / values.shape[axis] - aspect) for axis in (0, 1)]
    if mismatches[1] + 0.1 < mismatches[0]:  # The last two axes have the image's proportions: channels first.
        values = np.moveaxis(values, 0, -1)
    if values.shape[-1] > 1:
        return values.argmax(axis=-1)
    if values.dtype.kind != "f":
        return values[..., 0]
    is_probability = values.min() >= -0.05 and values.max() <= 1.05
    return values[..., 0] > (0.5 if is_probability else 0)


def answer(arguments: argparse.Namespace) -> None:
    feed = [model_input(file, tensor) for file, tensor in zip(arguments.inputs, MANIFEST["inputs"])]
    by_name = infer(feed, arguments.device)
    outputs, settings = list(by_name.values()), MANIFEST["inputs"][0]["image"]
    if settings and (MANIFEST["boxes"] or MANIFEST["task"] == "segmentation"):
        picture = resize.upright(Image.open(arguments.inputs[0])).convert("RGB")
        if MANIFEST["boxes"]:
            draw_boxes(picture, outputs, settings, arguments.min_score)
        else:
            draw_mask(picture, next(output for output in outputs if output.squeeze().ndim > 1), settings)
        picture.save(arguments.output)
        print(f"Drawn in {arguments.output}")
    elif MANIFEST["task"] == "classification":
        print_classes(min(outputs, key=lambda output: abs(output.size - len(MANIFEST["class_names"]))))
    else:
        for name, values in by_name.items():
            print(name, values.shape, np.array2string(values.ravel(), precision=4, threshold=20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs=len(MANIFEST["inputs"]), help="an image, or a .npy file, for each input")
    parser.add_argument("--output", default="answer.png", help="where boxes or a mask are drawn")
    parser.add_argument("--device", default="", help="usb, pci, usb:N, pci:N, :N or cpu")
    parser.add_argument("--min-score", type=float, default=0.25, help="of a box")
    try:
        answer(parser.parse_args())
    except (runner.CoralError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
