"""Finds what no later stage could run or mend, and names its layer."""

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.importers.loops import MAX_STEPS
from edgetpu_pipeline.records.base import Notice

_FLEX_PREFIX = "Flex"


def check_operators(graph: Graph) -> None:
    operators = [op for subgraph in (graph, *graph.envelope.subgraphs) for op in subgraph.operators]
    layers: dict[str, str] = {}
    for op in operators:
        if op.label.startswith(_FLEX_PREFIX):
            layers.setdefault(op.label.removeprefix(_FLEX_PREFIX), op.origin)
    if random := [layer for kind, layer in layers.items() if "Random" in kind]:
        raise InputError(
            f"The model draws random numbers in {random[0]}, as augmentation does in training.",
            "Export it with training=False, or give its .keras file: Keras 3's export() can leave such layers on.",
        )
    if layers:
        listed = ", ".join(f"{kind} (in {layer})" for kind, layer in layers.items())
        raise InputError(
            f"The model needs TensorFlow operations that TFLite lacks, and that no Coral runtime has (Flex): {listed}.",
            "Replace those layers, move them into your application, or choose outputs before them with --outputs.",
        )
    if any(op.kind == "ASSIGN_VARIABLE" for op in graph.operators):
        raise InputError(
            "The model writes to variables as it runs, which the Coral's runtime cannot do.",
            "Export it for inference (training=False). Make the state of a stateful layer an input and an output.",
        )


def remaining_loops(graph: Graph) -> tuple[Notice, ...]:
    return tuple(
        Notice(
            code="loop_not_unrolled",
            message=f"The loop in {op.origin} has over {MAX_STEPS} steps, or a length that depends on the data. "
            "It cannot run on the Edge TPU.",
            remedy="Shorten the sequence, or export one step with its state as an input and an output.",
        )
        for op in graph.operators
        if op.kind == "WHILE"
    )
