"""What `inspect` finds in a model. For a log, it is a `CompilerLog`."""

from typing import Literal

from edgetpu_pipeline.records.base import Figure, Record
from edgetpu_pipeline.records.mapping import Cost, Mapping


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
