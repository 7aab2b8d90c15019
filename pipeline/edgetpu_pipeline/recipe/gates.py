"""The [gates] section: what a build has to achieve."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from edgetpu_pipeline.recipe.base import Section


class GatesSection(Section):
    max_accuracy_drop: NonNegativeFloat = 2.0
    max_cpu_operators: NonNegativeInt = 0
    max_streamed_bytes: NonNegativeInt | None = None
    allow_collapse: bool = False
    max_latency_ms: PositiveFloat | None = None
    max_parity_steps: PositiveFloat | None = None
