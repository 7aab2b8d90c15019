"""Tells the user where the labels came from, and which files that look like labels were passed over."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from edgetpu_pipeline.data.folders import image_stem, is_image
from edgetpu_pipeline.data.label_kinds import FoundLabels, Label
from edgetpu_pipeline.data.labels.places import companion_files, files_around, has_telling_name
from edgetpu_pipeline.data.listing import Listing
from edgetpu_pipeline.data.text import glance_at
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.report import REPORT_FILE
from edgetpu_pipeline.support.wording import few

_TEXTS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml", ".labels")
_TABLES = (".xlsx", ".xls", ".ods", ".parquet", ".mat", ".tfrecord", ".tfrecords", ".record")
_CONTAINERS = (".zip", ".pkl", ".pickle", ".h5", ".npy", ".npz")
_MOST_READ, _NAMES_SOUGHT = 50, 20
_NAME_THE_RIGHT_ONE = "Name the right labels with --labels. docs/data.md lists the forms that suit each task."


def found_notice(found: FoundLabels, listing: Listing, names_origin: str) -> Notice:
    count = sum(label is not None for label in found.labels)
    message = f"The labels of {count} of {len(found.labels)} samples come from {_described(found, listing)}."
    names = f" Class names come from {names_origin}." if names_origin else ""
    return Notice(code="labels_found", message=message + names, level="info")


def disagreement_notices(
    used: Sequence[Label | None], rival: FoundLabels, labels: Sequence[Label | None], listing: Listing
) -> Iterator[Notice]:
    """`labels` are the rival's, in the same numbering as those that are used."""
    pairs = zip(listing.entries, used, labels, strict=True)
    if names := [entry.name for entry, ours, theirs in pairs if None not in (ours, theirs) and ours != theirs]:
        message = (
            f"Other labels, from {_described(rival, listing)}, are not used. "
            f"They disagree on {len(names)} of {len(used)} samples: {few(names)}."
        )
        yield Notice(code="labels_disagree", message=message, remedy="Name the right file or folder with --labels.")


def passed_over_notices(listing: Listing, used: Collection[Path | None], warns: bool) -> Iterator[Notice]:
    root = listing.origin
    if not root.is_dir():
        return
    names = [PurePosixPath(entry.name) for entry in listing.entries]
    stems, sought = {name.stem for name in names}, [name.name for name in names[:: len(names) // _NAMES_SOUGHT + 1]]
    samples = {root / entry.name.partition("[")[0] for entry in listing.entries}
    files = dict.fromkeys(files_around(root), False) | companion_files(root)
    unused = [file for file in files if file not in used and file not in samples and file.name != REPORT_FILE]
    # Where images have files of their own, other files in the same form only describe images that are not there.
    forms = {(file.parent, file.suffix) for file in used if file and image_stem(file) in stems}
    unused = [file for file in unused if (file.parent, file.suffix) not in forms]
    each = [f for f in unused if image_stem(f) in stems and (f.suffix.lower() in _TEXTS or (files[f] and is_image(f)))]
    others = sorted(set(unused) - set(each), key=lambda file: (len(file.parts), file))
    if passed_over := [file for file in others if _is_named_like_labels(file)] + _naming(others, sought) + each:
        shown = few(short_name(file) for file in dict.fromkeys(passed_over))
        message = f"Files that may hold labels are not used: {shown}."
        level = "warning" if warns else "info"
        yield Notice(code="labels_passed_over", message=message, remedy=_NAME_THE_RIGHT_ONE, level=level)


def short_name(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def _described(found: FoundLabels, listing: Listing) -> str:
    if found.origin.is_dir() and found.form:
        return f"the {found.form} in {short_name(found.origin)}"
    if listing.label_place and found.origin == listing.origin:
        return f"{listing.label_place} of {found.origin.name}"
    return short_name(found.origin) + (f" ({found.form})" if found.form else "")


def _is_named_like_labels(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in (*_TABLES, ".labels") or (suffix in (*_TEXTS, *_CONTAINERS) and has_telling_name(file))


def _naming(files: Sequence[Path], names: Sequence[str]) -> list[Path]:
    """Return the text files that mention one of these samples, among the first few."""
    pattern, found = re.compile("|".join(map(re.escape, names))), []
    for file in [file for file in files if file.suffix.lower() in _TEXTS and not has_telling_name(file)][:_MOST_READ]:
        try:
            found += [file] if pattern.search(glance_at(file)) else []
        except InputError:  # A stray file that cannot be opened.
            continue
    return found
