"""The [compiler] section."""

from typing import Annotated

from pydantic import PositiveInt

from edgetpu_pipeline.recipe.base import Listed, Location, Section


class CompilerSection(Section):
    path: Location | None = None
    required: bool = False
    version: PositiveInt | None = None  # To predict for. By default the installed compiler's, else the last.
    multiple_subgraphs: bool = False
    min_runtime_version: PositiveInt | None = None
    segments: PositiveInt = 1
    co_compile: Annotated[tuple[Location, ...], Listed] = ()
    timeout_seconds: PositiveInt = 180
    budget_seconds: PositiveInt = 900
