"""The form check: a model is full-integer and static, the compiler can load it, and it runs."""

from collections.abc import Iterator

import numpy as np

from edgetpu_pipeline.edgetpu.target.obstacles import obstacles
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.records.base import Figure, Gate
from edgetpu_pipeline.stages.state import Build
from edgetpu_pipeline.support.isolation import isolated

_MOST_NAMED = 3


def verify(build: Build) -> None:
    """Each strategy has checked its own result, but the consumer and the compiler's retries may have edited that."""
    shipped = build.compiled.graph
    if shipped is build.model.body:
        build.problems = build.model.problems
        return
    stopped = isolated("Checking the shipped model", run_problem, shipped)
    build.problems = (*form_problems(shipped, build.target, build.delivery.tail_operators), *filter(None, [stopped]))


def form_problems(graph: Graph, target: Target, tail_operators: int = 0) -> tuple[str, ...]:
    """Why this is no full-integer, static model that the compiler loads and old runtimes compute rightly.

    The last `tail_operators` are an inline tail, which is float by design.
    """
    body = graph.operators[: len(graph.operators) - tail_operators]
    operators = [*body, *(op for subgraph in graph.envelope.subgraphs for op in subgraph.operators)]
    faults = {
        "needs TensorFlow's own kernels (Flex)": [op for op in operators if op.label.startswith("Flex")],
        "works on float tensors": [op for op in operators if _works_on_floats(op)],
        "has one scale for each unit, which 2021 runtimes misread": [op for op in operators if _per_channel_dense(op)],
        "can be wholly wrong in 8 bits on TFLite 2.5, so it belongs in the tail, or outside the model": [
            op for op in operators if op.kind == "LOG_SOFTMAX" and op.output.is_quantized
        ],
    }
    return (*(line for fault, ops in faults.items() for line in _named(ops, fault)), *obstacles(graph, target))


def run_problem(graph: Graph) -> str | None:
    """Why the model does not run, on the kernels that check the most."""
    try:
        Interpreter(graph, "builtin")([np.zeros(tensor.shape, tensor.dtype) for tensor in graph.inputs])
    except (RuntimeError, ValueError) as error:
        return f"it does not run: {' '.join(str(error).split())}"
    return None


def full_integer_gate(problems: tuple[str, ...]) -> Gate:
    """Fails when no strategy succeeded, and the model that came nearest is written for inspection."""
    return Gate(
        name="full_integer",
        status="failed" if problems else "passed",
        figure=Figure(value=len(problems), unit="faults", provenance="cpu"),
        limit=0,
        message=f"{'; '.join(problems)}." if problems else "Integers only, static shapes, and it runs.",
        remedy="Replace the layer that the full-integer gate names, or end the model before it." if problems else "",
    )


def _works_on_floats(op: Operator) -> bool:
    return any(tensor.is_float for tensor in (*op.operands, *op.outputs))


def _per_channel_dense(op: Operator) -> bool:
    return op.kind == "FULLY_CONNECTED" and bool((weights := op.input(1).quantization) and weights.per_channel)


def _named(operators: list[Operator], fault: str) -> Iterator[str]:
    # The conversions around a float operator are only its symptom.
    culprits = [op for op in operators if op.kind not in ("QUANTIZE", "DEQUANTIZE")] or operators
    for op in culprits[:_MOST_NAMED]:
        yield f"{op.label} in {op.origin} {fault}"
    if len(culprits) > _MOST_NAMED:
        yield f"each of {len(culprits) - _MOST_NAMED} more operators {fault}"
