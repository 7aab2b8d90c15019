"""Which source calibrates, and which evaluates."""

import zipfile
from pathlib import Path
from typing import Literal

from edgetpu_pipeline.data.sources import SampleSource
from edgetpu_pipeline.data.splits import parts_of
from edgetpu_pipeline.recipe.data import DataSection
from edgetpu_pipeline.records.base import Notice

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
