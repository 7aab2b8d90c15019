"""Tiny int8 graphs."""

import numpy as np

from edgetpu_pipeline.graph import Builder, Quantization, Tensor

GRID = Quantization.of(0.1)


def activation(*shape, dtype="int8", name="x"):
    return Tensor(name, shape, dtype, GRID if dtype in ("int8", "uint8", "int16") else None)


def weights(*shape, fill=1):
    return Tensor.constant("weights", np.full(shape, fill, np.int8), GRID)


def chain(*kinds, size=8, channels=4):
    """One operator of each kind in a row. The layers are called layer0, layer1 and so on."""
    builder = Builder()
    x = start = activation(1, size, size, channels)
    for index, kind in enumerate(kinds):
        builder.origin = f"layer{index}"
        x = builder.conv(x, weights(channels, 1, 1, channels)) if kind == "CONV_2D" else builder.unary(kind, x)
    return builder.graph([start], [x])


def two_outputs():
    builder, x = Builder("heads"), activation(1, 8, 8, 4)
    return builder.graph([x], [builder.unary("RELU", x), builder.unary("TANH", x)])
