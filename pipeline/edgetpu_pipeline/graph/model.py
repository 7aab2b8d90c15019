"""Operators and graphs. All are frozen: an edit returns a new graph that shares what did not change."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.tensor import Tensor

_DATA_POSITIONS = {"SPLIT": 1, "TRANSPOSE_CONV": 2, "SELECT": 1, "SELECT_V2": 1}


@dataclass(frozen=True, eq=False)
class Operator:
    """One operation, in TFLite's vocabulary.

    `kind` is the builtin's name, such as "CONV_2D". `options` has the schema's fields in snake case, with paddings,
    activations and types as names. `origin` is the source layer, which every rewrite hands on.
    """

    kind: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    origin: str = ""
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes = field(default=b"", repr=False)
    intermediates: tuple[Tensor, ...] = ()
    mutating_inputs: tuple[bool, ...] = ()

    @property
    def label(self) -> str:
        """The kind, or a custom operator's own name."""
        return self.custom_code or self.kind

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def activation(self) -> str:
        return self.options.get("fused_activation_function", "NONE")

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """The inputs that are present."""
        return tuple(tensor for tensor in self.inputs if tensor is not None)

    @property
    def computed_inputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.operands if not tensor.is_constant)

    @property
    def data_input(self) -> Tensor:
        """The operand that holds the values, as opposed to an axis, a shape or a condition."""
        return self.input(_DATA_POSITIONS.get(self.kind, 0))

    @property
    def bias_position(self) -> int:
        """Where a layer takes its bias. Its weights are always input 1."""
        return 3 if self.kind == "TRANSPOSE_CONV" else 2

    @property
    def bias(self) -> Tensor | None:
        return self.optional_input(self.bias_position) if self.kind in WEIGHTED else None

    @property
    def channel_axis(self) -> int:
        """The axis of a layer's weights that runs over its output channels."""
        return 3 if self.kind == "DEPTHWISE_CONV_2D" else 0

    def input(self, position: int) -> Tensor:
        tensor = self.inputs[position]
        assert tensor is not None, f"{self.kind} has no input {position}"
        return tensor

    def optional_input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def but(self, **changes: Any) -> "Operator":
        return replace(self, **changes)

    def with_options(self, **options: Any) -> "Operator":
        return replace(self, options={**self.options, **options})

    def with_input(self, position: int, tensor: Tensor | None) -> "Operator":
        return replace(self, inputs=(*self.inputs[:position], tensor, *self.inputs[position + 1 :]))

    def with_bias(self, bias: Tensor | None) -> "Operator":
        return self.with_input(self.bias_position, bias)

    def substitute(self, tensors: Mapping[Tensor, Tensor]) -> "Operator":
        if not any(tensor in tensors for tensor in (*self.inputs, *self.outputs, *self.intermediates)):
            return self
        return replace(
            self,
            inputs=tuple(tensor and tensors.get(tensor, tensor) for tensor in self.inputs),
            outputs=tuple(tensors.get(tensor, tensor) for tensor in self.outputs),
            intermediates=tuple(tensors.get(tensor, tensor) for tensor in self.intermediates),
        )


@dataclass(frozen=True)
class Signature:
    """Public names for a subgraph's inputs and outputs, as pairs of public name and tensor name.

    Going by tensor name lets a signature outlive edits. The writer drops pairs that no longer match,
    and lists a new input or output under its tensor's name.
    """

    key: str = "serving_default"
    inputs: tuple[tuple[str, str], ...] = ()
    outputs: tuple[tuple[str, str], ...] = ()
    subgraph: int = 0


@dataclass(frozen=True)
class Envelope:
    """What a file holds besides its main graph. `archive` is the zip of labels and the like that may trail it."""

    description: str = ""
    signatures: tuple[Signature, ...] = ()
    metadata: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    subgraphs: tuple["Graph", ...] = ()
    archive: bytes = field(default=b"", repr=False)
    unused_codes: tuple[tuple[str, str | None, int], ...] = ()  # kind, custom code, version


