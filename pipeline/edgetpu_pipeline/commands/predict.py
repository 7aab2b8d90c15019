"""Runs a build on images and videos, with the code of its coral_model.py, and saves pictures and JSON."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgetpu_pipeline.board import release
from edgetpu_pipeline.board.link import Link
from edgetpu_pipeline.board.local import LocalMachine, probe
from edgetpu_pipeline.commands.reuse import as_built, ensure_built, source_is_there
from edgetpu_pipeline.data.folders import VIDEO_SUFFIXES, is_image, walk
from edgetpu_pipeline.data.parts import open_image
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.data.video import read_frames
from edgetpu_pipeline.data.video_writer import writing_video
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.runners import ReferenceModel
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Provenance
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.runtime.coral_model import Model
from edgetpu_pipeline.runtime.resize import frame_pixels, upright
from edgetpu_pipeline.runtime.results import Result, caption
from edgetpu_pipeline.runtime.runner import CPU, tensor_names
from edgetpu_pipeline.runtime.tensors import pixel_bytes
from edgetpu_pipeline.stages.load import open_inputs
from edgetpu_pipeline.stages.state import Inputs
from edgetpu_pipeline.support.files import read_bytes, readable
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.progress import announce, track, warn
from edgetpu_pipeline.support.scratch import scratch_folder

JSON_FILE = "predictions.json"
_JSON_START = (b'{\n "format_version"', b'{\r\n "format_version"')
_MARK = ".predicted"
_FILES_SHOWN = 5


@dataclass(frozen=True)
class PredictOptions:
    save: Path = Path("predictions")
    compare: bool = False
    min_score: float = 0.25
    max_frames: int | None = None  # Of each video.


@dataclass
class Predictions:
    """`answers` has the first few files' names, each with its answer in words."""

    provenance: Provenance
    images: int = 0
    frames: int = 0
    answers: list[tuple[str, str]] = field(default_factory=list)


def predict(path: Path, recipe: Recipe, report: Report | None, options: PredictOptions) -> Predictions:
    """Run the build in `recipe.out` on a file or a folder. Without a `report`, build it if need be."""
    _check_options(path, options)
    files = _media_files(path, options.save)
    report = report or ensure_built(recipe)
    _check_takes_one_image(report)
    release.verified_files(report, recipe.out)
    recipe = recipe.overridden({"board.device": _device(recipe, report)})
    if not report.passed:
        warn(f"The build in {recipe.out} did not pass. Its report says why.")
    with ExitStack() as stack:
        source = stack.enter_context(_opened_source(recipe, report)) if options.compare else None
        options.save.mkdir(parents=True, exist_ok=True)
        staged = stack.enter_context(scratch_folder(options.save))
        work = (files, recipe, source, replace(options, save=staged))
        # If this process has read a video, a fork of it would wait for ever on the threads of FFmpeg's scaler.
        done = isolated("Predicting", _predict_all, *work, fresh=any(map(_is_video, files)))
        for file in sorted(filter(Path.is_file, staged.rglob("*"))):
            (kept := options.save / file.relative_to(staged)).parent.mkdir(parents=True, exist_ok=True)
            file.replace(kept)
    return done


def _check_options(path: Path, options: PredictOptions) -> None:
    if not 0 <= options.min_score <= 1:
        raise InputError(f"--min-score is {options.min_score:g}.", "Give a number from 0 to 1.")
    if options.max_frames is not None and options.max_frames < 1:
        raise InputError(f"--max-frames is {options.max_frames}.", "Give 1 or more.")
    if options.save.resolve() == path.resolve() or options.save.is_file():
        raise InputError(f"Cannot save into {options.save}: it is a file, or the input.", "Give another --save folder.")
    earlier = options.save / JSON_FILE
    if earlier.exists() and not read_bytes(earlier).startswith(_JSON_START):
        raise InputError(f"`predict` would overwrite {earlier}, which it did not write.", "Give another --save folder.")


