"""The command line and the calibration photos that the peers' scripts share."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image


def numbers(text):
    return np.array(text.split(","), np.float32)


def arguments():
    parser = argparse.ArgumentParser()
    for name in ("model", "data", "out"):
        parser.add_argument(name, type=Path)
    for name, kind in (("size", int), ("mean", numbers), ("std", numbers)):
        parser.add_argument(name, type=kind)
    return parser.parse_args()


def normalized_photos(args):
    for path in sorted(args.data.glob("*.jpg")):
        image = Image.open(path).convert("RGB").resize((args.size, args.size), Image.Resampling.BILINEAR)
        yield (np.asarray(image, np.float32)[None] - args.mean) / args.std
