"""Exports Keras 3 architectures with seeded random weights and an open batch. Run as a child process.

python -m tests.helpers.keras_zoo FOLDER NAME ...
"""

import sys

import keras
import numpy as np
from keras import layers, ops

UPSAMPLINGS = {
    "transposed": lambda channels: layers.Conv2DTranspose(channels, 2, 2, "same"),
    "transposed_relu": lambda channels: layers.Conv2DTranspose(channels, 3, 2, "same", activation="relu"),
    "nearest": lambda _: layers.UpSampling2D(),
    "bilinear": lambda _: layers.UpSampling2D(interpolation="bilinear"),
}


def application(name):
    """It gives logits, since a softmax over 1,000 near-equal scores rounds to zero."""
    model = getattr(keras.applications, name)(weights=None, input_shape=(224, 224, 3), classifier_activation=None)
    return with_live_norms(model)


def unet(upsampling, shape=(64, 64, 3), widths=(8, 16, 32)):
    """Batch norm follows the activation, and odd sizes are padded to meet the skip connection."""

    def block(x, channels):
        for _ in range(2):
            x = layers.Conv2D(channels, 3, padding="same", activation="relu")(x)
            x = layers.BatchNormalization(beta_initializer="random_normal")(x)
        return x

    x = image = keras.Input(shape, name="image")
    skips = []
    for channels in widths[:-1]:
        skips.append(block(x, channels))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, widths[-1])
    for skip in reversed(skips):
        x = UPSAMPLINGS[upsampling](skip.shape[-1])(x)
        if x.shape[1:3] != skip.shape[1:3]:
            x = layers.ZeroPadding2D([(0, skip.shape[axis] - x.shape[axis]) for axis in (1, 2)])(x)
        x = block(layers.Concatenate()([x, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid", name="mask")(x))


def conv_dense():
    return keras.Sequential(
        [
            keras.Input((32, 32, 3), name="image"),
            layers.Conv2D(8, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(32, activation="relu"),
            layers.Dense(10, name="scores"),
        ]
    )


def with_live_norms(model):
    """Give batch norms the statistics of real activations. With the initial ones, a deep model's signal dies out."""
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(layer.beta + 1.5)  # Centred on an activation's bend, random layers are chaotic.
    coarse = np.random.default_rng(0).uniform(0, 255, (2, 8, 8, model.input_shape[-1])).astype(np.float32)
    model(ops.image.resize(coarse, model.input_shape[1:3]), training=True)
    return model


def build(name):
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    if name == "conv_dense":
        return conv_dense()
    if name == "unet_425x775":
        return unet("transposed", (425, 775, 1), (4, 8, 16, 32))
    return unet(name.removeprefix("unet_")) if name.startswith("unet_") else application(name)


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    for name in names:
        build(name).export(f"{folder}/{name}", verbose=False)
