"""Goes through a model's nodes in order, and computes or translates each.

It goes on past a node that it has to refuse, so that one message can name them all.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.importers.onnx.constants import constant, dtype_of, folded
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import HANDLERS, translate
from edgetpu_pipeline.importers.onnx.interface import EXPORT_AGAIN, names_read
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError, domain_of, layer_of
from edgetpu_pipeline.importers.onnx.refusals import Refusal

# What NumPy and onnx raise for shapes, types and attributes that do not fit together.
_MISFITS = (ValueError, TypeError, LookupError, ArithmeticError, AssertionError, AttributeError, RuntimeError)
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")


class Walk:
    """`values` holds a tensor for each name so far, but for those whose shape is unknown since a refusal."""

    def __init__(self, opsets: Mapping[str, int], wanted: Iterable[str]) -> None:
        self.values: dict[str, Tensor] = {}
        self.operators: list[Operator] = []
        self.refusals: list[Refusal] = []
        self._opsets = opsets
        self._wanted = set(wanted)
        self._unknown_constants: set[str] = set()

    def run(self, graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
        self._wanted.update(name for node in nodes for name in names_read(node))
        for tensor in graph.initializer:
            if tensor.name in self._wanted:
                self.values[tensor.name] = _weights(tensor)
        for node in nodes:
            if all(name in self.values for name in names_read(node)):
                self._visit(node)
            else:
                self._visit_unseen(node)

    def _visit(self, proto: onnx.NodeProto) -> None:
        try:
            results = self._results(proto)
            if unmade := [name for name in proto.output[len(results) :] if name and name in self._wanted]:
                raise UnsupportedError(f"is asked for its optional result {unmade[0]!r}")
        except UnsupportedError as error:
            self.refusals.append(Refusal(proto, str(error)))
            results = self._stand_ins(proto)
        except _MISFITS as error:
            if not self.refusals:
                raise self._misfit_error(proto, error) from error
            results = ()
        self.values.update((name, tensor) for name, tensor in zip(proto.output, results, strict=False) if name)

    def _results(self, proto: onnx.NodeProto) -> Sequence[Tensor]:
        domain = domain_of(proto)
        node = Node.of(proto, self._opsets.get(domain, 1), tuple(self.values.get(name) for name in proto.input))
        if node.kind in _RANDOM:
            raise UnsupportedError("draws random numbers, as in training")
        if node.kind == "If":
            return self._branch(node)
        known = {name: self.values[name] for name in names_read(proto)}
        handler = HANDLERS.get((domain, node.kind))
        if all(tensor.is_constant for tensor in known.values()) and (handler is None or handler.folds):
            return folded(proto, self._opsets, known)
        new = Emitter(layer_of(proto))
        results = translate(node, new)
        self.operators += new.operators
        return results

    def _branch(self, node: Node) -> list[Tensor]:
        branch = node.required("then_branch" if node.constant(0, "condition").item() else "else_branch")
        self._wanted.update(value.name for value in branch.output)
        self.run(branch, branch.node)
        results = [self.values.get(value.name) for value in branch.output]
        return [tensor for tensor in results if tensor] if all(results) else []

    def _visit_unseen(self, proto: onnx.NodeProto) -> None:
        """With no shapes, all that can be told is whether the operator is known, or would be folded."""
        read = {name: self.values.get(name) for name in names_read(proto)}
        constant = all(
            tensor.is_constant if tensor else name in self._unknown_constants for name, tensor in read.items()
        )
        if constant or proto.op_type in ("Shape", "Size"):
            self._unknown_constants.update(proto.output)
        elif (domain_of(proto), proto.op_type) not in HANDLERS and proto.op_type != "If":
            self.refusals.append(Refusal(proto, ""))

    def _stand_ins(self, proto: onnx.NodeProto) -> list[Tensor]:
        """Tensors with the shapes of a refused node's results, as far as onnx can infer them."""
        inputs = {name: self.values[name] for name in proto.input if name}
        types = {name: _type_of(tensor) for name, tensor in inputs.items()}
        data = {name: onnx.numpy_helper.from_array(t.values) for name, t in inputs.items() if t.is_constant}
        try:
            schema = onnx.defs.get_schema(proto.op_type, self._opsets.get(domain_of(proto), 1), domain_of(proto))
            inferred = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
        except Exception:  # onnx has an error class for each check, and any of them leaves the shapes unknown.
            return []
        results = []
        for name in proto.output:
            found = inferred.get(name, onnx.TypeProto()).tensor_type
            shape = tuple(axis.dim_value for axis in found.shape.dim)
            if not found.HasField("shape") or not all(shape):
                break
            results.append(Tensor(name, shape, dtype_of(found.elem_type).replace("int64", "int32")))
        return results

    def _misfit_error(self, proto: onnx.NodeProto, error: Exception) -> InputError:
        shapes = " and ".join(str(list(self.values[name].shape)) for name in proto.input if name) or "no inputs"
        return InputError(
            f"{proto.op_type} in {layer_of(proto)} cannot work on {shapes}: {' '.join(str(error).split())[:200]}.",
            "If you gave --input-shape, check it: an export often holds the size and the batch that it was made with. "
            "Otherwise the file is faulty, so export it again.",
        )


def _weights(tensor: onnx.TensorProto) -> Tensor:
    try:
        return constant(tensor.name, onnx.numpy_helper.to_array(tensor))
    except (*_MISFITS, OSError, onnx.checker.ValidationError) as error:
        raise InputError(f"The weights {tensor.name!r} are damaged: {error}.", EXPORT_AGAIN) from error


def _type_of(tensor: Tensor) -> onnx.TypeProto:
    dtype = "int64" if tensor.dtype == "int32" and not tensor.is_constant else tensor.dtype
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), tensor.shape)
