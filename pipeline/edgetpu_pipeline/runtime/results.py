"""A model's answer to one call, as arrays, as JSON and as a picture."""

from __future__ import annotations

import colorsys
from typing import Any, Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw

_TOP_CLASSES = 5
_VISIBLE = 0.5
_MOST_VALUES = 10000  # Of one output in JSON.


class Result:
    """What does not apply to the model is None. Positions are in the frame's own pixels.

    boxes      (N, 4) x1, y1, x2, y2, best first: of a detector
    scores     (N,): of a detector's boxes, or of all of a classifier's classes, best first
    classes    (N,) class numbers, in the same order
    names      the names of those classes
    keypoints  (N, K, 3) x, y and a score: of a pose model
    masks      (N, height, width) booleans: of an instance segmenter
    mask       (height, width) class numbers: of a semantic segmenter. What a centre crop cut off is -1
    outputs    the source model's outputs by name, as real values in the source's layout
    """

    boxes: Any = None
    scores: Any = None
    classes: Any = None
    keypoints: Any = None
    masks: Any = None
    mask: Any = None

    def __init__(self, class_names: Sequence[str], outputs: Callable[[], dict[str, np.ndarray]]) -> None:
        self._class_names, self._compute_outputs = class_names, outputs
        self._outputs: dict[str, np.ndarray] | None = None

    @property
    def outputs(self) -> dict[str, np.ndarray]:
        """They are computed when first read, since boxes can often be had without them."""
        if self._outputs is None:
            self._outputs = self._compute_outputs()
        return self._outputs

    @property
    def names(self) -> Any:
        return None if self.classes is None else [self._name(number) for number in self.classes.tolist()]

    def to_dict(self) -> dict[str, Any]:
        """For JSON: the objects, the five best classes, each class's share of a mask, or else the outputs."""
        if self.boxes is not None:
            return {"objects": [self._object(index) for index in range(len(self.boxes))]}
        if self.mask is not None:
            shares = np.bincount(self.mask.ravel() + 1)[1:] / self.mask.size
            return {"mask": [self._class(number, share=shares[number]) for number in np.flatnonzero(shares)]}
        if self.classes is not None:
            best = zip(self.classes[:_TOP_CLASSES], self.scores)
            return {"classes": [self._class(number, score=score) for number, score in best]}
        return {"outputs": {name: _output_for_json(values) for name, values in self.outputs.items()}}

    def __repr__(self) -> str:
        if self.classes is None and self.mask is None:
            shown = {name: np.array2string(y.ravel(), precision=4, threshold=20) for name, y in self.outputs.items()}
            return "\n".join(f"{name} {self.outputs[name].shape} {text}" for name, text in shown.items())
        (found,) = self.to_dict().values()
        return "\n".join(map(_line, found)) or "Nothing was found."

    def draw(self, frame: Any) -> Image.Image:
        """A copy of the frame, an RGB array or a Pillow image, with the answer drawn on it."""
        picture = (frame if isinstance(frame, Image.Image) else Image.fromarray(frame)).convert("RGB")
        if self.mask is not None:
            for number in np.unique(self.mask[self.mask > 0]):
                _tint(picture, self.mask == number, number)
        elif self.boxes is not None:
            for index in reversed(range(len(self.boxes))):
                self._draw_object(picture, index)
        elif self.classes is not None:
            for row, found in enumerate(self.to_dict()["classes"]):
                caption(picture, (0, 13 * row), _line(found), (255, 255, 255))
        return picture

    def _draw_object(self, picture: Image.Image, index: int) -> None:
        number, canvas = int(self.classes[index]), ImageDraw.Draw(picture)
        if self.masks is not None:
            _tint(picture, self.masks[index], number)
        left, top, right, bottom = (round(float(edge)) for edge in self.boxes[index])
        canvas.rectangle((left, top, max(left, right), max(top, bottom)), outline=_colour(number), width=2)
        for x, y, score in self.keypoints[index].tolist() if self.keypoints is not None else ():
            if score >= _VISIBLE:
                canvas.ellipse((x - 3, y - 3, x + 3, y + 3), fill="white", outline=_colour(number))
        caption(picture, (left, top), f"{self._name(number)} {self.scores[index]:.2f}", _colour(number))

    def _name(self, number: int) -> str:
        return self._class_names[number] if 0 <= number < len(self._class_names) else f"class {number}"

    def _class(self, number: Any, **figures: Any) -> dict[str, Any]:
        rounded = {key: round(float(value), 6) for key, value in figures.items()}
        return {"class": int(number), "name": self._name(int(number)), **rounded}

    def _object(self, index: int) -> dict[str, Any]:
        found = self._class(self.classes[index], score=self.scores[index])
        found["box"] = self.boxes[index].astype(float).round(2).tolist()
        if self.keypoints is not None:
            found["keypoints"] = self.keypoints[index].astype(float).round(3).tolist()
        if self.masks is not None:
            found["mask_pixels"] = int(self.masks[index].sum())
        return found


def caption(picture: Image.Image, corner: tuple[int, int], text: str, background: tuple[int, ...]) -> None:
    text = " ".join(text.encode("latin-1", "replace").decode("latin-1").split())  # The built-in font has no more.
    canvas, (left, top) = ImageDraw.Draw(picture), corner
    font: Any = canvas.getfont()
    width = font.getlength(text) if hasattr(font, "getlength") else font.getsize(text)[0]
    canvas.rectangle((left, top, left + width + 5, top + 12), fill=background)
    canvas.text((left + 3, top), text, fill="black")


def _output_for_json(values: np.ndarray) -> dict[str, Any]:
    """JSON has no NaN or infinity, so they become null."""
    plain = np.ma.masked_invalid(values).tolist() if values.size <= _MOST_VALUES else None
    return {"shape": list(values.shape), "values": plain}


def _line(found: dict[str, Any]) -> str:
    figure = f"{found['share']:6.1%}" if "share" in found else f"{found['score']:.3f}"
    place = "  at {}, {} to {}, {}".format(*map(round, found["box"])) if "box" in found else ""
    return f"{figure}  {found['name']}{place}"


def _colour(number: int) -> tuple[int, ...]:
    """Steps of the golden ratio round the hues keep any few classes apart."""
    return tuple(int(255 * share) for share in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.65, 1))


def _tint(picture: Image.Image, where: np.ndarray, number: int) -> None:
    picture.paste(_colour(number), mask=Image.fromarray(where.astype(np.uint8) * 128))
