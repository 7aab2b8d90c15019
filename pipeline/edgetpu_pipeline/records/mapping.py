"""Where each operator runs, and what that costs."""

from typing import Literal

from edgetpu_pipeline.records.base import Figure, Record


class Placement(Record):
    """The prediction for one operator of the file."""

    index: int
    kind: str
    layer: str
    fed_by: tuple[int, ...] = ()
    output_shape: tuple[int, ...] = ()
    macs: int = 0
    verdict: Literal["maps", "refused", "unknown"]
    runs_on: Literal["edgetpu", "cpu"]
    expected_on_cpu: bool = False  # Part of an inline tail, or a detector's post-processing: no fault.
    rule: str = ""
    reason: str = ""
    evidence: str = ""
    remedy: str = ""


class Mapping(Record):
    """The predicted mapping. A real log, where there is one, overrides it."""

    compiler_version: int
    multiple_subgraphs: bool = False
    operators: tuple[Placement, ...]
    cpu_op_indices: tuple[int, ...]
    unknown_op_indices: tuple[int, ...]
    cut_op_indices: tuple[int, ...]  # On the CPU, with no CPU operator feeding them.
    culprit_index: int | None = None  # The cut that strands the most.
    subgraphs: int = 1
    obstacles: tuple[str, ...] = ()  # Why the compiler would reject the whole file.
    stranded_compute: Figure
    summary: str


class LatencyEstimate(Record):
    host: str
    low: Figure
    typical: Figure
    high: Figure
    terms: dict[str, Figure]


class Cost(Record):
    macs: Figure
    parameter_bytes: Figure
    cached_bytes: Figure
    streamed_bytes: Figure
    latency: tuple[LatencyEstimate, ...] = ()
