"""The gate on parity with the source framework."""

from edgetpu_pipeline.evaluate.gates import judged, not_checked
from edgetpu_pipeline.records.base import Gate, figure_text
from edgetpu_pipeline.records.parity import SourceParity
from edgetpu_pipeline.support.wording import amount

_NAME = "source_parity"
_REMEDY = (
    "Look for the layer at fault by ending the model earlier with --outputs, and replace it. "
    "To accept the difference, set `max_source_difference` in [gates]."
)


def parity_gate(parity: SourceParity, stated_limit: float | None) -> Gate:
    """`stated_limit` takes the place of each output's own bound."""
    limits = {output.name: output.limit if stated_limit is None else stated_limit for output in parity.outputs}
    worst = max(parity.outputs, key=lambda output: output.judged.value / limits[output.name])
    figure, limit = worst.judged, limits[worst.name]
    message = (
        f"The {parity.subject} model against {parity.framework}: the {worst.measure} in {worst.name} is "
        f"{figure_text(figure)}; the limit is {amount(limit, figure.unit)}."
    )
    return judged(_NAME, figure.value <= limit, figure, limit, message, _REMEDY)


def unchecked_parity_gate(reason: str, remedy: str) -> Gate:
    return not_checked(_NAME, None, reason, remedy)
