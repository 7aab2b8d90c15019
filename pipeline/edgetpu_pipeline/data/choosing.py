"""Chooses which source and which samples calibrate, and which evaluate.

Choices are seeded and go by hashes, so adding a sample does not move the others.
"""

import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from edgetpu_pipeline.data.listing import capped_notice
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.data.sources import SampleSource
from edgetpu_pipeline.data.splits import parts_of
from edgetpu_pipeline.recipe.data import DataSection
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.files import sha256
from edgetpu_pipeline.support.wording import few

Role = Literal["calibration", "evaluation"]


def sources_by_role(data: DataSection) -> tuple[dict[Role, SampleSource], list[Notice]]:
    """A path that holds both parts of a data set gives the part for its role. Without --eval, --data gives both."""
    sources: dict[Role, SampleSource] = {}
    notices = []
    if data.calibration:
        parts = _parts(data.calibration)
        sources["calibration"] = parts[0] if parts else SampleSource(data.calibration, leave_out=data.evaluation)
        if parts and parts[0] != parts[1] and not data.evaluation:
            sources["evaluation"] = parts[1]
            notices.append(
                _split(data.calibration, f"`{parts[0].label}` to calibrate and `{parts[1].label}` to evaluate")
            )
        elif parts:
            notices.append(_split(data.calibration, f"`{parts[0].label}` to calibrate"))
    if data.evaluation:
        parts = _parts(data.evaluation)
        sources["evaluation"] = parts[1] if parts else SampleSource(data.evaluation, leave_out=data.calibration)
        if parts:
            notices.append(_split(data.evaluation, f"`{parts[1].label}` to evaluate"))
    return sources, notices


def _split(path: Path, use: str) -> Notice:
    return Notice(code="split_found", message=f"{path.name} is divided into parts. Using {use}.", level="info")


def _parts(path: Path) -> tuple[SampleSource, SampleSource] | None:
    if folders := parts_of(path):
        return SampleSource(folders[0]), SampleSource(folders[1])
    if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):  # x_train and x_test, as in Keras's data sets.
        with zipfile.ZipFile(path) as archive:
            suffixes = {"_" + name.removesuffix(".npy").rpartition("_")[2] for name in archive.namelist()}
        held_out = next((suffix for suffix in ("_val", "_valid", "_test") if suffix in suffixes), None)
        if "_train" in suffixes and held_out:
            return SampleSource(path, suffix="_train"), SampleSource(path, suffix=held_out)
    return None


def sample_limits(data: DataSection, sets_aside: bool) -> dict[Role, int]:
    """Return how many samples to read from each source. As many may be set aside as are used to calibrate."""
    calibration = data.max_calibration_samples * (2 if sets_aside else 1)
    return {"calibration": calibration, "evaluation": data.max_evaluation_samples}


def divide(
    entries: Mapping[Role, list[Entry]], listed: int, data: DataSection, in_order: bool = False
) -> tuple[list[Entry], list[Entry], list[Notice]]:
    """Split the entries into calibration and evaluation. `listed` is their number before any limit.

    Entries that stay `in_order` are a stream, whose end is set aside.
    """
    calibration, evaluation = entries.get("calibration", []), entries.get("evaluation", [])
    notices = []
    if calibration and not evaluation:
        count = min(max(1, round(data.set_aside * listed)), data.max_calibration_samples)
        first = max(1, len(calibration) - count)
        parts = (calibration[:first], calibration[first:]) if in_order else _set_aside(calibration, count, data.seed)
        calibration, evaluation = parts
        message = f"{len(evaluation)} of the {listed} samples are set aside to measure accuracy."
        notices.append(Notice(code="set_aside", message=message, remedy="--eval names a set for that.", level="info"))
    calibration = (calibration if in_order else shuffled(calibration, data.seed))[: data.max_calibration_samples]
    if (used := len(calibration) + len(evaluation)) < listed:
        choice = "A stretch" if in_order else "A seeded choice"
        notices.append(capped_notice(f"{choice} of {used} of the {listed} samples is used."))
    unlabelled = [entry.name for entry in evaluation if entry.label is None]
    if 0 < len(unlabelled) < len(evaluation):
        message = f"{len(unlabelled)} of {len(evaluation)} samples have no label, and are left out: {few(unlabelled)}."
        notices.append(Notice(code="labels_missing", message=message, remedy="Check their names in the labels."))
        evaluation = [entry for entry in evaluation if entry.label is not None]
    return calibration, evaluation, notices


def at_most(entries: Sequence[Entry], limit: int, seed: int, in_order: bool = False) -> list[Entry]:
    """Choose up to `limit` entries by a seeded hash of their names, and keep their order. A stream gives its first."""
    if in_order or len(entries) <= limit:
        return list(entries[:limit])
    ranked = sorted(range(len(entries)), key=lambda index: _rank(entries[index].name, seed))
    return [entries[index] for index in sorted(ranked[:limit])]


def shuffled(entries: Sequence[Entry], seed: int) -> list[Entry]:
    """Sort by a seeded hash of the contents, so that any first few entries are a random sample."""
    return sorted(entries, key=lambda entry: _rank(entry.digest, seed))


def _set_aside(entries: Sequence[Entry], count: int, seed: int) -> tuple[list[Entry], list[Entry]]:
    """Split off about `count` entries, labelled ones if there are any. Duplicates stay on one side."""
    copies = Counter(entry.digest for entry in entries)
    candidates = [entry for entry in entries if entry.label is not None] or entries
    aside: set[str] = set()
    for digest in dict.fromkeys(entry.digest for entry in reversed(shuffled(candidates, seed))):
        if count <= 0 or len(aside) == len(copies) - 1:
            break
        aside.add(digest)
        count -= copies[digest]
    return [e for e in entries if e.digest not in aside], [e for e in entries if e.digest in aside]


def _rank(text: str, seed: int) -> str:
    return sha256(f"{seed} {text}".encode(errors="replace"))
