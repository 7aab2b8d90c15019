"""Runs a model on the CPU. This is native code: on a user's model, use it inside `isolation.isolated`."""

import os
import threading
from collections.abc import Sequence
from typing import Literal

import numpy as np
from ai_edge_litert import interpreter as litert

from edgetpu_pipeline.graph.kinds import RESHAPING
from edgetpu_pipeline.graph.model import Graph
from edgetpu_pipeline.graph.reader import read_graph
from edgetpu_pipeline.graph.tensor import Tensor
from edgetpu_pipeline.graph.writer import write_graph

Kernels = Literal["xnnpack", "builtin", "reference"]

_RESOLVERS = {
    "xnnpack": litert.OpResolverType.AUTO,
    "builtin": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": litert.OpResolverType.BUILTIN_REF,
}
_SHARING_MEMORY = (*RESHAPING, "BITCAST")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Interpreter:
    """Takes and gives arrays in the tensors' own types, by position. Each run starts from a clean state."""

    def __init__(self, model: Graph | bytes, kernels: Kernels = "xnnpack", threads: int = 1) -> None:
        try:
            self._native, shown = _prepared(model, kernels, threads)
        except RuntimeError:
            if kernels != "xnnpack":
                raise
            # XNNPACK refuses some valid models outright, such as those with extreme ratios of scales.
            self._native, shown = _prepared(model, "builtin", threads)
        # The public accessors describe each tensor in full, which is slow when there are hundreds.
        self._inputs = self._native._interpreter.InputIndices().tolist()
        self._outputs = self._native._interpreter.OutputIndices().tolist()[shown]

    def __call__(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        self._invoke(inputs)
        return tuple(self._native.get_tensor(index) for index in self._outputs)

    def views(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """The outputs without a copy. Let go of them all before the next run, or it raises an error."""
        self._invoke(inputs)
        return tuple(self._native.tensor(index)() for index in self._outputs)

    def _invoke(self, inputs: Sequence[np.ndarray]) -> None:
        self._native.reset_all_variables()
        for index, values in zip(self._inputs, inputs, strict=True):
            self._native.set_tensor(index, values)
        self._native.invoke()


class PerThread(threading.local):
    """An interpreter for each thread that asks. Samples in parallel use the cores better than kernels in parallel."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._interpreter: Interpreter | None = None

    @property
    def interpreter(self) -> Interpreter:
        self._interpreter = self._interpreter or Interpreter(self._model)
        return self._interpreter


def _prepared(model: Graph | bytes, kernels: Kernels, threads: int) -> tuple[litert.Interpreter, slice]:
    """The interpreter, and which of its outputs are the model's own."""
    shown = slice(None)
    if kernels != "xnnpack":
        graph = model if isinstance(model, Graph) else read_graph(model)
        if views := _views_of_live_tensors(graph):
            model, shown = graph.but(outputs=(*graph.outputs, *views)), slice(len(graph.outputs))
    content = write_graph(model) if isinstance(model, Graph) else model
    native = litert.Interpreter(
        model_content=content, num_threads=threads, experimental_op_resolver_type=_RESOLVERS[kernels]
    )
    native.allocate_tensors()
    return native, shown


def _views_of_live_tensors(graph: Graph) -> list[Tensor]:
    """LiteRT's own kernels may work in place on a reshape's result, and so overwrite its input while that is still
    to be read. As outputs, such results get memory of their own. The board's runtime never works in place."""
    views = []
    for op in graph.operators:
        if op.kind in _SHARING_MEMORY and op.computed_inputs and not graph.sole_consumer(op.computed_inputs[0]):
            results = (result for reader in graph.consumers(op.output) for result in reader.outputs)
            if any(result.size == op.output.size for result in results):
                views.append(op.output)
    return [view for view in views if view not in graph.outputs]
