"""Rebuilds a reference model's float .tflite as a SavedModel, so that the tools can start from one too."""

import sys
from pathlib import Path

import tensorflow as tf

from edgetpu_pipeline.graph import load_graph


def strides(options):
    return [1, options["stride_h"], options["stride_w"], 1]


# Each takes the operator's options, and then its inputs.
OPERATIONS = {
    "NONE": lambda o, x: x,
    "RELU": lambda o, x: tf.nn.relu(x),
    "RELU6": lambda o, x: tf.nn.relu6(x),
    "HARD_SWISH": lambda o, x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "LOGISTIC": lambda o, x: tf.sigmoid(x),
    "SOFTMAX": lambda o, x: tf.nn.softmax(x),
    "ADD": lambda o, a, b: tf.add(a, b),
    "MUL": lambda o, a, b: tf.multiply(a, b),
    "MEAN": lambda o, x, axes: tf.reduce_mean(x, axes, o["keep_dims"]),
    "RESHAPE": lambda o, x, shape: tf.reshape(x, shape),
    "RESIZE_BILINEAR": lambda o, x, size: tf.raw_ops.ResizeBilinear(images=x, size=size, **o),
    "AVERAGE_POOL_2D": lambda o, x: tf.nn.avg_pool2d(
        x, [o["filter_height"], o["filter_width"]], strides(o), o["padding"]
    ),
    "FULLY_CONNECTED": lambda o, x, w, b: tf.matmul(x, w.T) + b,
    "CONV_2D": lambda o, x, w, b: tf.nn.conv2d(x, w.transpose(1, 2, 3, 0), strides(o), o["padding"]) + b,
    "DEPTHWISE_CONV_2D": lambda o, x, w, b: tf.nn.depthwise_conv2d(x, w[0, ..., None], strides(o), o["padding"]) + b,
    "TRANSPOSE_CONV": lambda o, shape, w, x, b: (
        tf.nn.conv2d_transpose(x, w.transpose(1, 2, 0, 3), shape, strides(o), o["padding"]) + b
    ),
}


def main(source, target):
    graph = load_graph(Path(source))

    @tf.function(input_signature=[tf.TensorSpec(graph.inputs[0].shape, name="image")])
    def serve(image):
        values = {graph.inputs[0]: image}
        for op in graph.operators:
            inputs = [tensor.values if tensor.is_constant else values[tensor] for tensor in op.operands]
            values[op.output] = OPERATIONS[op.activation]({}, OPERATIONS[op.kind](op.options, *inputs))
        return values[graph.outputs[0]]

    tf.saved_model.save(tf.Module(), target, signatures=serve)


if __name__ == "__main__":
    main(*sys.argv[1:])
