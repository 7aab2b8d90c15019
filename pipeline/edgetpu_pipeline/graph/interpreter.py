"""Runs a model on the CPU. This is native code: on a user's model, use it inside `isolation.isolated`."""

import os
from collections.abc import Sequence
from typing import Literal

import numpy as np
from ai_edge_litert import interpreter as litert

from edgetpu_pipeline.graph.model import Graph
from edgetpu_pipeline.graph.writer import write_graph

Kernels = Literal["xnnpack", "builtin", "reference"]

_RESOLVERS = {
    "xnnpack": litert.OpResolverType.AUTO,
    "builtin": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": litert.OpResolverType.BUILTIN_REF,
}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Interpreter:
    """Takes and gives arrays in the tensors' own types, by position. Each run starts from a clean state."""

    def __init__(self, model: Graph | bytes, kernels: Kernels = "xnnpack", threads: int = 1) -> None:
        content = write_graph(model) if isinstance(model, Graph) else model
        try:
            self._native = _prepared(content, kernels, threads)
        except RuntimeError:
            if kernels != "xnnpack":
                raise
            # XNNPACK refuses some valid models outright, such as those with extreme ratios of scales.
            self._native = _prepared(content, "builtin", threads)
        # The public accessors describe each tensor in full, which is slow when there are hundreds.
        self._inputs = self._native._interpreter.InputIndices().tolist()
        self._outputs = self._native._interpreter.OutputIndices().tolist()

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


def _prepared(content: bytes, kernels: Kernels, threads: int) -> litert.Interpreter:
    native = litert.Interpreter(
        model_content=content, num_threads=threads, experimental_op_resolver_type=_RESOLVERS[kernels]
    )
    native.allocate_tensors()
    return native
