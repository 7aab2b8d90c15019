"""Which of the host's folders a container sees. Each keeps its path, so recipes and reports mean the same inside."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

# The host's copy of one of these would hide the image's own.
_SYSTEM_PATH = re.compile(r"/(etc|opt|run|tmp|var|usr(/local|/share)?|(dev|proc|sys|(usr/)?(s?bin|lib|lib64))(/.*)?)?")


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


def inside(path: PurePath) -> str:
    r"""An absolute path of the host as the container knows it: the same, but C:\data becomes /c/data."""
    drive = path.drive.rstrip(":").replace("\\", "/").strip("/").lower()
    return "/" + "/".join(filter(None, [drive, *path.parts[1:]]))


def plan_mounts(inputs: Iterable[Path], outputs: Iterable[Path]) -> list[Mount]:
    """Inputs are read-only, even within a writable folder. Outputs are folders that exist."""
    present = [path for path in inputs if path.exists() and not _is_system(path)]
    writable = dict.fromkeys(outputs, True)
    wanted = dict.fromkeys(present, False) | writable
    for path in present:
        for extra in (_surroundings(path), *_link_targets(path)):
            if not _is_system(extra) and not any(extra.is_relative_to(output) for output in writable):
                wanted.setdefault(extra, False)
    mounts: dict[Path, bool] = {}
    for path in sorted(wanted):  # Parents come first.
        enclosing = next((mounts[parent] for parent in path.parents if parent in mounts), None)
        if enclosing != wanted[path]:
            mounts[path] = wanted[path]
    return [Mount(path.resolve(), inside(path), is_writable) for path, is_writable in mounts.items()]


def _is_system(path: Path) -> bool:
    return bool(_SYSTEM_PATH.fullmatch(inside(path)))


def _surroundings(path: Path) -> Path:
    """Labels lie beside what they describe: next to the file or folder, or, for YOLO, next to `images`."""
    return next((parent.parent for parent in path.parents[:2] if parent.name == "images"), path.parent)


def _link_targets(path: Path) -> Iterator[Path]:
    """Where symbolic links lead, since data sets are often made of them."""
    links = [
        Path(folder, name)
        for folder, folders, files in os.walk(path)
        for name in (*folders, *files)
        if Path(folder, name).is_symlink()
    ]
    for link in (path, *links):
        target = Path(os.path.realpath(link))
        if target != link and target.exists():
            yield target if target.is_dir() or _is_system(target.parent) else target.parent
