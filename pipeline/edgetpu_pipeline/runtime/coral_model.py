"""Runs a build of edgetpu-pipeline, from a frame to an answer. It needs Python 3.7, NumPy, Pillow and an interpreter.

    from coral_model import Model

    model = Model("path/to/the/build")  # On a Coral. With device="cpu", the uncompiled model runs on the CPU.
    result = model(frame)               # An RGB array of any size, a Pillow image or an image file.
    print(result.boxes, result.scores, result.names)

`Model`, `Result` and `CoralError` are for applications. The other names may change.
"""

from __future__ import annotations

import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable, Mapping, Sequence

import numpy as np
from PIL import Image

from edgetpu_pipeline.runtime.boxes import decode_instances
from edgetpu_pipeline.runtime.decisions import decide, ranked_classes
from edgetpu_pipeline.runtime.manifest import guessed_head, read_manifest
from edgetpu_pipeline.runtime.resize import (
    boxes_on_picture,
    frame_pixels,
    instances_on_picture,
    keypoints_on_picture,
    mask_on_picture,
)
from edgetpu_pipeline.runtime.results import Result
from edgetpu_pipeline.runtime.runner import CPU, CoralError, LoadedModel, tensor_names
from edgetpu_pipeline.runtime.shortcut import Shortcut
from edgetpu_pipeline.runtime.tensors import in_source_layout, pixel_bytes, real_values, stored_values

__all__ = ["CoralError", "Model", "Result"]


