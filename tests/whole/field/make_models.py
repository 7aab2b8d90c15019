"""Writes the models of the public reports as their reporters did. Run as a child process.

python -m tests.whole.field.make_models FOLDER

Each gives NAME.npy, its samples, and NAME.tflite from the stock converter, or the SavedModel NAME.
"""

import importlib.util
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import layers, ops

from tests.whole.field.samples import samples_for

FOLDER = Path(sys.argv[1])


def chain(shape, *stack, **options):
    return keras.Sequential([keras.Input(shape, **options), *stack], name="net")


def traced(shape, function):
    x = keras.Input(shape)
    return keras.Model(x, function(x), name="net")


class PixelShuffle(keras.Layer):
    def call(self, x):
        return tf.nn.depth_to_space(x, 2)


def flat_head(image):
    levels = [layers.Conv2D(8, 8, 8, activation="relu")(image)]
    for _ in range(2):
        levels.append(layers.Conv2D(8, 2, 2, activation="relu")(levels[-1]))
    heads = [layers.Permute((3, 1, 2))(layers.Conv2D(144, 1)(level)) for level in levels]
    return layers.Concatenate()([layers.Reshape((144, -1))(head) for head in heads])


def top_k_head(image):
    rows = layers.Reshape((100, 6))(layers.Conv2D(6, 8, 8)(image))
    _, best = ops.top_k(rows[..., 4], 10)
    return ops.take_along_axis(rows, best[..., None], 1)


def boxes_beside_scores(features):
    boxes, scores = (layers.Conv2D(channels, 1, activation="sigmoid")(features) for channels in (4, 3))
    return layers.Concatenate()([boxes * 320, scores])


def two_branches(image):
    joined = layers.Concatenate(name="join")([layers.Conv2D(45, 1)(image), layers.Conv2D(45, 1)(image)])
    return layers.Conv2D(8, 1)(joined)


def with_open_batch():
    """These go through the converter with its documented full-integer settings."""
    conv, grey = layers.Conv2D, lambda: layers.Reshape((28, 28, 1))
    shuffle = [layers.Reshape((16, 16, 2, 4)), layers.Permute((1, 2, 4, 3)), layers.Reshape((16, 16, 8))]
    dilated = [conv(8, 5, dilation_rate=2, padding="same", use_bias=False), layers.BatchNormalization(), layers.ReLU()]
    doubling = [layers.MaxPooling2D(), layers.UpSampling2D(interpolation="bilinear")]
    return {
        "mnist": chain((28, 28), grey(), conv(12, 3), layers.Flatten(), layers.Dense(10)),
        "decoder": chain((28, 28), grey(), conv(12, 3), layers.Conv2DTranspose(4, 3, 2), layers.UpSampling2D()),
        "leaky": chain((32, 32, 3), conv(8, 3), layers.LeakyReLU(0.1), conv(8, 3, activation="hard_swish"), conv(4, 3)),
        "gelu": chain((16,), layers.Dense(32, activation="gelu"), layers.Dense(4)),
        "grouped": chain((16, 16, 8), conv(8, 3, groups=2)),
        "shuffle": chain((16, 16, 8), *shuffle, conv(8, 3)),
        "dilated": chain((32, 32, 3), *dilated, layers.DepthwiseConv2D(3, dilation_rate=(2, 3))),
        "flat_head": traced((320, 320, 3), flat_head),
        "upsampling": chain((512, 512, 3), conv(32, 1), *doubling, conv(1, 1)),
        "transposed": chain((7, 7, 128), layers.Conv2DTranspose(32, 2, 2, activation="relu"), conv(4, 1)),
        "pixel_shuffle": chain((16, 16, 3), conv(12, 3), PixelShuffle()),
        "instance_norm": chain((256, 128, 3), layers.GroupNormalization(-1), conv(8, 3)),
        "layer_norm": chain((64, 32), layers.LayerNormalization(), layers.Dense(8)),
        "top_k": traced((80, 80, 3), top_k_head),
        "attention": traced((100, 64), lambda x: layers.MultiHeadAttention(2, 32, name="attention")(x, x)),
        "two_branches": traced((60, 152, 3), two_branches),
        "boxes_beside_scores": traced((8, 8, 16), boxes_beside_scores),
    }


