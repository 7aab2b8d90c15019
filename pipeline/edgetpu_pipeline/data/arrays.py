"""Opens .npy and .npz files without loading them, and cuts their arrays into samples."""

import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import reading

_PICTURE_CHANNELS = (1, 3, 4)
_MIN_PICTURE_SIDE = 5  # So that a side is never taken for the channels.


def open_arrays(file: Path, scratch: Path, suffix: str = "") -> dict[str, ArrayRow]:
    """Return a file's arrays by key. The key of an .npy is the file's stem. `suffix` selects keys."""
    if file.suffix.lower() == ".npy":
        return {file.stem: _open_npy(file, str(file), scratch)}
    arrays = {}
    try:
        with zipfile.ZipFile(file) as archive:
            limits.ARCHIVE_SIZE.check(sum(member.file_size for member in archive.infolist()), file)
            for name in (name for name in archive.namelist() if name.endswith(f"{suffix}.npy")):
                with archive.open(name) as member, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
                    shutil.copyfileobj(member, copy)
                key = name.removesuffix(f"{suffix}.npy")
                arrays[key] = _open_npy(Path(copy.name), f"`{key}` in {file}", scratch)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{file} is damaged, or not an .npz file.", "Write it again with numpy.savez.") from error
    return arrays


def rows_of(array: ArrayRow, origin: str, spec: InputSpec) -> list[ArrayRow]:
    """An array holds one sample, or one for each index of its first axis."""
    # What fits the input exactly comes first: (3, 28, 28) is three grey images of that size, not one in colour.
    for fits in (fits_exactly, _is_picture):
        if fits(array.shape, spec):
            return [array]
        if array.shape and fits(array.shape[1:], spec):
            return split_rows(array)
    wanted = ", ".join(map(str, ("N", *spec.source_shape[1:])))
    raise InputError(
        f"{origin} has the shape {array.shape}, which does not fit the input {spec.name} {spec.source_shape}.",
        f"Give N samples as ({wanted}).",
    )


def split_rows(array: ArrayRow) -> list[ArrayRow]:
    shape = array.shape[1:]
    stride = math.prod(shape) * np.dtype(array.dtype).itemsize
    return [replace(array, offset=array.offset + index * stride, shape=shape) for index in range(array.shape[0])]


def fits_exactly(shape: tuple[int, ...], spec: InputSpec) -> bool:
    forms = [spec.shape, spec.shape[1:], spec.source_shape, spec.source_shape[1:]]
    if len(spec.shape) == 1:
        forms = [spec.shape]  # It has no batch axis to leave out.
    if image := spec.image:
        last = (image.height, image.width, image.channels)
        forms += [last, (image.channels, image.height, image.width), (math.prod(last),)]
    return _squeezed(shape) in map(_squeezed, forms)


def _is_picture(shape: tuple[int, ...], spec: InputSpec) -> bool:
    """Tell whether the array is an image. Any size will do, since pixels can be resized."""
    while len(shape) > 2 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) == 3 and shape[2] in _PICTURE_CHANNELS:
        shape = shape[:2]
    elif len(shape) == 3 and shape[0] == 3:
        shape = shape[1:]
    return spec.image is not None and len(shape) == 2 and min(shape) >= _MIN_PICTURE_SIDE


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _open_npy(file: Path, origin: str, scratch: Path) -> ArrayRow:
    damaged = InputError(f"{origin} is damaged, or not an .npy file.", "Write it again with numpy.save.")
    try:
        with reading(file), file.open("rb") as stream:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(stream)
            offset = stream.tell()
    except (ValueError, EOFError, SyntaxError, OverflowError, tokenize.TokenError) as error:
        raise damaged from error
    if dtype.hasobject:
        raise InputError(
            f"{origin} holds pickled Python objects, which are never loaded: they can run code.",
            "Save one array of numbers, with every sample in the same shape.",
        )
    if dtype.kind not in "biufUS":
        raise InputError(f"{origin} holds {dtype} values.", "Save an array of plain numbers.")
    if min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize > file.stat().st_size:
        raise damaged
    return _in_c_order(file, scratch) if is_fortran else ArrayRow(file, offset, dtype.str, shape)


def _in_c_order(file: Path, scratch: Path) -> ArrayRow:
    """Store the array in C order, because Fortran order spreads each sample over the whole file."""
    mapped = npy.open_memmap(file, "r")
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
        for row in mapped:
            copy.write(row.tobytes())
    return ArrayRow(Path(copy.name), 0, mapped.dtype.str, mapped.shape)
