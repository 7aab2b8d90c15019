"""Imports a recipe's model, in any format, as a Source."""

import ast
import json
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, check_limits, load_graph, read_graph
from edgetpu_pipeline.graph.attachments import description_in
from edgetpu_pipeline.importers.batch import with_batch_of_one
from edgetpu_pipeline.importers.checks import check_operators, remaining_loops
from edgetpu_pipeline.importers.formats import identify
from edgetpu_pipeline.importers.keras_file import check_code_is_allowed, read_keras_file
from edgetpu_pipeline.importers.learned_ranges import is_quantized, with_learned_ranges
from edgetpu_pipeline.importers.loops import unroll_loops
from edgetpu_pipeline.importers.pixel_casts import without_input_casts
from edgetpu_pipeline.importers.source import (
    CLASS_NAMES_KEY,
    MODEL_FOLDERS,
    PREPROCESS_KEY,
    READ_AS_ONNX,
    UNTRAINED_KEY,
    Format,
    Source,
    is_pytorch,
    require_packages,
)
from edgetpu_pipeline.importers.static_shapes import with_static_shapes
from edgetpu_pipeline.importers.suppression import suppression_notice, without_suppression
from edgetpu_pipeline.importers.tensorflow.conversion import convert
from edgetpu_pipeline.importers.tensorflow.prepared import with_source_names
from edgetpu_pipeline.importers.tflite import select_interface
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.isolation import isolated

if TYPE_CHECKING:
    from onnx import ModelProto

_MAX_NAMES_LENGTH = 1 << 22


def import_model(recipe: Recipe) -> Source:
    """This may run the interpreter on parts of the model, so call it inside `isolation.isolated`."""
    format = identify(recipe.model)
    if recipe.source.weights and not is_pytorch(format):
        raise InputError(
            f"--weights is for a PyTorch model, and {recipe.model} holds its own weights.", "Leave it out."
        )
    require_packages(format)
    progress.announce(f"Reading {recipe.model.name}")
    if format in READ_AS_ONNX:
        return with_batch_of_one(_from_onnx(recipe, format))
    if format == "tflite":
        graph = select_interface(load_graph(recipe.model), recipe.source)
    else:
        graph = _from_tensorflow(recipe, format)
    source = _from_graph(graph, format, ends_as_stated=bool(recipe.source.outputs))
    return with_batch_of_one(_with_ultralytics_preprocessing(source, description_in(graph.envelope.archive)))


def _from_graph(whole: Graph, format: Format, *, ends_as_stated: bool) -> Source:
    cut = whole if ends_as_stated else without_suppression(whole)
    check_operators(cut)
    graph = unroll_loops(with_static_shapes(cut))
    notices = remaining_loops(graph) + (() if cut is whole else (suppression_notice(graph),))
    if is_quantized(graph):
        return Source(graph, graph, format, quantized=True, notices=notices)
    reference = without_input_casts(graph)
    graph = with_learned_ranges(reference)
    if graph is not reference:
        notices += (_qat_notice(graph),)
    return Source(graph, reference, format, quantized=False, notices=notices)


def read_as_onnx(recipe: Recipe, format: Format) -> "ModelProto":
    """ONNX, PyTorch and Caffe2 sources all become ONNX here, and are then imported in the same way."""
    if is_pytorch(format):
        from edgetpu_pipeline.importers.pytorch.export import export_pytorch

        return export_pytorch(recipe, format)
    if format == "caffe2":
        from edgetpu_pipeline.importers.caffe2.convert import read_caffe2

        return read_caffe2(recipe.model, recipe.source)
    from edgetpu_pipeline.importers.onnx.file import load_onnx

    return load_onnx(recipe.model)


def _from_onnx(recipe: Recipe, format: Format) -> Source:
    from edgetpu_pipeline.importers.onnx.source import source_from_onnx

    model = read_as_onnx(recipe, format)
    source = source_from_onnx(model, recipe.source, format)
    check_limits(source.graph)
    return _with_exporter_metadata(source, {entry.key: entry.value for entry in model.metadata_props})


def _from_tensorflow(recipe: Recipe, format: Format) -> Graph:
    if format in ("keras", "h5"):
        check_code_is_allowed(recipe.model, read_keras_file(recipe.model, format), recipe.source)
    with tempfile.TemporaryDirectory() as scratch:
        work = (recipe.model, format, recipe.source, Path(scratch))
        content, prepared = isolated(f"Converting {recipe.model.name}", convert, *work, fresh=True)
    return with_source_names(read_graph(content), prepared)


def _qat_notice(graph: Graph) -> Notice:
    count = sum(1 for tensor in graph.tensors if tensor.quantization and not tensor.is_constant)
    return Notice(
        code="learned_ranges",
        message=f"The model has the ranges of {count} activations from quantization-aware training (QAT).",
        remedy="They are kept, and the others are calibrated. --requantize calibrates them all.",
        level="info",
    )


def _with_exporter_metadata(source: Source, metadata: Mapping[str, str]) -> Source:
    """Take the preprocessing and class names from an ONNX file's metadata, as Ultralytics or we wrote them."""
    if source.format in MODEL_FOLDERS:
        preprocess, names = json.loads(metadata[PREPROCESS_KEY]), json.loads(metadata[CLASS_NAMES_KEY])
        return replace(source, preprocess=tuple(preprocess.items()), class_names=tuple(names))
    if source.format == "torch_function" and UNTRAINED_KEY in metadata:
        message = "The model was made without --weights and loaded none itself, so its weights seem to be random."
        remedy = "Give the trained state dict or checkpoint with --weights."
        return replace(source, notices=(*source.notices, Notice(code="untrained", message=message, remedy=remedy)))
    if metadata.get("author") != "Ultralytics":
        return source
    source = replace(source, class_names=_class_names(metadata.get("names", "")))
    return _with_ultralytics_preprocessing(source, metadata)


def _with_ultralytics_preprocessing(source: Source, metadata: Mapping[str, Any]) -> Source:
    if metadata.get("author") != "Ultralytics":
        return source
    preprocess = {"preset": "unit", "resize": "crop"} if metadata.get("task") == "classify" else {"preset": "yolo"}
    return replace(source, preprocess=tuple(preprocess.items()))


def _class_names(text: str) -> tuple[str, ...]:
    """From a dictionary as Python prints it: {0: 'person', 1: 'bicycle'}."""
    try:
        names = ast.literal_eval(text[:_MAX_NAMES_LENGTH])
        return tuple(str(names[index]) for index in range(len(names)))
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
        return ()