def converter_for(model):
    """From one traced function, which is several times as quick as a SavedModel."""
    function = tf.function(lambda x: model(x, training=False), input_signature=[tf.TensorSpec(model.input_shape)])
    module = tf.Module()
    module.weights = model.weights if isinstance(model, tf_keras.Model) else None
    return tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function()], module if module.weights else None
    )


def convert(name, model, *, calibrated=True, io_type=tf.uint8, optimized=True):
    samples = samples_for(model.input_shape[1:])
    np.save(FOLDER / f"{name}.npy", samples)
    values = samples / np.float32(255) if samples.dtype == np.uint8 else samples
    converter = converter_for(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if optimized else []
    if calibrated:
        converter.representative_dataset = lambda: ([sample[None]] for sample in values)
    if calibrated and io_type != tf.float32:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = io_type
    (FOLDER / f"{name}.tflite").write_bytes(converter.convert())


def recurrent():
    old = tf_keras.layers
    convert("fused_lstm", tf_keras.Sequential([tf_keras.Input((5, 1280), batch_size=1), old.LSTM(32), old.Dense(3)]))
    for name, layer, shape in (
        ("lstm", layers.LSTM(32), (5, 1280)),
        ("gru", layers.GRU(32), (5, 100)),
        ("long_gru", layers.GRU(2, name="memory"), (300, 2)),
    ):
        convert(name, chain(shape, layer, layers.Dense(3), batch_size=1), calibrated=False, optimized=False)
    chain((5, 100), layers.LSTM(32, stateful=True, name="memory"), batch_size=1).save(FOLDER / "stateful.keras")


def partly_quantized():
    old = tf_keras.layers
    stack = [tf_keras.Input((16, 16, 3)), old.Conv2D(8, 3, activation="relu"), old.Flatten(), old.Dense(10)]
    convert("weights_only", tf_keras.Sequential(stack), calibrated=False)
    convert("float_io", tf_keras.Sequential(stack), io_type=tf.float32)
    if importlib.util.find_spec("tensorflow_model_optimization"):
        from tensorflow_model_optimization.quantization.keras import quantize_annotate_layer, quantize_apply

        model = quantize_apply(tf_keras.Sequential([stack[0], quantize_annotate_layer(stack[1]), *stack[2:]]))
        for _ in range(8):
            model(samples_for((16, 16, 3)) / np.float32(255), training=True)
        convert("first_layer_only", model, calibrated=False)


def with_outlier_channel():
    wide, undoing = layers.Conv2D(16, 3, activation="swish", name="wide"), layers.DepthwiseConv2D(3)
    model = chain((32, 32, 3), wide, undoing, layers.GlobalAveragePooling2D(), layers.Dense(10))
    gains = np.where(np.arange(16) == 3, 100, 1).astype(np.float32)
    wide.kernel.assign(np.where(gains > 1, np.abs(wide.kernel), wide.kernel) * gains)
    undoing.kernel.assign(undoing.kernel / gains[:, None])
    convert("swish", model, calibrated=False, optimized=False)
    convert("swish_stock", model)


def saved_models():
    model, samples = chain((8, 8, 4), layers.Conv2D(4, 3, bias_initializer="ones")), samples_for((8, 8, 4))
    np.save(FOLDER / "keras_3.npy", samples)
    np.save(FOLDER / "keras_3_answers.npy", model(samples))
    tf.saved_model.save(model, str(FOLDER / "keras_3"))
    z, a = keras.Input((8,), name="z"), keras.Input((8,), name="a")
    keras.Model([z, a], [z - a, z + a]).export(FOLDER / "two_inputs", verbose=False)


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    tf_keras.utils.set_random_seed(0)
    for name, model in with_open_batch().items():
        convert(name, model)
    recurrent()
    partly_quantized()
    with_outlier_channel()
    saved_models()
