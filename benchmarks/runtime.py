"""Times all that `Model(folder)(frame)` does besides the body, and the decoding shortcut beside the tail.

    PYTHON benchmarks/runtime.py BUILD PHOTOS [--frames 64] [--min-score 0.25]

Run it with the Python to measure, such as the one with TFLite 2.5 that .ci/setup makes. It needs nothing of the
package, only the build's own coral_model.py. The two ways to decode take turns on the same outputs of the body. A
figure is the mean over the frames of each frame's fastest round, which keeps other processes out of it.
"""

import argparse
import importlib
import platform
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

ROUNDS = 15


def fastest(steps):
    """Milliseconds for each step."""
    best = dict.fromkeys(steps, np.inf)
    for _ in range(ROUNDS):
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            best[name] = min(best[name], (time.perf_counter() - start) * 1000)
    return best


def answering(model, raw):
    """Stands in for the body, so that a call does all else."""

    def call(frame):
        model._body = lambda _: raw
        return model(frame)

    return call


def measure(program, models, frame):
    model, with_tail = models
    feed, picture = model._feed([frame])
    raw = with_tail.run_body(feed)
    sized = program.frame_pixels(frame, picture[1])[0]

    def decoded(chosen):
        result = program.Result((), lambda: chosen._by_name(chosen._finish(raw)))
        chosen._interpret(result, picture, raw)
        return result

    call = answering(model, raw)
    steps = {
        "resizing and feeding": lambda: model._feed([frame]),
        "tail and decoding": lambda: decoded(with_tail),
        "whole call without the body": lambda: call(frame),
        "the same, for a frame of the input's size": lambda: call(sized),
    }
    if not model._shortcut:
        return fastest(steps), 0, 0.0
    wanted, given = decoded(with_tail), decoded(model)
    assert wanted.classes.tolist() == given.classes.tolist(), "The shortcut found other objects than the tail."
    difference = np.abs(wanted.boxes - given.boxes).max(initial=0)
    return fastest({**steps, "shortcut and decoding": lambda: decoded(model)}), len(given.boxes), difference


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--frames", type=int, default=64)
    parser.add_argument("--min-score", type=float, default=0.25)
    arguments = parser.parse_args()
    sys.path.insert(0, arguments.build)
    program = importlib.import_module("coral_model")
    model, with_tail = (program.Model(arguments.build, "cpu", min_score=arguments.min_score) for _ in range(2))
    with_tail._shortcut, with_tail.run_body = None, with_tail._body

    files = sorted(arguments.photos.glob("*.jpg"))[: arguments.frames]
    frames = (np.asarray(Image.open(file).convert("RGB")) for file in files)
    times, boxes, differences = zip(*(measure(program, (model, with_tail), frame) for frame in frames))  # noqa: B905
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {program._tflite().__name__}")
    means = {name: np.mean([each[name] for each in times]) for name in times[0]}
    for name, mean in means.items():
        print(f"{mean:8.3f} ms  {name}")
    if model._shortcut:
        print(f"The shortcut is {means['tail and decoding'] / means['shortcut and decoding']:.1f} times as fast.")
        print(f"{sum(boxes)} boxes in {len(files)} frames differ by at most {max(differences):.5f} pixels.")


if __name__ == "__main__":
    main()
