"""The start of a model: the operators that come before its first layers, and where their results enter the rest."""

from collections.abc import Collection, Iterable

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.rewrites.region import is_layer


def leading_operators(graph: Graph) -> list[Operator]:
    """The operators that a layer depends on, and that depend on no layer, in order."""
    layers = [op for op in graph.operators if is_layer(op, graph)]
    leading = graph.upstream(tensor for op in layers for tensor in op.outputs) - graph.downstream(layers)
    return [op for op in graph.operators if op in leading]


def readers_of(tensors: Iterable[Tensor], graph: Graph) -> set[Operator]:
    """The operators that depend on any of these tensors."""
    return graph.downstream(op for tensor in tensors for op in graph.consumers(tensor))


def up_to_the_layers(graph: Graph, taken: Collection[Operator], inputs: Iterable[Tensor] = ()) -> set[Operator]:
    """`taken`, and what lies between a layer and their results or `inputs`. Such work is cheap, and exact in float.

    What enlarges a tensor is left out, since the larger tensor would have to be sent to the Edge TPU.
    """
    useful = graph.upstream(y for op in graph.operators if is_layer(op, graph) for y in op.outputs)
    found, known = set(taken), {*inputs, *(tensor for op in taken for tensor in op.outputs)}
    for op in graph.operators:
        operands = op.computed_inputs
        enlarges = sum(y.size for y in op.outputs) > sum(x.size for x in operands)
        if op in useful and known.issuperset(operands) and not (enlarges or is_layer(op, graph)):
            found.add(op)
            known.update(op.outputs)
    return found


def crossing(graph: Graph, taken: Collection[Operator]) -> list[Tensor]:
    """What the rest of the graph needs of the inputs and of `taken`, in the order in which it arises."""
    offered = (*graph.inputs, *(tensor for op in graph.operators if op in taken for tensor in op.outputs))
    return [x for x in offered if x in graph.outputs or any(op not in taken for op in graph.consumers(x))]
