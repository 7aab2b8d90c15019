"""Real `Samples` from arrays, for tests of the stages that read them."""

import tempfile
from pathlib import Path

import numpy as np

from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.data.samples import Entry, Samples
from edgetpu_pipeline.support.files import sha256

_FOLDER = tempfile.TemporaryDirectory(prefix="samples-")


def samples_of(inputs, rows, labels=None):
    """`rows` has, for each sample, an array or a tuple with one for each input: pixels for an image, else values."""
    entries = []
    for index, row in enumerate(rows):
        parts = tuple(_stored(np.asarray(array)) for array in (row if isinstance(row, tuple | list) else (row,)))
        digest = sha256("".join(part.path.name for part in parts).encode())
        entries.append(Entry(f"sample {index}", parts, digest, None if labels is None else labels[index]))
    return Samples(tuple(entries), tuple(inputs))


def _stored(array):
    path = Path(_FOLDER.name, sha256(array.tobytes()))
    path.write_bytes(array.tobytes())
    return ArrayRow(path, 0, array.dtype.str, array.shape)
