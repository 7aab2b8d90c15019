"""Einsum, as transposes around one matrix product for each pair of operands."""

import math
from collections.abc import Sequence

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError
from edgetpu_pipeline.importers.onnx.operators.matrices import product_of

_ELLIPSIS_LABELS = "0123456789"


@handles("Einsum")
def einsum(node: Node, new: Emitter) -> Tensor:
    terms, wanted = _parsed(node.required("equation"), node.operands)
    if any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedError("takes a diagonal")
    x, labels = node.input(0), terms[0]
    for position, (other, term) in enumerate(zip(node.operands[1:], terms[1:], strict=True), start=2):
        x, labels = _contracted(x, labels, other, term, "".join((wanted, *terms[position:])), new)
    x, labels = _summed(x, labels, wanted, new)
    return new.permuted(x, [labels.index(label) for label in wanted])


def _parsed(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """One label for each axis of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, longest = [], ""
    for term, operand in zip(left.split(","), operands, strict=True):
        skipped = _ELLIPSIS_LABELS[: operand.rank - len(term.replace("...", ""))][::-1] if "..." in term else ""
        terms.append(term.replace("...", skipped))
        longest = max(longest, skipped, key=len)
        if len(terms[-1]) != operand.rank:
            raise ValueError(f"the equation {equation!r} does not fit")
    if not arrow:
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    return terms, right.replace("...", longest)


def _summed(x: Tensor, labels: str, needed: str, new: Emitter) -> tuple[Tensor, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    return new.reduce("SUM", x, axes, keep_dims=False) if axes else x, kept


def _contracted(a: Tensor, left: str, b: Tensor, right: str, needed: str, new: Emitter) -> tuple[Tensor, str]:
    (a, left), (b, right) = _summed(a, left, right + needed, new), _summed(b, right, left + needed, new)
    stack = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))

    def as_matrices(x: Tensor, labels: str, first: list[str], second: list[str]) -> Tensor:
        x = new.permuted(x, [labels.index(label) for label in (*stack, *first, *second)])
        matrix = [math.prod(sizes[label] for label in group) for group in (first, second)]
        return new.shaped(x, (*x.shape[: len(stack)], *matrix))

    y = product_of(as_matrices(a, left, rows, inner), as_matrices(b, right, inner, columns), new)
    shape = (*y.shape[:-2], *(sizes[label] for label in (*rows, *columns)))
    return new.shaped(y, shape), "".join((*stack, *rows, *columns))
