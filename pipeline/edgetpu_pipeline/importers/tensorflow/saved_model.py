"""Prepares a SavedModel by editing its protocol buffer. None of its Python objects is loaded."""

import shutil
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf import saved_model_pb2

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers import protobufs
from edgetpu_pipeline.importers.formats import SAVED_MODEL_FILES
from edgetpu_pipeline.importers.interface import (
    DEFAULT_SIGNATURE,
    choose_inputs,
    choose_outputs,
    choose_signature,
    settle_shapes,
)
from edgetpu_pipeline.importers.tensorflow import protos
from edgetpu_pipeline.importers.tensorflow.prepared import PreparedModel
from edgetpu_pipeline.importers.tensorflow.side_effects import INITIALIZER, check_loading_is_harmless
from edgetpu_pipeline.importers.tensorflow.signature_order import SignatureOrder
from edgetpu_pipeline.importers.wrong_format import damaged
from edgetpu_pipeline.recipe.source import SourceSection


def prepare_saved_model(path: Path, options: SourceSection, folder: Path) -> PreparedModel:
    source = path if path.is_dir() else path.parent
    meta_graph = _read_meta_graph(source)
    key = choose_signature(_signatures(meta_graph), options.signature)
    signature = meta_graph.signature_def[key]
    _check_dense(signature)
    order = SignatureOrder(meta_graph.graph_def, signature, source)
    inputs = choose_inputs(order.inputs(), options.inputs)
    outputs = choose_outputs(order.outputs(), options.outputs)
    output_nodes = tuple(order.producer(name) for name in outputs)

    _fix_inputs(meta_graph, signature, inputs, options)
    for name in set(signature.outputs) - set(outputs):
        del signature.outputs[name]
    _make_only_signature(meta_graph, key)
    _restore_the_variables_in_use(meta_graph)
    meta_graph.ClearField("object_graph_def")
    _drop_unused_functions(meta_graph.graph_def)
    if not options.trust_code:
        check_loading_is_harmless(meta_graph, source)
    protos.write_saved_model(meta_graph, folder)
    _link_weights(source, folder, meta_graph)
    return PreparedModel(folder, key, inputs, outputs, output_nodes)


def _read_meta_graph(source: Path) -> Any:
    file = next(source / name for name in SAVED_MODEL_FILES if (source / name).is_file())
    saved_model = protobufs.parse(file, saved_model_pb2.SavedModel(), "a SavedModel")
    if not saved_model.meta_graphs:
        raise damaged(file, "a SavedModel")
    for graph in saved_model.meta_graphs:
        protos.check_constants(graph.graph_def, file)
    serving = [graph for graph in saved_model.meta_graphs if _signatures(graph)]
    if not serving:
        raise InputError(
            f"The SavedModel {source} has no signature, so it does not say what to compute.",
            "Save it again with model.export(PATH), or with tf.saved_model.save(model, PATH, signatures=function).",
        )
    # TensorFlow 1 can keep graphs for training and for other devices beside the one for serving.
    return min(serving, key=lambda graph: sorted(set(graph.meta_info_def.tags) ^ {"serve"}))


def _signatures(meta_graph: Any) -> list[str]:
    return [key for key in meta_graph.signature_def if not key.startswith("__saved_model_")]


def _check_dense(signature: Any) -> None:
    for name, info in sorted((*signature.inputs.items(), *signature.outputs.items()), key=lambda pair: pair[0]):
        if not info.name:
            raise InputError(f"{name!r} is a sparse or ragged tensor.", "Export a signature with dense tensors only.")


def _fix_inputs(meta_graph: Any, signature: Any, inputs: tuple[str, ...], options: SourceSection) -> None:
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    for name in inputs:
        protos.check_input_type(name, signature.inputs[name].dtype)
    declared = {name: protos.shape_of(signature.inputs[name].tensor_shape) for name in inputs}
    for name, shape in settle_shapes(declared, options.input_shapes, options.size).items():
        info = signature.inputs[name]
        info.tensor_shape.CopyFrom(protos.shape_proto(shape))
        if (node := nodes[protos.node_name(info.name)]).op.startswith("Placeholder"):
            protos.fix_placeholder(node, shape, info.dtype)


def _make_only_signature(meta_graph: Any, key: str) -> None:
    if key != DEFAULT_SIGNATURE:
        meta_graph.signature_def[DEFAULT_SIGNATURE].CopyFrom(meta_graph.signature_def[key])
    for name in set(meta_graph.signature_def) - {DEFAULT_SIGNATURE, INITIALIZER}:
        del meta_graph.signature_def[name]


def _restore_the_variables_in_use(meta_graph: Any) -> None:
    """`tf.saved_model.save` of a Keras 3 model restores a copy of each variable, and leaves the one in use empty.

    That is what aborts the stock converter with "LLVM ERROR: Failed to infer result type(s)".
    """
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    restore = nodes.get(protos.node_name(meta_graph.saver_def.restore_op_name))
    if restore is None:
        return
    originals = {}
    for node in nodes.values():
        value = nodes.get(protos.node_name(node.input[1])) if node.op == "AssignVariableOp" else None
        if value and value.op == "ReadVariableOp" and value.input[0] not in restore.input:
            originals[node.input[0]] = value.input[0]
    restore.input[:] = [originals.get(name, name) for name in restore.input]


def _drop_unused_functions(graph_def: Any) -> None:
    """Keras 2 saves several traces of every layer, and the converter would read them all."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    used, pending = set(), list(graph_def.node)
    while pending:
        for value in pending.pop().attr.values():
            for name in (value.func.name, *(function.name for function in value.list.func)):
                if name in functions and name not in used:
                    used.add(name)
                    pending.extend(functions[name].node_def)
    for index in reversed(range(len(graph_def.library.function))):
        if graph_def.library.function[index].signature.name not in used:
            del graph_def.library.function[index]


def _link_weights(source: Path, folder: Path, meta_graph: Any) -> None:
    has_variables = any(node.op in ("VarHandleOp", "VariableV2", "Variable") for node in meta_graph.graph_def.node)
    if has_variables and not (source / "variables" / "variables.index").is_file():
        raise InputError(
            f"The SavedModel {source} lacks its weights, which belong in {source / 'variables'}.",
            "Copy the whole folder, not saved_model.pb alone.",
        )
    for name in ("variables", "assets"):
        if (source / name).is_dir():
            try:
                (folder / name).symlink_to(source / name, target_is_directory=True)
            except OSError:  # Windows allows links only to some users.
                shutil.copytree(source / name, folder / name)
