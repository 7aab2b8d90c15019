"""The [source] and [downloads] sections: how to read the model, and where files come from."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe.base import Listed, Location, Section
from edgetpu_pipeline.recipe.invalidation import (
    Invalidates,
    Stage,
)
from edgetpu_pipeline.support.files import cache_folder, decode_text, read_bytes, sha256

Shape = Annotated[tuple[PositiveInt, ...], Listed]

_HOW_TO_LOAD = Invalidates(Stage.IMPORT, shapes_model=False)
_SIZE = re.compile(r"(\d{1,9})(?:\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9}))?")
_SIDES = range(8, 8193)
_CHECKSUM_LINE = re.compile(r"(?P<checksum>[0-9a-fA-F]{64})\s+\*?(?P<name>[^\\:\0]+)")


def height_and_width(value: object) -> tuple[int, int]:
    """From 320, "192x320" or [192, 320]."""
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = _SIZE.fullmatch(text.strip())
    sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not all(side in _SIDES for side in sides):
        raise ValueError(
            f"should be a side or height x width, such as 320 or 192x320, from {_SIDES[0]} to {_SIDES[-1]}"
        )
    return sides


class SourceSection(Section):
    signature: str | None = None
    input_shapes: dict[str, Shape] = Field(default_factory=dict)  # The key "" stands for the only input.
    size: Annotated[tuple[int, int], BeforeValidator(height_and_width)] | None = None
    inputs: Annotated[tuple[str, ...], Listed] = ()
    outputs: Annotated[tuple[str, ...], Listed] = ()
    weights: Annotated[Location | None, _HOW_TO_LOAD] = None
    custom_objects: Annotated[Location | None, _HOW_TO_LOAD] = None
    trust_code: Annotated[bool, _HOW_TO_LOAD] = False


class Download(Section):
    """One file at `url`, the files below `url` that `checksums` lists, or the wheel of a Python `package`."""

    url: str | None = Field(default=None, pattern="^https?://")
    package: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][\w.-]*==[\w.!+]+$")
    sha256: str | None = Field(default=None, pattern="^[0-9a-fA-F]{64}$")
    checksums: Location | None = None

    @model_validator(mode="after")
    def _says_what_to_fetch_and_how_to_check_it(self) -> Self:
        if bool(self.url) == bool(self.package):
            raise ValueError("should have either a url or a package")
        if bool(self.sha256) == bool(self.checksums) or (self.package and self.checksums):
            raise ValueError("should have either a sha256, or a url with a file of checksums")
        return self

    @property
    def folder(self) -> Path:
        """Where the files lie once they are fetched, or their contents if it is one archive."""
        content = self.sha256 or sha256(repr(sorted(self.listed_files().items())).encode())
        return cache_folder() / "downloads" / content.lower()

    def listed_files(self) -> dict[str, str]:
        """Each file's checksum by its name, from what `sha256sum` printed."""
        assert self.checksums
        files = {}
        for number, line in enumerate(decode_text(read_bytes(self.checksums), "replace").splitlines(), start=1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            match = _CHECKSUM_LINE.fullmatch(line.strip())
            name = PurePosixPath(match["name"] if match else "")
            if not match or not name.name or name.is_absolute() or ".." in name.parts:
                raise InputError(
                    f"Line {number} of {self.checksums} is not a SHA-256 followed by a plain relative path.",
                    "Write the file with `sha256sum FILES`, in UTF-8, from the folder that the url stands for.",
                )
            files[str(name)] = match["checksum"].lower()
        if not files:
            raise InputError(f"{self.checksums} lists no files.", "Write it with `sha256sum FILES`.")
        return files
