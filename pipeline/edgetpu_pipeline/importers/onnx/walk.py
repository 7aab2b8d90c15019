"""Goes through a model's nodes in order, and computes or translates each.

It goes on past a node that it has to refuse, so that one message can name them all.
"""

from collections.abc import Iterable, Mapping, Sequence

import onnx

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.importers.onnx.constants import constant, folded
from edgetpu_pipeline.importers.onnx.definitions import definition, is_defined, stand_ins
from edgetpu_pipeline.importers.onnx.emitter import Emitter, Notes
from edgetpu_pipeline.importers.onnx.handlers import HANDLERS, translate
from edgetpu_pipeline.importers.onnx.interface import EXPORT_AGAIN, names_read, opsets_of
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError, domain_of, layer_of
from edgetpu_pipeline.importers.onnx.refusals import Refusal
from edgetpu_pipeline.support import limits

# What NumPy and onnx raise for shapes, types and attributes that do not fit together.
_INVALID_NODE_ERRORS = (
    *(ValueError, TypeError, LookupError, ArithmeticError, AssertionError, AttributeError, RuntimeError, OSError),
    *(MemoryError, onnx.checker.ValidationError),
)
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
_GROWING = ("ConstantOfShape", "Expand", "Tile", "Range", "Pad", "Resize", "Upsample", "OneHot")


class Walk:
    """`values` holds a tensor for each name so far, but for those whose shape is unknown since a refusal."""

    def __init__(self, opsets: Mapping[str, int], wanted: Iterable[str], layer: str = "") -> None:
        self.values: dict[str, Tensor] = {}
        self.operators: list[Operator] = []
        self.refusals: list[Refusal] = []
        self._opsets = opsets
        self._wanted = set(wanted)
        self._layer = layer
        self._unknown_constants: set[str] = set()
        self._notes = Notes()

    def run(self, graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
        self._wanted.update(name for node in nodes for name in names_read(node))
        for tensor in graph.initializer:
            if tensor.name in self._wanted:
                self.values[tensor.name] = _weights(tensor)
        for node in nodes:
            if all(name in self.values for name in names_read(node)):
                self._visit(node, {name: self.values[name] for name in names_read(node)})
            else:
                self._visit_unseen(node)

    def _visit(self, proto: onnx.NodeProto, known: Mapping[str, Tensor]) -> None:
        try:
            results = self._results(proto, known)
            if unmade := [name for name in proto.output[len(results) :] if name and name in self._wanted]:
                raise UnsupportedError(f"is asked for its optional result {unmade[0]!r}")
        except UnsupportedError as error:
            self.refusals.append(Refusal(proto, str(error)))
            results = stand_ins(proto, self._opsets, known)
        except _INVALID_NODE_ERRORS as error:
            if not self.refusals:
                raise _invalid_node_error(proto, self._layer or layer_of(proto), known, error) from error
            results = ()
        for name, tensor in zip(proto.output, results, strict=False):
            limits.check_shape(tensor.shape, f"The tensor {name!r}")
            if name:
                self.values[name] = tensor

    def _results(self, proto: onnx.NodeProto, known: Mapping[str, Tensor]) -> Sequence[Tensor]:
        node = Node.of(proto, self._opsets.get(domain_of(proto), 1), tuple(map(known.get, proto.input)))
        if node.kind in _RANDOM:
            raise UnsupportedError("draws random numbers, as in training")
        if node.kind in ("Loop", "Scan"):
            raise UnsupportedError("is a loop: export it unrolled, or export one step")
        if node.kind == "If":
            return self._branch(node, known)
        handler = HANDLERS.get((node.domain, node.kind))
        if all(tensor.is_constant for tensor in known.values()) and (handler is None or handler.folds):
            return self._folded(proto, known)
        if handler is None and is_defined(proto, self._opsets):
            return self._by_definition(proto, known)
        new = Emitter(self._layer or layer_of(proto), self._notes)
        translated = translate(node, new)
        self.operators += new.operators
        limits.OPERATORS.check(len(self.operators), "The model")
        return translated

    def _folded(self, proto: onnx.NodeProto, known: Mapping[str, Tensor]) -> list[Tensor]:
        if proto.op_type in _GROWING:
            for result in stand_ins(proto, self._opsets, known):
                limits.check_shape(result.shape, f"The tensor {result.name!r}")
        return folded(proto, self._opsets, known)

    def _by_definition(self, proto: onnx.NodeProto, known: Mapping[str, Tensor]) -> list[Tensor]:
        model, outputs = definition(proto, self._opsets, known), list(filter(None, proto.output))
        inner = Walk(opsets_of(model), outputs, self._layer or layer_of(proto))
        results = dict(zip(outputs, self._descend(inner, model.graph, known, outputs), strict=True))
        return [results[name] if name else Tensor("absent", ()) for name in proto.output]

    def _branch(self, node: Node, known: Mapping[str, Tensor]) -> list[Tensor]:
        branch = node.required("then_branch" if node.constant(0, "condition").item() else "else_branch")
        outputs = [value.name for value in branch.output]
        return self._descend(Walk(self._opsets, outputs, self._layer), branch, known, outputs)

    def _descend(
        self, inner: "Walk", graph: onnx.GraphProto, known: Mapping[str, Tensor], outputs: Sequence[str]
    ) -> list[Tensor]:
        """The outputs of a graph that stands for one node."""
        inner.values.update(known)
        inner._notes = self._notes
        inner.run(graph, graph.node)
        if inner.refusals:
            held = dict.fromkeys(node.op_type + (f", which {why}" if why else "") for node, why in inner.refusals)
            raise UnsupportedError(f"holds {'; '.join(held)}")
        self.operators += inner.operators
        return [inner.values[name] for name in outputs]

    def _visit_unseen(self, proto: onnx.NodeProto) -> None:
        """With no shapes, all that can be told is whether the operator is known, or would be folded."""
        read = {name: self.values.get(name) for name in names_read(proto)}
        folds = all(tensor.is_constant if tensor else name in self._unknown_constants for name, tensor in read.items())
        is_known = (domain_of(proto), proto.op_type) in HANDLERS or is_defined(proto, self._opsets)
        if folds or proto.op_type in ("Shape", "Size"):
            self._unknown_constants.update(proto.output)
        elif not is_known and proto.op_type != "If":
            self.refusals.append(Refusal(proto, ""))


def _weights(tensor: onnx.TensorProto) -> Tensor:
    limits.check_shape(tensor.dims, f"The tensor {tensor.name!r}")
    try:
        return constant(tensor.name, onnx.numpy_helper.to_array(tensor))
    except _INVALID_NODE_ERRORS as error:
        raise InputError(f"The weights {tensor.name!r} are damaged: {error}.", EXPORT_AGAIN) from error


def _invalid_node_error(proto: onnx.NodeProto, layer: str, known: Mapping[str, Tensor], error: Exception) -> InputError:
    shapes = " and ".join(str(list(known[name].shape)) for name in proto.input if name) or "no inputs"
    return InputError(
        f"{proto.op_type} in {layer} cannot work on {shapes}: {' '.join(str(error).split())[:200].rstrip('.')}.",
        "If you gave --input-shape, check it: an export often holds the size and the batch that it was made with. "
        "Otherwise the file is faulty, so export it again.",
    )
