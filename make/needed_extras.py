"""Prints the smallest EXTRAS that surely builds every recipe under models/."""

import tomllib
from pathlib import Path

BY_SIZE = ("none", "onnx", "all")


def needed_by(recipe: Path) -> str:
    """Other kinds of source cannot be told by name: a .pb file may be Caffe2, and a .h5 file trained with QAT."""
    try:
        model = str(tomllib.loads(recipe.read_text(encoding="utf-8-sig")).get("model"))
    except ValueError:
        return "all"  # The run itself reports what is wrong with the recipe.
    if model.endswith(".tflite") or (recipe.parent / model / "saved_model.pb").is_file():
        return "none"
    return "onnx" if model.endswith(".onnx") else "all"


if __name__ == "__main__":
    print(max(map(needed_by, Path("models").rglob("*.toml")), key=BY_SIZE.index, default="none"))
