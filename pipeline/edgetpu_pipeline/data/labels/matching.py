"""Finds the sample that a label file means by a name."""

import posixpath
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from edgetpu_pipeline.data.folders import ARRAY_SUFFIXES, IMAGE_SUFFIXES, SOUND_SUFFIXES, is_image_folder

_SUFFIXES = IMAGE_SUFFIXES | ARRAY_SUFFIXES | SOUND_SUFFIXES


class NameIndex:
    """A name may have another letter case, other slashes, more or fewer folders, and another suffix or none.

    It is matched only where that leaves one sample.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: sample for sample, name in enumerate(names)}
        self._paths = [_plain(name) for name in names]
        forms = [(form, sample) for sample, path in enumerate(self._paths) for form in _endings(path)]
        counts = Counter(form for form, _ in forms)
        self._by_ending = {form: sample for form, sample in forms if counts[form] == 1}

    def find(self, name: str) -> int | None:
        if name in self._exact:
            return self._exact[name]
        path = _plain(name)
        for ending in _endings(path):
            sample = self._by_ending.get(ending)
            # `dogs/1.jpg` may mean `1.jpg` or `val/dogs/1.jpg`, but never `cats/1.jpg`.
            if sample is not None and ending in (path, self._paths[sample]):
                return sample
        return None


def _plain(name: str) -> str:
    path = unicodedata.normalize("NFKC", name).strip().replace("\\", "/").casefold()
    stem, suffix = posixpath.splitext(path)
    *folders, file = (stem if suffix in _SUFFIXES else path).split("/")
    return "/".join([*(folder for folder in folders if folder not in ("", ".") and not is_image_folder(folder)), file])


def _endings(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
