"""Records the operators that depend on a model's inputs, as it runs. All else is computed, and becomes constants."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils._pytree import tree_map_only

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.interface import choose_outputs
from edgetpu_pipeline.importers.pytorch.capture.decompositions import (
    RANDOM,
    float_decomposition,
    is_exportable,
    pure_form,
    pure_name,
)
from edgetpu_pipeline.importers.pytorch.capture.memory import Memory, Value, storage_of, tensors_in
from edgetpu_pipeline.importers.pytorch.capture.quantized_decompositions import quantized_decomposition
from edgetpu_pipeline.importers.pytorch.capture.rounding import QParams, is_rounding, record_rounding, rounded
from edgetpu_pipeline.importers.pytorch.loading.inference import Interceptor
from edgetpu_pipeline.importers.pytorch.loading.model import TorchModel
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins

_READS_VALUES = {"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"}
_FILLINGS = ("zeros", "ones", "full", "empty")
_READS_ONLY_THE_SHAPE = {name for filling in _FILLINGS for name in (f"{filling}_like", f"new_{filling}")}


@dataclass(frozen=True)
class Recording:
    """A step's `meta` has its `origin`, and `unsupported` if ONNX cannot say it."""

    graph: Graph
    used_inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def record(model: TorchModel, wanted_outputs: Sequence[str]) -> Recording:
    recorder = _Recorder(model.origins)
    inputs = {name: example.clone() for name, example in model.examples.items()}
    placeholders = {name: recorder.graph.placeholder("input") for name in inputs}
    for name, tensor in inputs.items():
        recorder.memory.define(tensor, placeholders[name])
    with recorder.guarding("numpy"), recorder.guarding("tolist"):
        outputs = model.run(inputs, recorder)
    names = choose_outputs(list(outputs), wanted_outputs)
    recorder.graph.output(tuple(recorder.memory.read(outputs[name]) for name in names))
    recorder.graph.eliminate_dead_code(lambda node: node.op != "call_function")
    return Recording(recorder.graph, tuple(name for name, node in placeholders.items() if node.users), names)