def _media_files(path: Path, save: Path) -> dict[Path, Path]:
    """Each file, and the stem of what is saved for it. Files that differ only in their suffix keep that too."""
    if not path.exists():
        raise InputError(f"{path} does not exist.", "Give an image, a video, or a folder of them.")
    found = [file for file, is_label in walk(path, save) if not is_label] if path.is_dir() else [path]
    names = {
        file: file.relative_to(path) if path.is_dir() else Path(file.name)
        for file in found
        if is_image(file) or _is_video(file)
    }
    if not names:
        raise InputError(f"There is no image or video at {path}.", "Give JPEG, PNG or MP4 files, or the like.")
    stems = Counter(name.with_suffix("") for name in names.values())
    return {file: name if stems[name.with_suffix("")] > 1 else name.with_suffix("") for file, name in names.items()}


def _is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES


def _check_takes_one_image(report: Report) -> None:
    interface = report.interface
    inputs = interface.front_inputs or interface.inputs
    given = [tensor for position, tensor in enumerate(inputs) if position not in dict(interface.state)]
    if len(given) != 1 or not given[0].image:
        shapes = ", ".join(f"{tensor.name} {tensor.shape}" for tensor in given)
        raise InputError(
            f"`predict` feeds a model one image, and {report.name} takes {shapes}.",
            "Call it from Python, with the build's coral_model.py: see docs/applications.md.",
        )


def _device(recipe: Recipe, report: Report) -> str:
    """The one that is stated. Otherwise a Coral if it can be used, or else the CPU, with a warning."""
    if device := recipe.board.device:
        if device != CPU:
            release.check_compiled(report, otherwise="To run on the CPU instead, add --device cpu.")
        return device
    if not report.compiled:
        warn("The model is not compiled, so it runs on the CPU.")
    elif (coral := probe(_python(recipe))).usable:
        return ""
    else:
        warn(f"The model runs on the CPU. {coral.summary} {coral.remedy}")
    return CPU


def _python(recipe: Recipe) -> str | None:
    """A recipe that names a board states that board's Python."""
    return None if recipe.board.host else recipe.board.python


@contextmanager
def _opened_source(recipe: Recipe, report: Report) -> Iterator[Inputs]:
    recipe = as_built(recipe, report)
    if not (source_is_there(recipe) or recipe.downloads):
        raise InputError(f"The build's source, {recipe.model}, is not there.", "Give --model, or leave out --compare.")
    with open_inputs(recipe) as inputs:
        if inputs.hashes.model != report.hashes.model:
            raise InputError(f"{recipe.model} has changed since the build.", "Build again, or leave out --compare.")
        yield inputs


class _LinkedModel(Model):
    """Its body runs in a process of its own, which may be the old Python that Google's libedgetpu needs."""

    def __init__(self, recipe: Recipe, link: Link, min_score: float) -> None:
        self._link = link
        super().__init__(recipe.out, recipe.board.device, min_score=min_score)

    def _load_body(self, device: str) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        inputs, outputs = tensor_names(self._read(self._manifest["cpu_models"][0]))
        files = list(map(self._read, self._manifest["cpu_models" if device == CPU else "edgetpu_models"]))
        self._link.call("load", files=files, device=device, inputs=inputs, outputs=outputs)
        return lambda feed: self._link.call("run", feeds=[feed])[0]


class _SourceModel(Model):
    """The source in the place of the built parts. It is fed and decoded as they are."""

    def __init__(self, recipe: Recipe, source: Inputs, min_score: float) -> None:
        self._specs, self._reference = (
            source.dataset.inputs,
            ReferenceModel(source.source.reference, source.dataset.inputs),
        )
        super().__init__(recipe.out, CPU, min_score=min_score)

    def __call__(self, *inputs: Any) -> Result:
        settings = self.inputs[0]["image"]
        pixels, size = frame_pixels(inputs[0], settings)
        arrays = (
            self._state[position].reshape(spec.shape)
            if position in self._state
            else pixel_bytes(pixels, "uint8", spec.shape)
            for position, spec in enumerate(self._specs)
        )
        outputs = self._by_name(self._reference(Sample("", tuple(arrays))))
        return self._answer(lambda: outputs, (size, settings))


