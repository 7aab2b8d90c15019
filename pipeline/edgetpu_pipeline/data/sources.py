"""Lists the samples at a path: a folder, an image, a list of images, arrays, or a function."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgetpu_pipeline.data import folders
from edgetpu_pipeline.data.arrays import open_arrays, rows_of
from edgetpu_pipeline.data.functions import list_yielded
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.listing import LABEL_KEYS, Listing, by_input_name, label_rows
from edgetpu_pipeline.data.parts import ImageFile, Part
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.data.splits import YAML_SUFFIXES
from edgetpu_pipeline.data.text import read_text
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.files import as_on_disk
from edgetpu_pipeline.support.wording import few

_SAMPLE_SUFFIXES = folders.IMAGE_SUFFIXES | folders.ARRAY_SUFFIXES
_KINDS = "Give a folder of images, an .npy or .npz file, a YOLO data.yaml, or file.py:function."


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
                "Put real samples there, as JPEG, PNG or .npy files: a hundred or so, like those the model will see.",
            )
    elif path.suffix.lower() == ".py":
        raise InputError(f"{path} is a Python file, but no function is named.", f"Write {path.name}:FUNCTION.")
    elif path.suffix.lower() not in (*_SAMPLE_SUFFIXES, *YAML_SUFFIXES, ".txt"):
        raise InputError(f"{path} is not a kind of file that holds samples.", _KINDS)


def list_samples(source: SampleSource, inputs: Sequence[InputSpec], scratch: Path, limit: int) -> Listing:
    """`limit` stops a function, which may be endless. Files are listed in full."""
    path = source.path
    if split_function(path):
        listing = list_yielded(path, inputs, scratch, limit)
    elif path.is_dir():
        listing = _list_by_input(path, inputs, scratch) or _list_folder(source, inputs, scratch)
    elif path.suffix.lower() in folders.ARRAY_SUFFIXES:
        listing = Listing(path)
        listing.add_arrays(path.name, open_arrays(path, scratch, source.suffix), inputs)
    else:
        listing = _list_images(path, [path] if folders.is_image(path) else _listed_images(path), inputs)
    if not listing.entries:
        raise InputError(f"{path} has no samples.", _KINDS)
    return listing


def _list_folder(source: SampleSource, inputs: Sequence[InputSpec], scratch: Path) -> Listing:
    root = source.path
    files = [file for file, is_label in folders.walk(root, source.leave_out) if not is_label]
    images = [file for file in files if folders.is_image(file)]
    arrays = [file for file in files if file.suffix.lower() in folders.ARRAY_SUFFIXES and not _holds_labels(file)]
    if len(images) > len(arrays):
        listing, passed_over = _list_images(root, images, inputs), arrays
    else:
        listing, passed_over = Listing(root), images
        for file in sorted(arrays, key=lambda file: _natural_order(str(file))):
            listing.add_arrays(file.relative_to(root).as_posix(), open_arrays(file, scratch), inputs)
    if passed_over := passed_over + [file for file in files if file.suffix.lower() in folders.UNREADABLE_SUFFIXES]:
        message = f"Some files in {root} were not used: {few(file.name for file in passed_over)}."
        remedy = "If they are samples, save them in the same form as the others."
        listing.notices.append(Notice(code="files_passed_over", message=message, remedy=remedy))
    _add_label_array(listing, scratch)
    return listing


def _holds_labels(file: Path) -> bool:
    return file.suffix.lower() == ".npy" and file.stem.casefold() in LABEL_KEYS


def _add_label_array(listing: Listing, scratch: Path) -> None:
    file = next(filter(_holds_labels, folders.contents(listing.origin)[1]), None)
    if file and listing.entries and not listing.label_rows:
        listing.label_rows = label_rows(open_arrays(file, scratch)[file.stem], len(listing.entries), str(file))


def _list_images(origin: Path, files: Sequence[Path], inputs: Sequence[InputSpec]) -> Listing:
    if len(inputs) > 1:
        raise InputError(
            f"The model has {len(inputs)} inputs, but {origin} does not say which its images are for.",
            f"Give each input a sub-folder or an .npy file of its name: {few((spec.name for spec in inputs), 8)}.",
        )
    root = origin if origin.is_dir() else origin.parent
    named = {(file.relative_to(root) if file.is_relative_to(root) else file).as_posix(): file for file in files}
    in_order = sorted(named, key=_natural_order)
    return Listing(origin, [Entry(name, (_image_part(named[name], inputs[0]),)) for name in in_order])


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
