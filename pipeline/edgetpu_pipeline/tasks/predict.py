"""The task that runs a build on pictures: `predict`."""

from pathlib import Path
from textwrap import indent
from typing import Any

from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.flags import MODEL, OUT, RECIPE, Flag, RecipeFlags


@command(
    "predict",
    Flag("path", "An image, a video, or a folder of them.", "input_path", positional=True),
    OUT,
    RECIPE,
    MODEL,
    Flag("save", "The folder for the pictures and predictions.json. Default: predictions.", "output_path"),
    Flag("compare", "Draw the source model's answer beside the build's.", "switch"),
    Flag("device", "cpu, usb, pci, usb:N, pci:N or :N. Default: a Coral here, else the CPU.", key="board.device"),
    Flag("python", "The Python that runs the model, such as the old one that pycoral needs.", key="board.python"),
    Flag("min-score", "The score threshold for boxes. Default: 0.25.", "number"),
    Flag("max-frames", "Stop each video after this many frames.", "integer"),
)
def predict(path: Path, recipe: RecipeFlags, **stated: Any) -> None:
    """Run a build on images or a video, and save its answers as pictures and JSON."""
    from edgetpu_pipeline.commands import predict as work
    from edgetpu_pipeline.support.wording import counted, printable

    options = work.PredictOptions(**stated)
    with showing_progress():
        done = work.predict(path, *recipe.chosen_build(reads_source=options.compare), options)
    for name, answer in done.answers:
        show(printable(name), *(indent(printable(line), "  ") for line in answer.splitlines()[:10]), "")
    counts = " and ".join(counted(n, noun) for n, noun in ((done.images, "image"), (done.frames, "video frame")) if n)
    show(f"Ran on the {'CPU' if done.provenance == 'cpu' else 'Edge TPU'}: {counts}.")
    show(f"The pictures are in {options.save}, and all answers in {options.save / work.JSON_FILE}.")
