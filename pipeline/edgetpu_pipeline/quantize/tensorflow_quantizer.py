"""The ladder's second rung: TensorFlow's calibrator and quantizer, on our rewritten float graph.

Both are private to TensorFlow, so this is the only file that calls them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgetpu_pipeline.data.feeds import Feeds
from edgetpu_pipeline.graph import Graph, Tensor, read_graph, write_graph
from edgetpu_pipeline.importers.tensorflow.bare_tensorflow import start_tensorflow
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
    """Put the ranges from training in the place of the measured ones."""
    ranged = {}
    for tensor in calibrated.tensors:
        if not tensor.is_constant and tensor.name in learned and (grid := learned[tensor.name].quantization):
            low, high = grid.dequantize(np.array([-128, 127], np.int8)).tolist()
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
