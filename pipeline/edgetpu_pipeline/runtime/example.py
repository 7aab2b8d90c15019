"""From an image to an answer, with the files in this folder. Copy what your application needs.

python3 example.py IMAGE [--output answer.png] [--device usb:0]
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
from coral_model import CoralError, Model
from PIL import Image
from resize import upright


def answer(arguments: argparse.Namespace) -> None:
    # An application makes the model once, and calls it for each frame.
    model = Model(Path(__file__).parent, arguments.device, min_score=arguments.min_score)
    inputs = [np.load(file, allow_pickle=False) if file.endswith(".npy") else file for file in arguments.inputs]
    result = model(*inputs)
    print(result)
    if result.boxes is not None or result.mask is not None:
        result.draw(upright(Image.open(arguments.inputs[0]))).save(arguments.output)
        print(f"Drawn in {arguments.output}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+", help="an image, or a .npy file, for each input")
    parser.add_argument("--output", default="answer.png", help="where boxes or a mask are drawn")
    parser.add_argument("--device", default="", help="usb, pci, usb:N, pci:N, :N or cpu")
    parser.add_argument("--min-score", type=float, default=0.25, help="of a box")
    try:
        answer(parser.parse_args())
    except (CoralError, OSError, TypeError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