class _Recorder(Interceptor):
    def __init__(self, origins: Origins) -> None:
        super().__init__()
        self.graph = Graph()
        self.memory = Memory(self._emit)
        self._origins = origins
        self._replacing: list[Any] = []  # The operators whose decompositions are running, outermost first.

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, name = kwargs or {}, pure_name(op)
        self._origins.note_call(args)
        if is_rounding(op):
            return self._round(op, args, kwargs)
        varies = name in RANDOM or any(map(self.memory.varies, tensors_in((args, kwargs))))
        if name in _READS_ONLY_THE_SHAPE or not varies:
            return self._compute_constant(op, args, kwargs)
        if name in _READS_VALUES:
            raise self._depends_on_values()
        if not any("Tensor" in str(returned.type) for returned in op._schema.returns):
            return op(*args, **kwargs)  # A size, a scale or an assertion.
        return self._record(op, args, kwargs)

    @contextmanager
    def guarding(self, method: str) -> Iterator[None]:
        """For a method that hands a tensor's values to Python without calling an operator."""
        original = getattr(Tensor, method)

        def guarded(tensor: Tensor, **options: Any) -> Any:
            if self.memory.varies(tensor):
                raise self._depends_on_values()
            return original(tensor, **options)

        with patch.object(Tensor, method, guarded):
            yield

    def _record(self, op: Any, args: tuple, kwargs: dict) -> Any:
        """An operator is recorded before it runs, since it may write over its input."""
        if (values := self._record_decomposition(op, args, kwargs)) is not None:
            result = op(*args, **kwargs)
        else:
            step = self._record_operator(op, args, kwargs)
            result = op(*args, **kwargs)
            values = self._results_of(step, result)
        # A decomposition may leave out the results that only training needs.
        for tensor, value in zip(tensors_in(result), values, strict=False):
            self._bind(op, args, tensor, value)
        return result

    def _record_decomposition(self, op: Any, args: tuple, kwargs: dict) -> list[Value] | None:
        """The results of other operators that compute the same, where the operator itself will not do."""
        if (decomposition := _decomposition(op, args)) is None:
            return None
        self._replacing.append(op)
        with self:
            result = decomposition(*args, **kwargs)
        self._replacing.pop()
        return None if result is NotImplemented else list(map(self.memory.read, tensors_in(result)))

    def _record_operator(self, op: Any, args: tuple, kwargs: dict) -> Node:
        arguments, keywords = tree_map_only(Tensor, self.memory.read, (args, kwargs))
        step = self._emit(pure_form(op), *arguments, **keywords)
        if not is_exportable(op):
            called = next(iter(self._replacing), op)
            step.meta["unsupported"] = f"{called.namespace}::{pure_name(called)}"
        return step

    def _results_of(self, step: Node, result: Any) -> list[Value]:
        if isinstance(result, Tensor):
            return [step]
        return [self._emit(operator.getitem, step, place) for place, item in enumerate(result) if item is not None]

    def _bind(self, op: Any, args: tuple, tensor: Tensor, value: Value) -> None:
        if not tensor.numel():
            return
        if tensor.is_quantized and isinstance(value, Node):
            value = rounded(self._emit, value, QParams.of_tensor(tensor))
        if _has_written(op, args, tensor):
            self.memory.overwrite(tensor, value)
        else:
            self.memory.define(tensor, value)

    def _compute_constant(self, op: Any, args: tuple, kwargs: dict) -> Any:
        result = op(*args, **kwargs)
        for tensor in tensors_in((args, result)):
            self.memory.note_constant(tensor)
        if "empty" in pure_name(op) and not result.is_quantized:
            result.zero_()  # The same model has to give the same bytes.
        return result

    def _round(self, op: Any, args: tuple, kwargs: dict) -> Tensor:
        if any(map(self.memory.varies, tensors_in(args[1:]))):
            raise InputError(
                f"The model {self._place()}finds its scales anew for each input, and the Edge TPU needs fixed ones.",
                "Convert it, or switch its observers off, before you save it. Or give the float model.",
            )
        value, result = self.memory.read(args[0]), op(*args, **kwargs)
        self.memory.define(result, record_rounding(self._emit, pure_name(op), args, value, result))
        return result

    def _emit(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Node:
        node = self.graph.create_node("call_function", function, arguments, keywords, name="step")
        node.meta["origin"] = self._origins.path
        return node

    def _place(self) -> str:
        return f"(in {self._origins.path}) " if self._origins.path else ""

    def _depends_on_values(self) -> InputError:
        return InputError(
            f"The model {self._place()}reads a tensor's values in Python, as `if x.sum() > 0` and `x.numpy()` do. "
            "What it then does depends on the input, and the Edge TPU runs one fixed graph.",
            "Use torch.where, or leave that step out. If the model is only prepared for quantization, convert it.",
        )


def _decomposition(op: Any, args: tuple) -> Callable[..., Any] | None:
    if op.namespace == "quantized":
        return quantized_decomposition(pure_name(op))
    if pure_name(op).startswith("quantize_per"):
        return lambda x, *_, **__: x
    if any(tensor.is_quantized for tensor in tensors_in(args)):  # An ordinary operator, such as a pool.
        return lambda *given, **keywords: pure_form(op)(*tree_map_only(Tensor, _in_float, given), **keywords)
    return float_decomposition(op)


def _in_float(tensor: Tensor) -> Tensor:
    return tensor.dequantize() if tensor.is_quantized else tensor


def _has_written(op: Any, args: tuple, result: Tensor) -> bool:
    if op.namespace == "quantized":  # These take `inplace` as an argument, and their schemas do not tell.
        return any(storage_of(tensor) == storage_of(result) for tensor in tensors_in(args))
    return op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