@dataclass(frozen=True, eq=False)
class Graph:
    """Operators in an order that can be executed."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    name: str = "main"
    envelope: Envelope = Envelope()
    unused_tensors: tuple[Tensor, ...] = ()

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """Every tensor, in the order in which the writer numbers them."""
        used = (t for op in self.operators for t in (*op.operands, *op.outputs, *op.intermediates))
        return tuple(dict.fromkeys((*self.inputs, *used, *self.outputs, *self.unused_tensors)))

    @cached_property
    def _producers(self) -> dict[Tensor, Operator]:
        return {tensor: op for op in self.operators for tensor in op.outputs}

    @cached_property
    def _consumers(self) -> dict[Tensor, tuple[Operator, ...]]:
        consumers = defaultdict(list)
        for op in self.operators:
            for tensor in dict.fromkeys(op.operands):
                consumers[tensor].append(op)
        return {tensor: tuple(ops) for tensor, ops in consumers.items()}

    def producer(self, tensor: Tensor) -> Operator | None:
        return self._producers.get(tensor)

    def consumers(self, tensor: Tensor) -> tuple[Operator, ...]:
        return self._consumers.get(tensor, ())

    def sole_consumer(self, tensor: Tensor) -> Operator | None:
        """The one operator that reads `tensor`, if nothing else does and it is no output."""
        consumers = self.consumers(tensor)
        return consumers[0] if len(consumers) == 1 and tensor not in self.outputs else None

    def upstream(self, tensors: Iterable[Tensor], stop: Iterable[Tensor] = ()) -> set[Operator]:
        """The operators needed to compute `tensors`, given those in `stop`."""
        known, pending, found = set(stop), list(tensors), set()
        while pending:
            tensor = pending.pop()
            if tensor not in known and (op := self.producer(tensor)) and op not in found:
                found.add(op)
                pending.extend(op.operands)
        return found

    def downstream(self, operators: Iterable[Operator]) -> set[Operator]:
        """`operators`, and all that depend on them."""
        pending, found = list(operators), set()
        while pending:
            if (op := pending.pop()) not in found:
                found.add(op)
                pending.extend(consumer for tensor in op.outputs for consumer in self.consumers(tensor))
        return found

    def but(self, **changes: Any) -> "Graph":
        return replace(self, **changes)

    def substitute(self, tensors: Mapping[Tensor, Tensor]) -> "Graph":
        """Put new tensors in the place of old ones, wherever they are read or written."""
        return self.but(
            inputs=tuple(tensors.get(tensor, tensor) for tensor in self.inputs),
            outputs=tuple(tensors.get(tensor, tensor) for tensor in self.outputs),
            operators=tuple(op.substitute(tensors) for op in self.operators),
        )

    def splice(self, replacements: Mapping[Operator, Sequence[Operator]]) -> "Graph":
        """Put each sequence, which may be empty, in the place of its operator."""
        return self.but(operators=tuple(new for op in self.operators for new in replacements.get(op, (op,))))

    def sorted(self) -> "Graph":
        """Move operators ahead of those that read their results, and keep the order otherwise."""
        placed: dict[Operator, None] = {}
        entered = set()
        pending = list(reversed(self.operators))
        while pending:
            op = pending[-1]
            waiting = [p for tensor in op.operands if (p := self.producer(tensor)) and p not in placed]
            if not waiting:
                placed.setdefault(pending.pop())
            elif op in entered:
                raise ValueError(f"The graph has a cycle through {op.kind} in {op.origin}")
            else:
                entered.add(op)
                pending.extend(reversed(waiting))
        return self.but(operators=tuple(placed))

    def pruned(self) -> "Graph":
        """Drop the operators that no output needs, and unused tensors and operator codes."""
        effects = [op for op in self.operators if not op.outputs]
        needed = self.upstream((*self.outputs, *(t for op in effects for t in op.operands))).union(effects)
        return self.but(
            operators=tuple(op for op in self.operators if op in needed),
            unused_tensors=(),
            envelope=replace(self.envelope, unused_codes=()),
        )

    def between(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> "Graph":
        """The part of the graph that computes `outputs` from `inputs`."""
        needed = self.upstream(outputs, stop=inputs)
        operators = tuple(op for op in self.operators if op in needed)
        return self.but(inputs=tuple(inputs), outputs=tuple(outputs), operators=operators, unused_tensors=())

    def with_unique_names(self) -> "Graph":
        """Number the tensors whose names repeat. Inputs and outputs have first claim to a name."""
        taken = {tensor.name for tensor in self.tensors}
        claimed: set[str] = set()
        counts: defaultdict[str, int] = defaultdict(int)
        renamed = {}
        for tensor in dict.fromkeys((*self.inputs, *self.outputs, *self.tensors)):
            if tensor.name in claimed:
                name = tensor.name
                while name in taken:
                    counts[tensor.name] += 1
                    name = f"{tensor.name}_{counts[tensor.name]}"
                taken.add(name)
                renamed[tensor] = tensor.but(name=name)
            claimed.add(tensor.name)
        return self.substitute(renamed)

    def public_name(self, tensor: Tensor) -> str:
        """What the signature calls an input or output; without one, the tensor's name."""
        for signature in self.envelope.signatures:
            for public, name in (*signature.inputs, *signature.outputs):
                if signature.subgraph == 0 and name == tensor.name:
                    return public
        return tensor.name

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
