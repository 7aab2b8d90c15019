"""ONNX defines some operators, such as Attention, Mish and Softsign, by others. Those need no handler of their own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.constants import dtype_of
from edgetpu_pipeline.importers.onnx.node import domain_of

_OWN_DOMAIN = "definition"


def is_defined(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    schema = _schema(proto, opsets)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def definition(proto: onnx.NodeProto, opsets: Mapping[str, int], known: Mapping[str, Tensor]) -> onnx.ModelProto:
    """A model of simpler nodes that computes the node's outputs from its inputs."""
    schema = _schema(proto, opsets)
    call = onnx.NodeProto(op_type=proto.op_type, input=proto.input, output=proto.output, attribute=proto.attribute)
    stated = {attribute.name for attribute in proto.attribute}
    defaults = (each.default_value for name, each in schema.attributes.items() if name not in stated)
    call.attribute.extend(default for default in defaults if default.name)
    if schema.has_function:
        function = schema.function_body
    else:
        types = [(_type_of(known[name]) if name else onnx.TypeProto()).SerializeToString() for name in proto.input]
        version = min(schema.context_dependent_function_opset_versions)
        body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
        function = onnx.FunctionProto.FromString(body)
    call.domain = function.domain = _OWN_DOMAIN
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (known, proto.output))
    versions = {**opsets, **{each.domain: each.version for each in function.opset_import}, _OWN_DOMAIN: 1}
    imports = [onnx.helper.make_opsetid(*each) for each in versions.items()]
    graph = onnx.helper.make_graph([call], proto.op_type, inputs, outputs)
    return onnx.inliner.inline_local_functions(
        onnx.helper.make_model(graph, functions=[function], opset_imports=imports)
    )


def stand_ins(proto: onnx.NodeProto, opsets: Mapping[str, int], known: Mapping[str, Tensor]) -> list[Tensor]:
    """Tensors with the shapes of a node's results, as far as onnx can infer them."""
    try:
        types = {name: _type_of(tensor) for name, tensor in known.items()}
        data = {name: onnx.numpy_helper.from_array(each.values) for name, each in known.items() if each.is_constant}
        inferred = onnx.shape_inference.infer_node_outputs(_schema(proto, opsets), proto, types, data)
    except Exception:  # onnx has an error class for each check, and any of them leaves the shapes unknown.
        return []
    results = []
    for name in proto.output:
        found = inferred.get(name, onnx.TypeProto()).tensor_type
        shape = tuple(axis.dim_value for axis in found.shape.dim)
        if not (found.HasField("shape") and found.elem_type and all(shape)):
            break
        results.append(Tensor(name, shape, dtype_of(found.elem_type).replace("int64", "int32")))
    return results


def _schema(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> Any:
    """An OpSchema, whose type stubs lack what is used here, or None for an unknown operator."""
    domain = domain_of(proto)
    try:
        return onnx.defs.get_schema(proto.op_type, opsets.get(domain, 1), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _type_of(tensor: Tensor) -> onnx.TypeProto:
    dtype = "int64" if tensor.dtype == "int32" and not tensor.is_constant else tensor.dtype
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), tensor.shape)
