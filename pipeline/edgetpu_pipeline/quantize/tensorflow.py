"""The two fallback strategies that use TensorFlow's post-training quantization (PTQ).

The first runs TensorFlow's calibrator and quantizer on our rewritten float graph. Both are private to TensorFlow, so
no other file calls them. The second runs `TFLiteConverter` on the source itself, under one set of flags after another.
"""

import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgetpu_pipeline.data.feeds import Feeds
from edgetpu_pipeline.errors import PipelineError, ToolError
from edgetpu_pipeline.graph import Graph, Tensor, read_graph, write_graph
from edgetpu_pipeline.importers.source import TENSORFLOW_FORMATS, Source
from edgetpu_pipeline.importers.static_shapes import with_static_shapes
from edgetpu_pipeline.importers.tensorflow.conversion import first_error, prepare_model, start_tensorflow
from edgetpu_pipeline.importers.tensorflow.prepared import PreparedModel, with_source_names
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.isolation import isolated


def quantize_with_tensorflow(graph: Graph, feeds: Feeds) -> Graph:
    """The graph with int8 inputs and outputs, which still stand for the values that `feeds` holds."""
    graph = graph.with_unique_names()
    content = isolated("TensorFlow's quantizer", _quantize, graph, feeds, fresh=True)
    return _with_names_of(graph, read_graph(content))


def _quantize(graph: Graph, feeds: Feeds) -> bytes:
    start_tensorflow(whole=True)
    import tensorflow as tf
    from tensorflow.lite.python import convert
    from tensorflow.lite.python.optimize import calibrator

    def samples() -> Iterator[list[np.ndarray]]:
        for feed in progress.track(feeds, "Calibrating with TensorFlow", len(feeds)):
            yield [np.asarray(values, tensor.dtype) for values, tensor in zip(feed, graph.inputs, strict=True)]

    learned = {tensor.name: tensor for tensor in graph.tensors if tensor.is_float and tensor.quantization}
    plain = graph.substitute({tensor: tensor.but(quantization=None) for tensor in learned.values()})
    calibrated = calibrator.Calibrator(calibrator.add_intermediate_tensors(write_graph(plain))).calibrate(samples)
    return convert.mlir_quantize(
        write_graph(_with_learned_ranges(read_graph(calibrated), learned)),
        input_data_type=tf.int8,
        output_data_type=tf.int8,
        disable_per_channel_for_dense_layers=True,  # Runtimes of 2021 misread such weights, without an error.
    )


def _with_learned_ranges(calibrated: Graph, learned: dict[str, Tensor]) -> Graph:
    """Replaces calibrated ranges with those learned in quantization-aware training (QAT)."""
    ranged = {}
    for tensor in calibrated.tensors:
        if not tensor.is_constant and tensor.name in learned and (qparams := learned[tensor.name].quantization):
            low, high = qparams.dequantize(np.array([-128, 127], np.int8)).tolist()
            ranged[tensor] = tensor.but(recorded_range=((low,), (high,)))
    return calibrated.substitute(ranged)


def _with_names_of(source: Graph, quantized: Graph) -> Graph:
    """The quantizer keeps the order of inputs and outputs, and most names, but knows nothing of layers."""
    layers = {tensor.name: op.origin for op in source.operators for tensor in op.outputs}
    pairs = zip((*quantized.inputs, *quantized.outputs), (*source.inputs, *source.outputs), strict=True)
    quantized = quantized.substitute({new: new.but(name=old.name) for new, old in pairs})
    operators = tuple(op.but(origin=layers.get(op.output.name, op.origin)) for op in quantized.operators)
    envelope = replace(source.envelope, subgraphs=quantized.envelope.subgraphs, unused_codes=())
    return quantized.but(operators=operators, envelope=envelope).with_unique_names()


@dataclass(frozen=True)
class FlagSet:
    """Attributes of the converter. A model that has none of the operators in `acts_on` would come out unchanged."""

    name: str
    flags: Mapping[str, bool]
    acts_on: tuple[str, ...] = ()

    def has_effect(self, graph: Graph) -> bool:
        return not self.acts_on or any(op.kind in self.acts_on for op in graph.operators)


# Every set has this: runtimes of 2021 misread a Dense layer with a scale for each unit, without an error.
_PER_TENSOR_DENSE = {"_experimental_disable_per_channel_quantization_for_dense_layers": True}

# From the most accurate to the most conservative.
FLAG_SETS = (
    FlagSet("converter", _PER_TENSOR_DENSE),
    FlagSet(
        "converter, matrix products unfolded", {**_PER_TENSOR_DENSE, "unfold_batchmatmul": True}, ("BATCH_MATMUL",)
    ),
    FlagSet("converter, legacy quantizer", {**_PER_TENSOR_DENSE, "experimental_new_quantizer": False}),
    FlagSet(
        "converter, one scale for each layer",
        {**_PER_TENSOR_DENSE, "_experimental_disable_per_channel": True},
        ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"),
    ),
)


def converter_strategies(recipe: Recipe, source: Source, feeds: Feeds) -> Iterator[tuple[str, Graph | PipelineError]]:
    """Each flag set's name, with its int8 model or the reason why there is none. For TensorFlow's formats only."""
    if source.format not in TENSORFLOW_FORMATS:
        return
    with tempfile.TemporaryDirectory() as scratch:
        work = (recipe.model, source.format, recipe.source, Path(scratch))
        prepared = isolated(f"Reading {recipe.model.name}", prepare_model, *work, fresh=True)
        for flag_set in FLAG_SETS:
            if flag_set.has_effect(source.graph):
                yield flag_set.name, _attempt(prepared, feeds, flag_set)


def _attempt(prepared: PreparedModel, feeds: Feeds, flag_set: FlagSet) -> Graph | PipelineError:
    try:
        content = isolated("TensorFlow's converter", _convert, prepared, feeds, flag_set, fresh=True)
        return with_static_shapes(with_source_names(read_graph(content), prepared))
    except PipelineError as error:
        return error


def _convert(prepared: PreparedModel, feeds: Feeds, flag_set: FlagSet) -> bytes:
    start_tensorflow(whole=True)
    import tensorflow as tf

    def samples() -> Iterator[dict[str, np.ndarray]]:
        # By name, since the converter orders the inputs as it likes.
        for feed in progress.track(feeds, f"Calibrating ({flag_set.name})", len(feeds)):
            yield dict(zip(prepared.inputs, feed, strict=True))

    converter = tf.lite.TFLiteConverter.from_saved_model(str(prepared.folder))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = samples
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    for flag, value in flag_set.flags.items():
        setattr(converter, flag, value)
    try:
        return bytes(converter.convert())
    except PipelineError:
        raise
    except Exception as error:  # The converter raises nothing more specific.
        print(error, file=sys.stderr)  # In full, for the log.
        raise ToolError(
            f"TensorFlow's converter failed: {first_error(str(error))}", "Replace the layer that it names."
        ) from error
