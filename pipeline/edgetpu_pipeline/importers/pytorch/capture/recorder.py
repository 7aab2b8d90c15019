"""Records the operators that depend on a model's inputs, as it runs. All else is computed, and becomes constants."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils._pytree import tree_map_only

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.interface import choose_outputs
from edgetpu_pipeline.importers.pytorch.capture import rounding
from edgetpu_pipeline.importers.pytorch.capture.float_twins import float_twin, is_exportable, pure_form, pure_name
from edgetpu_pipeline.importers.pytorch.capture.memory import Memory, Value, geometry_of, storage_of, tensors_in
from edgetpu_pipeline.importers.pytorch.capture.quantized_twins import quantized_twin
from edgetpu_pipeline.importers.pytorch.capture.rounding import Grid
from edgetpu_pipeline.importers.pytorch.loading.inference import Interceptor
from edgetpu_pipeline.importers.pytorch.loading.model import Model
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins

_READS_VALUES = {"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"}
_READS_ONLY_THE_SHAPE = {
    *("zeros_like", "ones_like", "full_like", "empty_like"),
    *("new_zeros", "new_ones", "new_full", "new_empty"),
}
_FAKE_QUANTIZATION = ("fake_quantize_per", "_fake_quantize_learnable", "fused_moving_avg_obs_fake_quant")
_DECOMPOSED = ("quantize_per_tensor", "quantize_per_channel", "dequantize_per_tensor", "dequantize_per_channel")


@dataclass(frozen=True)
class Recording:
    """A step's `meta` has its `origin`, and `unsupported` if ONNX cannot say it."""

    graph: Graph
    used_inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def record(model: Model, wanted_outputs: Sequence[str]) -> Recording:
    recorder = _Recorder(model.origins)
    inputs = {name: example.clone() for name, example in model.examples.items()}
    placeholders = {name: recorder.graph.placeholder("input") for name in inputs}
    for name, tensor in inputs.items():
        recorder.memory.define(tensor, placeholders[name])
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
        self._replacing: list[str] = []  # The operators whose twins are running, outermost first.

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, name = kwargs or {}, pure_name(op)
        self._origins.of_call(args)
        if name == "dequantize" or name.startswith(_FAKE_QUANTIZATION) or _is_decomposed(op):
            return self._record_rounding(op, args, kwargs)
        if name in _READS_ONLY_THE_SHAPE or not any(map(self.memory.varies, tensors_in((args, kwargs)))):
            return self._compute_constant(op, args, kwargs)
        if name in _READS_VALUES:
            raise self._depends_on_values()
        if not any("Tensor" in str(returned.type) for returned in op._schema.returns):
            return op(*args, **kwargs)  # A size, a scale or an assertion.
        values = self._record(op, args, kwargs)  # First, since the operator may write over its input.
        result = op(*args, **kwargs)
        for place, tensor in enumerate(tensors_in(result)):
            self._bind(op, args, tensor, values(place, result))
        return result

    def _record(self, op: Any, args: tuple, kwargs: dict) -> Callable[[int, Any], Value | None]:
        """Returns what gives the value of each of the operator's results, once they are there."""
        twin = _twin(op, args)
        self._replacing.append(f"{op.namespace}::{pure_name(op)}")
        with self:
            stand_in = twin(*args, **kwargs) if twin else NotImplemented
        shown_name = self._replacing[0]
        self._replacing.pop()
        if stand_in is not NotImplemented:
            values = [self.memory.read(tensor) for tensor in tensors_in(stand_in)]
            return lambda place, _: values[place] if place < len(values) else None
        arguments, keywords = tree_map_only(Tensor, self.memory.read, (args, kwargs))
        node = self._emit(pure_form(op), *arguments, **keywords)
        if not is_exportable(op) or op.namespace == "quantized":
            node.meta["unsupported"] = shown_name
        return lambda place, result: node if isinstance(result, Tensor) else self._emit(operator.getitem, node, place)

    def _bind(self, op: Any, args: tuple, tensor: Tensor, value: Value | None) -> None:
        if value is None or not tensor.numel():
            return
        if tensor.is_quantized and isinstance(value, Node):
            value = self._rounded(value, Grid.of_tensor(tensor))
        if _has_written(op, args, tensor):
            self.memory.overwrite(tensor, value)
        else:
            self.memory.define(tensor, value)

    def _compute_constant(self, op: Any, args: tuple, kwargs: dict) -> Any:
        result = op(*args, **kwargs)
        for tensor in tensors_in(result):
            self.memory.note_constant(tensor)
            if "empty" in pure_name(op) and not tensor.is_quantized:
                tensor.zero_()  # The same model has to give the same bytes.
        return result

    def _record_rounding(self, op: Any, args: tuple, kwargs: dict) -> Tensor:
        """Also for constants, since a weight has to arrive as its integers."""
        name, result = pure_name(op), op(*args, **kwargs)
        if any(map(self.memory.varies, tensors_in(args[1:]))):
            raise InputError(
                f"The model {self._place()}finds its scales anew for each input, and the Edge TPU needs fixed ones.",
                "Convert it, or switch its observers off, before you save it. Or give the float model.",
            )
        value = self.memory.read(args[0])
        if name == "dequantize":
            if isinstance(value, Tensor) and value.is_quantized:
                value = self._emit(rounding.dequantize, value.int_repr(), Grid.of_tensor(value))
        elif name.startswith("dequantize"):
            value = self._emit(rounding.dequantize, value, rounding.grid_of_decomposed(name, args))
        elif name.startswith("quantize"):
            if isinstance(value, Node):
                value = self._emit(rounding.quantize, value, rounding.grid_of_decomposed(name, args))
        elif grid := rounding.grid_of_fake_quantization(name, args):
            is_weight = isinstance(value, Tensor)
            value = (
                self._emit(rounding.dequantize, grid.integers(result), grid)
                if is_weight
                else self._rounded(value, grid)
            )
        self.memory.define(result, value)
        return result

    def _rounded(self, value: Value, grid: Grid) -> Node:
        return self._emit(rounding.dequantize, self._emit(rounding.quantize, value, grid), grid)

    def _emit(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Node:
        node = self.graph.create_node("call_function", function, arguments, keywords, name="step")
        node.meta["origin"] = self._origins.path
        return node

    def _place(self) -> str:
        return f"(in {self._origins.path}) " if self._origins.path else ""

    def _depends_on_values(self) -> InputError:
        return InputError(
            f"The model {self._place()}reads a tensor's values in Python, as `if x.sum() > 0` and `x.item()` do. "
            "What it then does depends on the input, and the Edge TPU runs one fixed graph.",
            "Use torch.where, or leave that step out. If the model is only prepared for quantization, convert it.",
        )


def _twin(op: Any, args: tuple) -> Callable[..., Any] | None:
    if op.namespace == "quantized":
        return quantized_twin(pure_name(op))
    if pure_name(op).startswith("quantize_per"):
        return lambda x, *_, **__: x
    if any(tensor.is_quantized for tensor in tensors_in(args)):  # An ordinary operator, such as a pool.
        return lambda *given, **keywords: pure_form(op)(*tree_map_only(Tensor, _in_float, given), **keywords)
    return float_twin(op)


def _in_float(tensor: Tensor) -> Tensor:
    return tensor.dequantize() if tensor.is_quantized else tensor


def _is_decomposed(op: Any) -> bool:
    return op.namespace == "quantized_decomposed" and pure_name(op) in _DECOMPOSED


def _has_written(op: Any, args: tuple, result: Tensor) -> bool:
    if op.namespace == "quantized":  # These take `inplace` as an argument, and their schemas do not tell.
        return any(
            (storage_of(t), geometry_of(t)) == (storage_of(result), geometry_of(result)) for t in tensors_in(args)
        )
    return op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
