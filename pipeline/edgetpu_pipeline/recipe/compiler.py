"""The [compiler] section."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PositiveInt, model_validator

from edgetpu_pipeline.recipe.base import Listed, Location, Section
from edgetpu_pipeline.recipe.invalidation import (
    COMPILE,
    NOTHING,
    PREPARE,
    Invalidates,
    Stage,
)

COMPILERS = (1, 2, 14, 15, 16)  # Release 14.1 followed 2.1.
LAST_COMPILER = COMPILERS[-1]


def major_version(version: Any) -> int:
    """The release that `16`, `16.0`, `v14.1` or `2.0.291256449` belongs to."""
    match = re.fullmatch(r"v?(\d{1,2})(?:\.\d+){0,2}", str(version).strip())
    if not match or int(match[1]) not in COMPILERS:
        raise ValueError("should be a release of the compiler: 16.0, 15.0, 14.1, 2.1, 2.0 or 1.0")
    return int(match[1])


class CompilerSection(Section):
    path: Annotated[Location | None, NOTHING] = None
    required: Annotated[bool, COMPILE] = False
    # To predict for. By default the installed compiler's, else the last.
    version: Annotated[Annotated[int, BeforeValidator(major_version)] | None, PREPARE] = None
    multiple_subgraphs: Annotated[bool, PREPARE] = False
    min_runtime_version: Annotated[PositiveInt | None, PREPARE] = None
    segments: Annotated[PositiveInt, PREPARE] = 1
    co_compile: Annotated[tuple[Location, ...], Listed, COMPILE] = ()
    timeout_seconds: Annotated[PositiveInt, Invalidates(Stage.COMPILE, outdates_build=False)] = 180
    budget_seconds: Annotated[PositiveInt, COMPILE] = 900

    @model_validator(mode="after")
    def _one_way_to_share(self) -> Self:
        if self.segments > 1 and self.co_compile:
            raise ValueError("should have segments or co_compile: one spreads a model out, the other shares a device")
        return self
