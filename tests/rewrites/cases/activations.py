"""Graphs for the rewrites of activation functions and arithmetic."""

import numpy as np

from edgetpu_pipeline.graph import Tensor
from tests.rewrites.checks import FLOAT, SIGNED, case


@case("hard-swish", absent=("HARD_SWISH",), decibels=28)
def hard_swish(net):
    y = net.unary("HARD_SWISH", net.binary("MUL", net.image(), 2.0))
    return net.layer(y) if net.choose(True, False) else y


@case("leaky-relu", absent=("LEAKY_RELU",), decibels=30)
def leaky_relu(net):
    return net.unary("LEAKY_RELU", net.image(), alpha=net.choose(0.01, 0.2, -0.3, 1.5))


@case("leaky-relu", decibels=30)
def leaky_relu_of_negative_values(net):
    return net.unary("LEAKY_RELU", net.binary("SUB", net.image(), 3.0), alpha=0.01)


@case("leaky-relu", absent=("PRELU",))
def prelu_with_a_slope_for_each_pixel(net):
    x = net.image()
    return net.binary("PRELU", x, net.normal(*x.shape[1:]) * net.choose(0.1, 1))


@case("clamps", absent=("RELU_0_TO_1",))
def relu_0_to_1(net):
    return net.unary("RELU_0_TO_1", net.image())


@case("gelu", absent=("GELU",), tolerance=0.008, decibels=28)
def gelu(net):
    return net.unary("GELU", net.image(), approximate=net.choose(True, False))


@case("gelu", types=FLOAT, absent=("GELU",), tolerance=0.008)
def gelu_between_layers(net):
    return net.layer(net.unary("GELU", net.layer(net.image())))


@case("gelu", absent=("POW", "TANH"), tolerance=0.008, decibels=28)
def gelu_spelled_with_tanh(net):
    x = net.image()
    cube = net.choose(lambda: net.binary("POW", x, 3.0), lambda: net.binary("MUL", net.binary("MUL", x, x), x))()
    inner = net.binary("MUL", net.binary("ADD", x, net.binary("MUL", cube, 0.044715)), 0.79788)
    return net.binary("MUL", net.binary("MUL", x, 0.5), net.binary("ADD", net.unary("TANH", inner), 1.0))


@case("gelu", types=FLOAT, absent=("EXP", "DIV", "SIGN"), tolerance=0.008)
def gelu_spelled_with_a_series_for_erf(net):
    x = net.image()
    z = net.binary("DIV", x, 2**0.5)
    t = net.binary("DIV", 1.0, net.binary("ADD", net.binary("MUL", net.unary("ABS", z), 0.47047), 1.0))
    series = net.binary("MUL", t, 0.7478556)
    for coefficient in (-0.0958798, 0.3480242):
        series = net.binary("MUL", net.binary("ADD", series, coefficient), t)
    tail = net.binary("MUL", series, net.unary("EXP", net.unary("NEG", net.unary("SQUARE", z))))
    erf = net.binary("MUL", net.unary("SIGN", z), net.binary("SUB", 1.0, tail))
    return net.binary("MUL", net.binary("MUL", x, net.binary("ADD", erf, 1.0)), 0.5)


def _softplus(net, x):
    return net.unary("LOG", net.binary("ADD", net.unary("EXP", x), 1.0))


@case("mish", absent=("EXP", "LOG"), tolerance=0.014 / 2.7, decibels=28)
def mish(net):
    x = net.image()
    return net.binary("MUL", x, net.unary("TANH", _softplus(net, x)))


@case("softplus", absent=("EXP", "LOG"), tolerance=0.001 / 2.7, decibels=28)
def softplus(net):
    return _softplus(net, net.image())


@case("elu", absent=("ELU",), tolerance=0.021 / 2.7, decibels=28)
def elu(net):
    return net.unary("ELU", net.image())


@case("elu", types=FLOAT, absent=("ELU", "SELECT", "GREATER"), tolerance=0.037 / 3)
def selu(net):
    x = net.image()
    positive = net.binary("GREATER", x, 0.0, Tensor("positive", x.shape, "bool"))
    below = net.binary("MUL", net.unary("ELU", x), 1.6733)
    return net.binary("MUL", net.emit("SELECT", [positive, x, below], x.shape, Tensor("chosen", x.shape)), 1.0507)


@case("signs", absent=("NEG", "ABS"))
def negation_and_absolute_value(net):
    return net.unary(net.choose("NEG", "ABS"), net.binary("ADD", net.image(), net.choose(-2.0, 0.5)))


@case("powers", absent=("SQUARE", "POW", "SQUARED_DIFFERENCE"))
def powers(net):
    x = net.image()
    return net.choose(
        lambda: net.unary("SQUARE", x),
        lambda: net.binary("POW", x, net.choose(2.0, 3.0, 4.0)),
        lambda: net.binary("SQUARED_DIFFERENCE", x, net.input(1, 1, 1, x.shape[3])),
    )()


@case("division", absent=("DIV",))
def division_by_a_constant(net):
    return net.binary(
        "DIV", net.image(4), net.rng.uniform(1, 3, net.choose(1, 4)), activation=net.choose("NONE", "RELU")
    )


@case("division", types=SIGNED, absent=("DIV", "SQRT"), tolerance=1e-4, decibels=20)
def normalization_spelled_out(net):
    """Instance norm on a map that is too large for one mean, or layer norm on a sequence."""
    x, axes = net.choose(lambda: (net.input(1, 256, 128, 3), [1, 2]), lambda: (net.input(1, 64, 32), [2]))()
    mean = net.reduce("MEAN", x, axes)
    variance = net.reduce("MEAN", net.binary("SQUARED_DIFFERENCE", x, mean), axes)
    return net.binary("DIV", net.binary("SUB", x, mean), net.unary("SQRT", net.binary("ADD", variance, 1e-3)))


@case("division", types=SIGNED, absent=("DIV",), decibels=18)
def division_by_a_positive_tensor(net):
    x = net.image()
    return net.binary("DIV", x, net.binary("ADD", net.unary("RELU", net.input(*x.shape)), 1.0))


@case("square-root", types=SIGNED, absent=("SQRT",), tolerance=1e-3, decibels=20)
def square_root(net):
    return net.unary("SQRT", net.unary("RELU", net.image()))


@case("sums", absent=("ADD_N",))
def sum_of_many(net):
    shape = net.image().shape
    for _ in range(net.between(1, 3)):
        net.input(*shape)
    return net.emit("ADD_N", net.inputs, shape)


@case("channel-affine", types=FLOAT, absent=("MUL", "ADD"))
def batch_norm_after_an_activation(net):
    x = net.layer(net.image(), 4, activation="RELU")
    return net.layer(net.binary("ADD", net.binary("MUL", x, net.normal(4)), net.normal(4)))


def _select(net, a, b):
    mask = net.constant(np.tril(np.ones((6, 6))).reshape(1, 1, 6, 6), "bool")
    return net.emit("SELECT_V2", [mask, a, b], (1, 2, 6, 6))


@case("masks", types=SIGNED, absent=("SELECT_V2",))
def choice_by_a_constant_mask(net):
    x, other = net.input(1, 2, 6, 6), net.choose(lambda: net.constant([0.5]), lambda: net.input(1, 2, 6, 6))()
    return _select(net, *net.choose((x, other), (other, x)))


@case("masks", types=FLOAT, absent=("SELECT_V2", "MUL"))
def causal_mask(net):
    fill = net.constant([net.choose(-1e9, -np.inf)])
    return net.unary("SOFTMAX", _select(net, net.input(1, 2, 6, 6), fill), beta=1.0)
