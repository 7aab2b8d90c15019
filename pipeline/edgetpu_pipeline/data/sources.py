"""Lists the samples at a path: a folder, an image, video or sound, a list of images, arrays, a table or a function."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgetpu_pipeline.data import folders
from edgetpu_pipeline.data.arrays import open_arrays, rows_of
from edgetpu_pipeline.data.audio import list_sounds
from edgetpu_pipeline.data.features import list_features
from edgetpu_pipeline.data.functions import list_yielded
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.listing import LABEL_KEYS, Listing, by_input_name, label_rows
from edgetpu_pipeline.data.parts import ImageFile, Part
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.data.splits import YAML_SUFFIXES
from edgetpu_pipeline.data.text import read_text
from edgetpu_pipeline.data.video import list_frames
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.files import as_on_disk
from edgetpu_pipeline.support.wording import few

_SAMPLE_SUFFIXES = folders.IMAGE_SUFFIXES | folders.ARRAY_SUFFIXES | folders.VIDEO_SUFFIXES | folders.SOUND_SUFFIXES
_ENOUGH_IMAGES = 100  # Beside this many, a video is more likely a demonstration or a live photo than a sample.
_KINDS = "Give images, videos or WAV files, an .npy, .npz or .csv file, a YOLO data.yaml, or file.py:function."


@dataclass(frozen=True)
class SampleSource:
    """`leave_out` is a folder inside `path` that belongs to the other set. `suffix` picks keys such as `x_test`."""

    path: Path
    leave_out: Path | None = None
    suffix: str = ""

    @property
    def label(self) -> str:
        return f"*{self.suffix}" if self.suffix else self.path.name


def check_source(path: Path) -> None:
    """Refuse at once what cannot hold samples."""
    if function := split_function(path):
        if function[0].endswith(".py") and not Path(function[0]).is_file():
            raise InputError(f"There is no file {function[0]}.", "Check the path.")
    elif not path.exists():
        raise InputError(f"There are no samples at {path}: it does not exist.", "Check the path.")
    elif path.is_dir():
        if not any(file.suffix.lower() in _SAMPLE_SUFFIXES for file, _ in folders.walk(path)):
            kinds = sorted({file.suffix.lower() or file.name for file, _ in folders.walk(path)})
            raise InputError(
                f"{path} has no images or arrays" + (f", only {few(kinds)}." if kinds else ": it is empty."),
                "Put a hundred or so real samples there: images, videos, WAV or .npy files. Name a .csv file itself.",
            )
    elif path.suffix.lower() == ".py":
        raise InputError(f"{path} is a Python file, but no function is named.", f"Write {path.name}:FUNCTION.")
    elif path.suffix.lower() not in (*_SAMPLE_SUFFIXES, *folders.TABLE_SUFFIXES, *YAML_SUFFIXES, ".txt"):
        raise InputError(f"{path} is not a kind of file that holds samples.", _KINDS)


def list_samples(
    source: SampleSource, inputs: Sequence[InputSpec], scratch: Path, limit: int, label_columns: Sequence[str] = ()
) -> Listing:
    """`limit` stops a function, which may be endless, and bounds frames and windows. Files are listed in full."""
    path, suffix = source.path, source.path.suffix.lower()
    if split_function(path):
        listing = list_yielded(path, inputs, scratch, limit)
    elif path.is_dir():
        listing = _list_by_input(path, inputs, scratch) or _list_folder(source, inputs, scratch, limit)
    elif suffix in folders.ARRAY_SUFFIXES:
        listing = Listing(path)
        listing.add_arrays(path.name, open_arrays(path, scratch, source.suffix), inputs)
    elif suffix in folders.TABLE_SUFFIXES:
        listing = list_features(path, _only_input(path, inputs), label_columns, scratch)
    elif suffix in folders.SOUND_SUFFIXES:
        listing = list_sounds(path, {path.name: path}, _only_input(path, inputs), scratch, limit)
    else:
        files = [path] if suffix in _SAMPLE_SUFFIXES else _listed_images(path)
        listing = _list_pictures(path, files, inputs, scratch, limit)
    if not listing.entries:
        raise InputError(f"{path} has no samples.", _KINDS)
    return listing


def sample_files(source: SampleSource) -> list[Path]:
    """The files that a source may be read from, as far as can be told without a model."""
    path = source.path
    if function := split_function(path):
        return [Path(function[0])] if function[0].endswith(".py") else []
    if path.is_dir():
        return _with_suffix([file for file, _ in folders.walk(path, source.leave_out)], _SAMPLE_SUFFIXES)
    return [path, *_listed_images(path)] if path.suffix.lower() == ".txt" else [path]


def _list_folder(source: SampleSource, inputs: Sequence[InputSpec], scratch: Path, limit: int) -> Listing:
    root = source.path
    files = [file for file, is_label in folders.walk(root, source.leave_out) if not (is_label or _holds_labels(file))]
    pictures, arrays = _with_suffix(files, folders.IMAGE_SUFFIXES), _with_suffix(files, folders.ARRAY_SUFFIXES)
    if len(pictures) < _ENOUGH_IMAGES:
        pictures += _with_suffix(files, folders.VIDEO_SUFFIXES)
    sounds = _with_suffix(files, folders.SOUND_SUFFIXES)
    takes_pictures = any(spec.image for spec in inputs)
    if sounds and not arrays and not (pictures and takes_pictures):
        listing, used = list_sounds(root, _named(root, sounds), _only_input(root, inputs), scratch, limit), sounds
    elif len(pictures) > len(arrays):
        listing, used = _list_pictures(root, pictures, inputs, scratch, limit), pictures
    else:
        listing, used = Listing(root), arrays
        for name, file in _named(root, arrays).items():
            listing.add_arrays(name, open_arrays(file, scratch), inputs)
    if passed_over := sorted(set(_with_suffix(files, _SAMPLE_SUFFIXES | folders.UNREADABLE_SUFFIXES)) - set(used)):
        message = f"Some files in {root} were not used: {few(file.name for file in passed_over)}."
        remedy = "If they are samples, save them in the same form as the others."
        listing.notices.append(Notice(code="files_passed_over", message=message, remedy=remedy))
    _add_label_array(listing, scratch)
    return listing


def _with_suffix(files: Sequence[Path], suffixes: frozenset[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _holds_labels(file: Path) -> bool:
    return file.suffix.lower() == ".npy" and file.stem.casefold() in LABEL_KEYS


def _add_label_array(listing: Listing, scratch: Path) -> None:
    file = next(filter(_holds_labels, folders.contents(listing.origin)[1]), None)
    if file and listing.entries and not listing.label_rows:
        listing.label_rows = label_rows(open_arrays(file, scratch)[file.stem], len(listing.entries), str(file))


def _list_pictures(
    origin: Path, files: Sequence[Path], inputs: Sequence[InputSpec], scratch: Path, limit: int
) -> Listing:
    """List images, and frames of videos."""
    spec, named = _only_input(origin, inputs), _named(origin, files)
    videos = {name: file for name, file in named.items() if not folders.is_image(file)}
    if videos and spec.image is None:
        raise InputError(
            f"{origin} holds video, but the input {spec.name} {spec.shape} does not take an image.",
            "Give its values as .npy or .npz.",
        )
    listing = list_frames(origin, videos, scratch, limit) if videos else Listing(origin)
    listing.entries[:0] = [
        Entry(name, (_image_part(file, spec),)) for name, file in named.items() if name not in videos
    ]
    return listing


def _only_input(origin: Path, inputs: Sequence[InputSpec]) -> InputSpec:
    if len(inputs) > 1:
        raise InputError(
            f"The model has {len(inputs)} inputs, but {origin} does not say which its samples are for.",
            f"Give each input a sub-folder or an .npy file of its name: {few((spec.name for spec in inputs), 8)}.",
        )
    return inputs[0]


def _named(origin: Path, files: Sequence[Path]) -> dict[str, Path]:
    """Return the files by their paths from `origin`, in natural order."""
    root = origin if origin.is_dir() else origin.parent
    named = {(file.relative_to(root) if file.is_relative_to(root) else file).as_posix(): file for file in files}
    return {name: named[name] for name in sorted(named, key=_natural_order)}


def _natural_order(name: str) -> list[str | int]:
    """Sort 2.jpg before 10.jpg, which is the order of labels that are listed by position."""
    return [int(piece) if position % 2 else piece for position, piece in enumerate(re.split(r"([0-9]+)", name))]


def _image_part(file: Path, spec: InputSpec) -> ImageFile:
    if spec.image is None:
        raise InputError(
            f"{file} is an image, but the input {spec.name} {spec.shape} does not take one.",
            "Give its values as .npy or .npz. If it is a flattened grey image, state `size` in [preprocess].",
        )
    return ImageFile(file)


def _listed_images(file: Path) -> list[Path]:
    lines = (line.strip().strip('"') for line in read_text(file).splitlines())  # Explorer copies paths in quotes.
    images = [as_on_disk(file.parent / line.replace("\\", "/")) for line in lines if line and not line.startswith("# ")]
    if wrong := next((image for image in images if not folders.is_image(image)), None):
        raise InputError(f"{file} lists {wrong.name[:80]!r}, which is not an image.", _KINDS)
    return images


def _list_by_input(root: Path, inputs: Sequence[InputSpec], scratch: Path) -> Listing | None:
    """List the samples of a model whose inputs each have a sub-folder or an .npy file of their name."""
    inner, files = folders.contents(root)
    places = {file.stem: file for file in files if file.suffix.lower() == ".npy"} | {path.name: path for path in inner}
    if len(inputs) == 1 or not (chosen := by_input_name(places, inputs)):
        return None
    columns = [_column(place, spec, scratch) for place, spec in zip(chosen, inputs, strict=True)]
    stems = [
        {name.rpartition(".")[0] for name in column}
        for column, place in zip(columns, chosen, strict=True)
        if place.is_dir()
    ]
    unpaired = sorted(set().union(*stems) - set.intersection(*stems)) if stems else []
    if unpaired or len(set(map(len, columns))) > 1:
        counts = ", ".join(f"{len(column)} in {place.name}" for column, place in zip(columns, chosen, strict=True))
        example = f" See {few(unpaired)}." if unpaired else ""
        raise InputError(
            f"The inputs' samples in {root} do not pair up: {counts}.{example}",
            "Give each sample the same file name in every input's folder.",
        )
    rows = zip(*(column.values() for column in columns), strict=True)
    listing = Listing(root, [Entry(name, parts) for name, parts in zip(columns[0], rows, strict=True)])
    if not any(map(_holds_labels, chosen)):
        _add_label_array(listing, scratch)
    return listing


def _column(place: Path, spec: InputSpec, scratch: Path) -> dict[str, Part]:
    """Return one input's part of each sample, by name."""
    files = [file for file, _ in folders.walk(place)] if place.is_dir() else [place]
    column: dict[str, Part] = {}
    for file in sorted(files, key=lambda file: _natural_order(str(file.with_suffix("")))):
        name = file.relative_to(place).as_posix() if place.is_dir() else file.name
        if folders.is_image(file):
            column[name] = _image_part(file, spec)
        elif file.suffix.lower() == ".npy":
            rows = rows_of(open_arrays(file, scratch)[file.stem], str(file), spec)
            column |= {name if len(rows) == 1 else f"{name}[{index}]": row for index, row in enumerate(rows)}
    return column
