"""One pass over the samples in use, which hashes them and settles what their arrays mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.data.array_meaning import Extent, Meaning, meaning_of
from edgetpu_pipeline.data.inputs import InputSpec, describe_inputs, keys_by_input
from edgetpu_pipeline.data.label_kinds import Mask
from edgetpu_pipeline.data.parts import ArrayRow, ImageFile
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.files import sha256, sha256_of_path


@dataclass(frozen=True)
class Survey:
    """Hashed entries, and for each input the extent of its arrays: None where it has image files."""

    origin: Path
    entries: Sequence[Entry]
    extents: Sequence[Extent | None]


def survey(origin: Path, entries: Sequence[Entry], inputs: Sequence[InputSpec]) -> Survey:
    hashed, extents = [], [list[Extent]() for _ in inputs]
    for entry in entries:
        digests = []
        for part, spec, seen in zip(entry.parts, inputs, extents, strict=True):
            if isinstance(part, ImageFile):
                digests.append(sha256_of_path(part.path))
            else:
                values = part.read()
                seen.append(Extent.of(values, spec, f"The sample {entry.name} of {origin}"))
                digests.append(sha256(values.tobytes() + repr((part.dtype, part.shape)).encode()))
        label = _hashed(entry.label) if isinstance(entry.label, Mask) else entry.label
        hashed.append(replace(entry, digest=sha256("".join(digests).encode()), label=label))
    return Survey(origin, hashed, [Extent.over(seen) if seen else None for seen in extents])


def settle_inputs(
    recipe: Recipe, graph: Graph, hopeful: Sequence[InputSpec], surveys: Sequence[Survey]
) -> tuple[tuple[InputSpec, ...], list[list[Entry]], list[Notice]]:
    """Decide from the data what each input is, and mark each entry with what its arrays mean.

    In `hopeful`, every input that could be an image is one.
    """
    pictures: dict[int, bool] = {}
    marked, notices = [list(each.entries) for each in surveys], []
    by_shape = describe_inputs(recipe, graph)
    for position, (spec, keys) in enumerate(zip(hopeful, keys_by_input(recipe, graph), strict=True)):
        has_files = any(each.extents[position] is None for each in surveys)
        if by_shape[position].image is None and not has_files:  # What is stated for all images may not be for this one.
            spec = replace(spec, declared=False)
        has_bytes = any((extent := each.extents[position]) and extent.bytes for each in surveys)
        is_image = has_files or has_bytes or bool(keys and by_shape[position].image)
        meanings = [_meaning(each, position, spec, keys.get("arrays"), is_image) for each in surveys]
        if "values" in meanings and len(set(meanings)) > 1:
            raise InputError(
                f"Of {surveys[0].origin} and {surveys[1].origin}, only one seems to hold raw pixels for {spec.name}.",
                "Save both in the same way, or say what they hold with --arrays.",
            )
        if meanings:
            pictures[position] = "values" not in meanings
        for each, entries, meaning in zip(surveys, marked, meanings, strict=True):
            if meaning == "normalized":
                entries[:] = [_normalized(entry, position) for entry in entries]
            if by_shape[position].image and not keys.get("arrays"):
                notices += _assumption(each, position, spec, meaning)
    return describe_inputs(recipe, graph, pictures), marked, notices


def _meaning(found: Survey, position: int, spec: InputSpec, stated: Meaning | None, is_image: bool) -> Meaning:
    extent = found.extents[position]
    if extent is None:
        return "pixels"
    return meaning_of(extent, spec, stated, is_image, f"The data for {spec.name} in {found.origin}")


def _assumption(found: Survey, position: int, spec: InputSpec, meaning: Meaning) -> list[Notice]:
    extent = found.extents[position]
    if extent is None or extent.bytes:
        return []
    taken_as = {
        "pixels": "raw pixels",
        "normalized": "pixels that are already normalized",
        "values": "the model's own values, so the built model takes those, by its scale and zero point, and not pixels",
    }
    remedy = "If they are images, state --mean and --std." if meaning == "values" else "--arrays says otherwise."
    message = (
        f"The arrays for {spec.name} in {found.origin.name} run from {extent.low:.4g} to {extent.high:.4g}. "
        f"They are taken as {taken_as[meaning]}."
    )
    return [Notice(code=f"arrays_are_{meaning}", message=message, remedy=remedy, level="info")]


def _normalized(entry: Entry, position: int) -> Entry:
    part = entry.parts[position]
    if not isinstance(part, ArrayRow):
        return entry
    parts = (*entry.parts[:position], replace(part, normalized=True), *entry.parts[position + 1 :])
    return replace(entry, parts=parts)


def _hashed(mask: Mask) -> Mask:
    stored = mask.stored
    return Mask(stored, sha256_of_path(stored) if isinstance(stored, Path) else sha256(stored.read().tobytes()))
