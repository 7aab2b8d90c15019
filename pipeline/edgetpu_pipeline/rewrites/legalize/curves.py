"""Finds an activation function by its values, since converters spell each in many ways.

Around an operator lie others that work on the same one tensor, element by element. They are run on a range of
values, and each result is compared with the function that is sought.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import TYPE_CHANGES
from edgetpu_pipeline.rewrites.arithmetic import ELEMENTWISE, is_real, uniform
from edgetpu_pipeline.rewrites.engine import Draft, Edit

Function = Callable[[np.ndarray], np.ndarray]

_INPUTS = np.linspace(-8, 8, 129, dtype=np.float32)
_TOLERANCE = 0.004  # For each unit of input. Quantized constants are a little off, as is GELU's tanh form.
_MOST_OPERATORS = 40


class Curve(NamedTuple):
    """y is the sum of some functions of x, each times its factor."""

    x: Tensor
    y: Tensor
    factors: tuple[float, ...]

    def edit(self, matched: Operator) -> Edit:
        """An edit that has yet to write y. It keeps the matched operator for any other reader."""
        return Edit(matched) if matched.output is self.y else Edit(matched).add(matched)


def find_curve(op: Operator, graph: Draft, *functions: Function) -> Curve | None:
    """The longest stretch through `op` that computes a weighted sum of `functions`."""
    terms = np.stack([function(_INPUTS.astype(float)) for function in functions], axis=1)
    for x in _sources(op, graph):
        stretch = _stretch(x, graph)
        if op not in stretch or (len(stretch) == 1 and graph.maps(op)):
            continue
        after = Graph((x,), (), tuple(stretch)).downstream([op])
        ends = [each.output for each in reversed(stretch) if each in after and each.output.dtype == x.dtype]
        for y, values in zip(ends, _values(x, ends, stretch), strict=False):
            if np.isfinite(values).all():
                factors = np.linalg.lstsq(terms, values)[0]
                errors = np.abs(terms @ factors - values) / (1 + np.abs(_INPUTS))
                if factors[0] > 0 and errors.max() <= _TOLERANCE * factors[0]:
                    return Curve(x, y, tuple(1.0 if abs(each - 1) < _TOLERANCE else each for each in factors.tolist()))
    return None


def relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0)


def _is_pointwise(op: Operator) -> bool:
    """Whether each element of the result is the same function of the elements in its place."""
    if op.kind not in (*ELEMENTWISE, "SIGN") or any(t.shape != op.output.shape for t in op.computed_inputs):
        return False
    return all(uniform(tensor) is not None for tensor in op.operands if tensor.is_constant)


def _sources(op: Operator, graph: Draft) -> list[Tensor]:
    """The tensors that an activation function around `op` might start from, farthest first."""
    sources: list[Tensor] = []
    step: Operator | None = op
    while step and step.computed_inputs and _is_pointwise(step) and len(sources) < _MOST_OPERATORS:
        sources.append(step.computed_inputs[0])
        step = graph.producer(sources[-1])
    return [tensor for tensor in reversed(sources) if is_real(tensor)]


def _stretch(x: Tensor, graph: Draft) -> list[Operator]:
    """The pointwise operators that depend on `x` and on nothing else, in an order that can be run."""
    operators: list[Operator] = []
    known = [x]
    for tensor in known:
        for op in graph.consumers(tensor):
            ready = op not in operators and all(operand in known for operand in op.computed_inputs)
            if ready and _is_pointwise(op) and len(operators) < _MOST_OPERATORS:
                operators.append(op)
                known.append(op.output)
    return operators


def _values(x: Tensor, ends: Sequence[Tensor], operators: Sequence[Operator]) -> Sequence[np.ndarray]:
    """What `ends` are for a range of x, in float, whatever the graph's own types."""
    operators = [op.but(kind="CAST", options={}) if op.kind in TYPE_CHANGES else op for op in operators]
    part = Graph((x,), tuple(ends), tuple(op.but(version=1) for op in operators))
    floats = {}
    for tensor in part.tensors:
        dtype = "float32" if is_real(tensor) else tensor.dtype
        data = np.full(_INPUTS.shape, uniform(tensor), dtype) if tensor.is_constant else None
        floats[tensor] = Tensor(tensor.name, _INPUTS.shape, dtype, data=data)
    try:
        return Interpreter(part.substitute(floats), "builtin")([_INPUTS])
    except (RuntimeError, ValueError):
        return ()
