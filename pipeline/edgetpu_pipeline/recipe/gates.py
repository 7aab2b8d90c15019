"""The [gates] section: what a build has to achieve."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from edgetpu_pipeline.recipe.base import Section
from edgetpu_pipeline.recipe.invalidation import (
    NOTHING,
)


class GatesSection(Section):
    max_accuracy_drop: NonNegativeFloat = 2.0
    min_agreement: Annotated[float, Field(ge=0, le=100)] | None = None
    min_boxes_found: Annotated[float, Field(ge=0, le=100)] = 50.0
    min_sqnr_db: float | None = None
    max_cpu_operators: NonNegativeInt = 0
    max_streamed_bytes: NonNegativeInt | None = None
    allow_collapse: bool = False
    allow_poor_source: bool = False
    allow_ignored_inputs: bool = False
    min_output_levels: NonNegativeInt = 8
    max_source_difference: PositiveFloat | None = None
    max_latency_ms: Annotated[PositiveFloat | None, NOTHING] = None
    max_parity_steps: Annotated[PositiveFloat | None, NOTHING] = None
