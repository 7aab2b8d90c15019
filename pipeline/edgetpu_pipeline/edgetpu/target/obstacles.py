"""What makes the compiler reject a whole file, as far as the file shows it."""

from edgetpu_pipeline.edgetpu.target.checks.tensors import PARAMETER_POSITIONS
from edgetpu_pipeline.edgetpu.target.loadable import load_problems
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, Operator

_SIZED_BY_A_PARAMETER = PARAMETER_POSITIONS.keys() - {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "PRELU"}
_SIZED_AT_RUN_TIME = ("UNIQUE", "WHERE")


def obstacles(graph: Graph, target: Target) -> tuple[str, ...]:
    found = list(load_problems(graph))
    if dynamic := next(filter(_has_dynamic_output, graph.operators), None):
        found.append(f"the shape that {dynamic.kind} gives in {dynamic.origin} is computed at run time")
    if target.compiler_version < 16 and not any(t.is_quantized for op in graph.operators for t in op.outputs):
        found.append(f"compiler {target.compiler_version} takes no float model")
    return tuple(found)


def _has_dynamic_output(op: Operator) -> bool:
    if op.kind not in _SIZED_BY_A_PARAMETER:
        return op.kind in _SIZED_AT_RUN_TIME
    parameters = (op.optional_input(position) for position in PARAMETER_POSITIONS[op.kind])
    return any(tensor and not tensor.is_constant and tensor.dtype in ("int32", "int64") for tensor in parameters)