def _predict_all(
    files: dict[Path, Path], recipe: Recipe, source: Inputs | None, options: PredictOptions
) -> Predictions:
    warnings.simplefilter("ignore")  # The caller has said that the build did not pass.
    done = Predictions("cpu" if recipe.board.device == CPU else "edgetpu")
    entries: list[dict[str, Any]] = []
    with Link(LocalMachine(_python(recipe)), "runner", recipe.board.timeout_seconds) as link:
        models: list[Model] = [_LinkedModel(recipe, link, options.min_score)]
        models += [_SourceModel(recipe, source, options.min_score)] if source else []
        for file, stem in track(files.items(), "Predicting", len(files)):
            for model in models:
                model.reset()
            (options.save / stem).parent.mkdir(parents=True, exist_ok=True)
            work = _predict_video if _is_video(file) else _predict_image
            entries += work(file, Path(f"{options.save / stem}{_MARK}"), models, options, done)
    stored = {"format_version": 1, "model": recipe.name, "provenance": done.provenance, "predictions": entries}
    (options.save / JSON_FILE).write_text(json.dumps(stored, indent=1) + "\n")
    del done.answers[_FILES_SHOWN:]
    return done


def _predict_image(
    file: Path, stem: Path, models: Sequence[Model], options: PredictOptions, done: Predictions
) -> Iterator[dict[str, Any]]:
    with open_image(file) as image:
        picture = upright(image, models[0].inputs[0]["image"].get("bit_depth")).copy()
    results = [model(file) for model in models]  # A file is read as the evaluation reads it.
    _drawn(picture, results).save(f"{stem}.jpg", quality=92)
    if (mask := results[0].mask) is not None:
        Image.fromarray(mask.astype(np.uint8 if mask.max() < 255 else np.uint16)).save(f"{stem}.mask.png")
    elif results[0].classes is None:
        np.savez(f"{stem}.npz", *results[0].outputs.values())  # As arr_0, arr_1 and so on.
    done.images += 1
    done.answers.append((readable(str(file)), repr(results[0])))
    yield _entry(file, picture, results)


def _predict_video(
    file: Path, stem: Path, models: Sequence[Model], options: PredictOptions, done: Predictions
) -> Iterator[dict[str, Any]]:
    before = done.frames
    with writing_video(Path(f"{stem}.mp4")) as write:
        for number, frame in enumerate(islice(read_frames(file), options.max_frames)):
            announce(f"Predicting on {readable(file.name)}", number)
            picture = frame.picture()
            results = [model(picture) for model in models]
            write(_drawn(picture, results), frame.seconds)
            done.frames += 1
            yield _entry(file, picture, results, frame=number, seconds=frame.seconds)
    if done.frames == before:
        raise InputError(f"{file} has no frames.", "Replace the file, or remove it.")


def _entry(file: Path, picture: Image.Image, results: Sequence[Result], **when: Any) -> dict[str, Any]:
    entry = {"file": readable(str(file)), **when, "width": picture.width, "height": picture.height}
    return entry | results[0].to_dict() | ({"source": results[1].to_dict()} if len(results) > 1 else {})


def _drawn(picture: Image.Image, results: Sequence[Result]) -> Image.Image:
    """The build's answer, and to its right the source's."""
    if len(results) == 1:
        return results[0].draw(picture)
    both = Image.new("RGB", (2 * picture.width, picture.height + 14), "white")
    for left, title, result in zip((0, picture.width), ("Build", "Source"), results, strict=True):
        both.paste(result.draw(picture), (left, 14))
        caption(both, (left, 0), title, (255, 255, 255))
    return both
