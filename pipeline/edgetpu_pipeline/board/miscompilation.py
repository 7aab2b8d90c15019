"""Finds the operator at which a device's outputs differ from the CPU's, by compiling and running prefixes."""

from collections.abc import Callable, Sequence

from edgetpu_pipeline.board import device_parity as parity
from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.edgetpu.compiler.bisect import bisect_prefixes, described
from edgetpu_pipeline.edgetpu.compiler.run import INSTALL_REMEDY, CompilerCall, attempt, find_compiler
from edgetpu_pipeline.graph import Graph, write_graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.progress import announce

SAMPLES = 4
RunOnDevice = Callable[[bytes, Graph, list[Feed]], list[Feed]]  # Takes a compiled file, and what it was made from.


def trace_difference(graph: Graph, feeds: Sequence[Feed], run: RunOnDevice, recipe: Recipe) -> Notice:
    """Bisect a model that has failed the device parity gate as a whole."""
    compiler = find_compiler(recipe.compiler.path)
    if compiler is None:
        message = "The compiler is needed to find the operator at which the device differs from the CPU."
        return Notice(code="difference_not_traced", message=message, remedy=INSTALL_REMEDY)
    settings = recipe.compiler.model_copy(update={"segments": 1, "co_compile": ()})

    def agrees(part: Graph) -> bool | None:
        announce("Looking for the operator at which the device differs from the CPU")
        compiled = attempt(CompilerCall(part, "prefix", settings, compiler.release), compiler, settings.timeout_seconds)
        if compiled.fault:
            return True if compiled.fault.failure == "nothing_mapped" else None
        fed = [tuple(feed[graph.inputs.index(x)] for x in part.inputs) for feed in feeds]
        answers = run(write_graph(compiled.compiled[0]), part, fed)
        work = (write_graph(part), fed, answers, "edgetpu", recipe.gates.max_parity_steps)
        return parity.parity_gate(isolated("Comparing with the CPU", parity.measure_parity, *work)).status != "failed"

    suspects = bisect_prefixes(graph, agrees)
    if len(suspects) > 1:
        message = (
            f"The device differs from the CPU among operators {suspects[0]} to {suspects[-1]}. "
            "The model does not compile when it is cut between them."
        )
        return Notice(code="difference_not_traced", message=message, remedy="`inspect --operators` lists them.")
    return Notice(
        code="miscompiled_operator",
        message=f"The device first differs from the CPU at {described(graph, suspects[0])}.",
        remedy="Replace that layer or change its size, or end the model before it with --outputs. If the first "
        "operator is named, suspect the runtime: libedgetpu and the interpreter have to be a matching pair.",
    )
