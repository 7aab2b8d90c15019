"""A set of samples, each of which is read only when it is asked for."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.label_kinds import Label, Mask, label_digest
from edgetpu_pipeline.data.parallel import ordered_map
from edgetpu_pipeline.data.parts import ImageFile, Part, Size
from edgetpu_pipeline.support.files import readable, sha256


@dataclass(frozen=True, eq=False)
class Sample:
    """One array for each input, in its shape: uint8 pixels for an image, else real values."""

    name: str
    arrays: tuple[np.ndarray, ...]
    label: Label | None = None
    size: Size | None = None  # Of the first image, before it was resized.


@dataclass(frozen=True, slots=True)
class Entry:
    """A sample that has not been read. `digest` covers its contents alone, so duplicates share it."""

    name: str
    parts: tuple[Part, ...]
    digest: str = ""
    label: Label | None = None
    step: int = 0  # Its place in a stream. Samples that follow one another differ by one.

    @property
    def files(self) -> list[Path]:
        """The files that are read again after they were hashed."""
        stored = (*self.parts, self.label.stored) if isinstance(self.label, Mask) else self.parts
        return [each if isinstance(each, Path) else each.path for each in stored]


@dataclass(frozen=True, eq=False)
class Samples(Sequence[Sample]):
    """With a `spool` folder, each image is decoded once, however many passes and processes read it."""

    entries: tuple[Entry, ...]
    inputs: tuple[InputSpec, ...]
    spool: Path | None = None
    state: tuple[tuple[int, int], ...] = ()  # Of a streaming model: each input that is fed back, with its output.

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "Sample | Samples":
        if isinstance(index, slice):
            return replace(self, entries=self.entries[index])
        return self._load(self.entries[index])

    def __iter__(self) -> Iterator[Sample]:
        return ordered_map(self._load, self.entries)

    def spread(self, count: int) -> "Samples":
        """Return at most `count` samples, at even intervals."""
        return self[:: max(1, len(self) // count)][:count]

    def subset(self, indices: Iterable[int]) -> "Samples":
        return replace(self, entries=tuple(self.entries[index] for index in indices))

    @property
    def labelled(self) -> bool:
        return any(entry.label is not None for entry in self.entries)

    @cached_property
    def digest(self) -> str:
        """A hash of the samples' names, contents, labels and order. It leaves out their location and resizing."""
        return sha256(repr([(entry.name, entry.digest, label_digest(entry.label)) for entry in self.entries]).encode())

    def picture(self, index: int) -> Image.Image | None:
        """Return a sample's first image, before it was resized."""
        pairs = zip(self.entries[index].parts, self.inputs, strict=True)
        return next((part.picture(spec) for part, spec in pairs if spec.image), None)

    def _load(self, entry: Entry) -> Sample:
        loaded = [self._load_part(part, spec) for part, spec in zip(entry.parts, self.inputs, strict=True)]
        size = next((size for _, size in loaded if size), None)
        return Sample(readable(entry.name), tuple(array for array, _ in loaded), entry.label, size)

    def _load_part(self, part: Part, spec: InputSpec) -> Any:
        if self.spool is None or not isinstance(part, ImageFile):
            return part.load(spec)
        assert spec.image is not None
        geometry = spec.image.model_dump(exclude={"mean", "std", "bgr"})
        file = self.spool / sha256(repr((part.path, spec.shape, geometry)).encode())
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):  # It is not there, or not yet whole.
            return pickle.loads(file.read_bytes())
        loaded = part.load(spec)
        with suppress(OSError):  # A full disk only costs time.
            self.spool.mkdir(exist_ok=True)
            with file.open("xb") as stream:
                pickle.dump(loaded, stream, pickle.HIGHEST_PROTOCOL)
        return loaded
