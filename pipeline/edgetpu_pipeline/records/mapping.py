"""Where each operator runs and what that costs, for a build and for `inspect`."""

from typing import Literal

from edgetpu_pipeline.records.base import Figure, Record

HostName = Literal["usb3", "usb2", "pcie", "dev-board"]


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


class Correction(Record):
    """Factors for the terms of an estimate, fitted to what was measured on one host."""

    host: HostName
    factors: dict[str, float]
    measurements: int


class LatencyEstimate(Record):
    """The time of a whole frame, which is the sum of the `terms`."""

    host: str
    low: Figure
    typical: Figure
    high: Figure
    terms: dict[str, Figure]
    output_transfer: Figure | None = None  # The part of the term "transfer" that brings the outputs back.
    inference: Figure | None = None  # What `benchmark` times: no front, split tail or decoding.
    corrected_from: int = 0  # The number of measured models behind a correction.


class LayerCost(Record):
    """The predicted cost of the operator with this index in the mapping, on the first host."""

    index: int
    cycles: int
    cache_bytes: int
    streamed: bool
    milliseconds: float


class Saving(Record):
    """A change that would make a frame quicker on the first host. `code` is stable, for scripts."""

    code: str
    change: str
    time: Figure


class TailWork(Record):
    """`share` is of all the body's and the tail's MACs, with each value that another operator handles as one."""

    operators: int
    share: Figure


class Cost(Record):
    macs: Figure
    parameter_bytes: Figure
    cached_bytes: Figure
    streamed_bytes: Figure
    output_bytes: Figure | None = None  # What the Edge TPU sends back, with its padding.
    latency: tuple[LatencyEstimate, ...] = ()  # The chosen host comes first.
    layers: tuple[LayerCost, ...] = ()
    savings: tuple[Saving, ...] = ()
    tail: TailWork | None = None


class Port(Record):
    """An input or an output. An open dimension is -1."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    scale: float | None = None
    zero_point: int | None = None


class Prediction(Mapping):
    provenance: Literal["predicted"] = "predicted"
    cost: Cost


class ModelInspection(Prediction):
    """The prediction for the file as it is and, if it computes in float, for the int8 model that it would become."""

    kind: Literal["model"] = "model"
    size_bytes: int
    quantization: Literal["full", "partial", "none"]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    float_tensors: tuple[str, ...] = ()  # Every activation that is float, the inputs and outputs among them.
    weights_only: bool = False  # It computes in float, on weights that are stored in 8 bits.
    board_problems: tuple[str, ...] = ()
    once_quantized: Prediction | None = None


class CpuOperator(Record):
    index: int
    kind: str
    layer: str
    expected_on_cpu: bool


class CompiledInspection(Record):
    kind: Literal["compiled"] = "compiled"
    provenance: Literal["compiler"] = "compiler"
    size_bytes: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    min_runtime_version: int
    subgraphs: int
    cached_bytes: Figure
    streamed_bytes: Figure
    instruction_bytes: Figure
    scratch_bytes: Figure
    caching_tokens: tuple[str, ...]
    cpu_operators: tuple[CpuOperator, ...]
    cpu_op_indices: tuple[int, ...]
    unknown_op_indices: tuple[int, ...] = ()
    board_problems: tuple[str, ...] = ()
