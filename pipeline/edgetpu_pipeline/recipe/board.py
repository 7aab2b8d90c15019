"""The [board] section: where a model is deployed."""

from pydantic import Field

from edgetpu_pipeline.recipe.base import Section


class BoardSection(Section):
    host: str | None = None
    device: str | None = None
    folder: str | None = None
    restart: str | None = None
    keep_releases: int = Field(default=3, ge=2)
