"""Finds what no later stage could run or repair, and names its layer."""

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.importers.loops import MAX_STEPS
from edgetpu_pipeline.records.base import Notice

WITHOUT_STATE = (
    "If each sample starts afresh, build it with stateful=False and the same weights. "
    "Otherwise make the state an input and an output (initial_state, return_state=True)."
)

_FLEX_PREFIX = "Flex"


def is_flex(op: Operator) -> bool:
    return op.label.startswith(_FLEX_PREFIX)


def check_operators(graph: Graph) -> None:
    operators = [op for subgraph in (graph, *graph.envelope.subgraphs) for op in subgraph.operators]
    layers: dict[str, str] = {}
    for op in operators:
        if is_flex(op):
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
    if writer := next((op for op in graph.operators if op.kind == "ASSIGN_VARIABLE"), None):
        raise InputError(
            f"The model writes to variables as it runs, in {(graph.producer(writer.input(0)) or writer).origin}, "
            "which the Coral's runtime cannot do.",
            f"Export it for inference (training=False). Otherwise that layer is stateful. {WITHOUT_STATE}",
        )


def remaining_loops(graph: Graph) -> tuple[Notice, ...]:
    """A post-processing loop can go to the tail. A loop with float layers in or after it cannot be quantized."""
    notices = []
    for loop in (op for op in graph.operators if op.kind == "WHILE"):
        message = (
            f"The loop in {loop.origin} has over {MAX_STEPS} steps, or a length that depends on the data. "
            "It cannot run on the Edge TPU."
        )
        remedy = "Shorten the sequence, or export one step with its state as an input and an output."
        body = graph.envelope.subgraphs[loop.options["body_subgraph_index"] - 1]
        if any(op.kind in WEIGHTED and op.output.is_float for op in (*body.operators, *graph.downstream([loop]))):
            raise InputError(message, remedy)
        notices.append(Notice(code="loop_not_unrolled", message=message, remedy=remedy))
    return tuple(notices)
