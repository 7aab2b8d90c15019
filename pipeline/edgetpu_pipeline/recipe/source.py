"""The [source] and [downloads] sections: how to read the model, and where files come from."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from edgetpu_pipeline.files import cache_folder
from edgetpu_pipeline.recipe.base import Listed, Section

Shape = Annotated[tuple[PositiveInt, ...], Listed]


class SourceSection(Section):
    signature: str | None = None
    input_shapes: dict[str, Shape] = Field(default_factory=dict)  # The key "" stands for the only input.
    inputs: Annotated[tuple[str, ...], Listed] = ()
    outputs: Annotated[tuple[str, ...], Listed] = ()


class Download(Section):
    url: str
    sha256: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def folder(self) -> Path:
        """Where the file lies once it is fetched, or its contents if it is an archive."""
        return cache_folder() / "downloads" / self.sha256