class Model:
    """The build in `folder`, loaded once and called for each frame. Use it from one thread at a time.

    `device` is None for any Coral, or "usb", "pci", "usb:N", "pci:N" or ":N". If that Coral cannot run the model,
    `CoralError` says why: the CPU is used only where `device` is "cpu". A detector keeps the boxes that score at least
    `min_score`, drops those whose IoU with a better one of their class is above `max_overlap`, and gives `max_boxes`
    at most.
    """

    def __init__(
        self,
        folder: str | os.PathLike,
        device: str | None = None,
        *,
        min_score: float = 0.25,
        max_overlap: float = 0.7,
        max_boxes: int = 300,
    ) -> None:
        # Resolved once, so that a deploy which switches `current` meanwhile cannot mix two releases.
        self.folder = Path(folder).expanduser().resolve()
        self.min_score, self.max_overlap, self.max_boxes = min_score, max_overlap, max_boxes
        self._manifest = manifest = read_manifest(self.folder)
        self.task: str = manifest["task"]
        self.class_names: list[str] = manifest["class_names"]
        self._body = self._load_body(device or "")
        self._front = manifest["front_model"] and LoadedModel([self._read(manifest["front_model"])], CPU)
        self._tail = manifest["tail_model"] and LoadedModel([self._read(manifest["tail_model"])], CPU)
        self._inputs = manifest["front_inputs"] or manifest["inputs"]
        self._outputs = manifest["tail_outputs"] or manifest["outputs"]
        self._output_fed_to = dict(manifest["state"])
        self._given = [position for position in range(len(self._inputs)) if position not in self._output_fed_to]
        self.inputs: list[dict[str, Any]] = [self._inputs[position] for position in self._given]
        head = manifest["head"] or guessed_head(manifest, self._outputs)
        self._head = head and SimpleNamespace(**head)
        self._shortcut = manifest["shortcut"] and Shortcut(manifest["shortcut"], manifest["outputs"])
        self.reset()

    def reset(self) -> None:
        """Start a new stream: a model with state forgets the calls so far."""
        self._state = {position: np.zeros(self._inputs[position]["shape"]) for position in self._output_fed_to}

    def __call__(self, *inputs: Any) -> Result:
        """Takes one argument for each of `self.inputs`: a frame for an image, and otherwise an array of real values."""
        feed, picture = self._feed(inputs)
        raw = self._body(self._front(feed) if self._front else feed)
        return self._answer(lambda: self._by_name(self._finish(raw)), picture, raw)

    def _answer(self, final: Callable[[], dict[str, np.ndarray]], picture: Any, raw: Sequence[Any] = ()) -> Result:
        """`final` computes the source's outputs, and `raw` has the body's."""
        result = Result(self.class_names, final)
        if self._state:
            outputs = list(result.outputs.values())
            self._state = {position: outputs[output].copy() for position, output in self._output_fed_to.items()}
        self._interpret(result, picture, raw)
        return result

    def _load_body(self, device: str) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        (uncompiled,), compiled = self._manifest["cpu_models"], self._manifest["edgetpu_models"]
        if device == CPU:
            return LoadedModel([self._read(uncompiled)], CPU)
        if not compiled:
            raise CoralError("uncompiled", f"The build in {self.folder} is not compiled, so it cannot use a Coral.")
        return LoadedModel([self._read(name) for name in compiled], device, *tensor_names(self._read(uncompiled)))

    def _read(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise CoralError("folder", f"Cannot read {self.folder / name}: {error.strerror}.") from error

    def _feed(self, inputs: Sequence[Any]) -> tuple[list[np.ndarray], Any]:
        """The first part's inputs; and the first image's size and resize settings, if there is an image."""
        if len(inputs) != len(self.inputs):
            names = ", ".join(tensor["name"] for tensor in self.inputs)
            raise TypeError(f"The model takes {len(self.inputs)} input(s), {names}, and was given {len(inputs)}.")
        given = dict(zip(self._given, inputs))
        feed, picture = [], None
        for position, tensor in enumerate(self._inputs):
            if position in self._state:
                feed.append(stored_values(self._state[position], tensor))
            elif tensor["image"]:
                pixels, size = frame_pixels(given[position], tensor["image"])
                feed.append(pixel_bytes(pixels, tensor["dtype"], tensor["shape"]))
                picture = picture or (size, tensor["image"])
            else:
                feed.append(stored_values(_checked_array(given[position], tensor), tensor))
        return feed, picture

    def _finish(self, raw: list[np.ndarray]) -> list[np.ndarray]:
        """From the body's outputs to the source's."""
        stored = self._tail(raw) if self._tail else raw
        return in_source_layout(list(map(real_values, stored, self._outputs)), self._manifest["transposed_outputs"])

    def _by_name(self, outputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        by_name: dict[str, np.ndarray] = {}
        for position, (tensor, values) in enumerate(zip(self._outputs, outputs)):
            by_name[f"{tensor['name']}_{position}" if tensor["name"] in by_name else tensor["name"]] = values
        return by_name

    def _interpret(self, result: Result, picture: Any, raw: Sequence[np.ndarray]) -> None:
        head = self._head
        if self._manifest["boxes"] and picture:
            self._detect(result, picture, raw)
        elif head and head.form == "vector":
            result.classes, result.scores = ranked_classes(list(result.outputs.values())[head.index], head)
        elif head and picture:
            result.mask = mask_on_picture(decide(list(result.outputs.values())[head.index], head), *picture)

    def _detect(self, result: Result, picture: Any, raw: Sequence[np.ndarray]) -> None:
        decoder = self._manifest["boxes"]
        if self._shortcut and raw:
            outputs, decoder = [self._shortcut.candidates(raw, self.min_score)], {**decoder, "fields_first": False}
        else:
            outputs = list(result.outputs.values())
        found = decode_instances(outputs, decoder, self.min_score, self.max_overlap, self.max_boxes)
        result.boxes, result.scores, result.classes = (
            boxes_on_picture(found.boxes, *picture),
            found.scores,
            found.classes,
        )
        if found.keypoints is not None:
            result.keypoints = keypoints_on_picture(found.keypoints, *picture)
        if found.masks is not None:
            result.masks = instances_on_picture(found.masks, *picture)


def _checked_array(values: Any, tensor: Mapping[str, Any]) -> np.ndarray:
    """Axes of length 1 may be left out. Any other reshaping could scramble the values."""
    array, shape = np.asarray(values), tuple(tensor["shape"])
    if isinstance(values, Image.Image) or array.dtype.kind not in "biuf":
        raise ValueError(f"The input {tensor['name']} is no image: it takes an array of numbers, of shape {shape}.")
    if array.squeeze().shape != tuple(side for side in shape if side != 1):
        raise ValueError(f"The input {tensor['name']} takes the shape {shape}, and was given {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"The input {tensor['name']} was given NaN or infinity.")
    return array
