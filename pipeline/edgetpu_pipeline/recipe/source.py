"""The [source] and [downloads] sections: how to read the model, and where files come from."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from edgetpu_pipeline.files import cache_folder, sha256
from edgetpu_pipeline.recipe.base import Listed, Location, Section

Shape = Annotated[tuple[PositiveInt, ...], Listed]
Checksum = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class SourceSection(Section):
    signature: str | None = None
    input_shapes: dict[str, Shape] = Field(default_factory=dict)  # The key "" stands for the only input.
    inputs: Annotated[tuple[str, ...], Listed] = ()
    outputs: Annotated[tuple[str, ...], Listed] = ()
    custom_objects: Location | None = None
    trust_code: bool = False


class Download(Section):
    """One file at `url`, several `files` below `url`, or the wheel of a Python `package`."""

    url: str | None = Field(default=None, pattern="^https?://")
    package: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][\w.-]*==[\w.!+]+$")
    sha256: Checksum | None = None
    files: dict[str, Checksum] = Field(default_factory=dict)

    @field_validator("files")
    @classmethod
    def _files_stay_in_their_folder(cls, files: dict[str, str]) -> dict[str, str]:
        for name in files:
            path = PurePosixPath(name)
            if not path.name or path.is_absolute() or ".." in path.parts or set(name) & set("\\:\0"):
                raise ValueError(f"should hold plain relative paths, which {name!r} is not")
        return files

    @model_validator(mode="after")
    def _says_what_to_fetch_and_how_to_check_it(self) -> Self:
        if bool(self.url) == bool(self.package):
            raise ValueError("should have either a url or a package")
        if bool(self.sha256) == bool(self.files) or (self.package and self.files):
            raise ValueError("should have either a sha256, or a url with a table of files")
        return self

    @property
    def folder(self) -> Path:
        """Where the file lies once it is fetched, or its contents if it is an archive."""
        content = self.sha256 or sha256(repr(sorted(self.files.items())).encode())
        return cache_folder() / "downloads" / content
