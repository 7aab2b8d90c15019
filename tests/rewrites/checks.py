"""Random small graphs for the rewrites, in float or quantized, and the means to run them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgetpu_pipeline.graph import Builder, Quantization, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import WEIGHTED
from edgetpu_pipeline.graph.qparams import qparams_of_unary, quantized_weights
from edgetpu_pipeline.rewrites.axes import TO_NCHW, TO_NHWC, resized

CASES = []


@dataclass(frozen=True)
class Case:
    """`build` draws a graph to which `rewrite` applies. `absent` are kinds of operator that must be gone afterwards."""

    rewrite: str
    build: Callable
    types: tuple = ("float32", "int8", "uint8")
    absent: tuple = ()
    tolerance: float = 1e-5
    decibels: float = 22  # The least SQNR in 8 bits, against float.
    examples: int = 8
    reference_form: Callable | None = (
        None  # Builds the same function, where the interpreter cannot run the graph itself.
    )

    def reference(self, seed):
        return replace(self, build=self.reference_form or self.build).graph(seed)

    def graph(self, seed):
        net = Net(seed)
        outputs = self.build(net)
        return net.graph(net.inputs, outputs if isinstance(outputs, list) else [outputs])


FLOAT = ("float32",)
SIGNED = ("float32", "int8")


def case(rewrite, **expectations):
    def register(build):
        CASES.append(Case(rewrite, build, **expectations))
        return build

    return register


class Net(Builder):
    """A builder that draws sizes, choices and weights from a seed."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.inputs = []

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choose(self, *options):
        return options[self.between(0, len(options) - 1)]

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def input(self, *shape):
        self.inputs.append(Tensor(f"input_{len(self.inputs)}", shape))
        return self.inputs[-1]

    def image(self, channels=None):
        return self.input(1, self.between(4, 9), self.between(4, 9), channels or self.between(2, 6))

    def layer(self, x, channels=None, kernel=3, **options):
        channels = channels or self.between(2, 6)
        weights = self.normal(channels, kernel, kernel, x.shape[3]) / (kernel * x.shape[3] ** 0.5)
        return self.conv(x, weights, self.normal(channels) / 4, **options)

    def ints(self, values):
        return self.constant(values, "int32")

    def parts(self, kind, inputs, shapes, **options):
        outputs = [Tensor(self.name("part"), shape) for shape in shapes]
        self.append(kind, inputs, outputs, **options)
        return outputs

    def split(self, x, axis, count):
        shapes = [resized(x.shape, axis, x.shape[axis] // count)] * count
        return self.parts("SPLIT", [self.ints(axis), x], shapes, num_splits=count)

    def pack(self, parts, axis):
        shape = (*parts[0].shape[:axis], len(parts), *parts[0].shape[axis:])
        return self.emit("PACK", parts, shape, values_count=len(parts), axis=axis)

    def tile(self, x, counts):
        return self.emit("TILE", [x, self.ints(counts)], np.multiply(x.shape, counts))

    def gather(self, x, indices, axis):
        shape = (*x.shape[:axis], *np.shape(indices), *x.shape[axis + 1 :])
        return self.emit("GATHER", [x, self.ints(indices)], shape, axis=axis)

    def nchw_layer(self, x, **options):
        return self.transpose(self.layer(self.transpose(x, TO_NHWC), **options), TO_NCHW)


def feed_for(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-3, 3, tensor.shape).astype(np.float32) for tensor in graph.inputs]


def results(graph, feed):
    """The real values of the outputs, from the plain kernels."""
    stored = Interpreter(graph, "builtin")([tensor.stored(x) for tensor, x in zip(graph.inputs, feed, strict=True)])
    return [tensor.real(values) for tensor, values in zip(graph.outputs, stored, strict=True)]


def kinds(graph):
    return [op.kind for op in graph.operators]


def decibels(expected, found):
    return 10 * np.log10(np.square(expected).sum() / (np.square(expected - found).sum() + 1e-20) + 1e-20)


_SHARING = """AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS GATHER MAXIMUM
    MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
    REVERSE_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK"""


def quantized(graph, dtype, feed):
    """What a stock converter would make of a float graph: the qparams span what each tensor holds for `feed`."""
    computed = [tensor for tensor in graph.tensors if tensor.is_float and not tensor.is_constant]
    values = dict(zip(computed, results(graph.but(outputs=tuple(computed)), feed), strict=True))
    values |= {tensor: tensor.values for tensor in graph.tensors if tensor.is_float and tensor.is_constant}
    new, families = {}, _families(graph, values)
    for tensor, family in families.items():
        held = np.concatenate([values[member].ravel() for member in family])
        held = held[np.abs(held) < 1e30]
        qparams = Quantization.covering(held.min(initial=0), held.max(initial=0), dtype)
        new[tensor] = tensor.but(dtype=dtype, quantization=qparams)
        if tensor.is_constant:
            new[tensor] = new[tensor].but(data=qparams.quantize(tensor.values, dtype))
    for op in graph.operators:
        x = new.get(op.data_input)
        if op.kind in ("LOGISTIC", "TANH", "SOFTMAX"):
            new |= {t: new[t].but(quantization=qparams_of_unary(op.kind, x)) for t in families[op.output]}
        if op.kind in (*WEIGHTED, "BATCH_MATMUL") and op.input(1).is_constant:
            axis = op.channel_axis if "CONV" in op.kind else None
            new[op.input(1)] = weights = quantized_weights(op.input(1), x, axis)
            if bias := op.bias:
                new[bias] = Builder()._bias(bias.values, x, weights, bias.size)
    return graph.substitute(new)


def _families(graph, tensors):
    """For each tensor, those that must share its qparams."""
    families = {tensor: [tensor] for tensor in tensors}
    for op in graph.operators:
        if op.kind in _SHARING.split():
            touched = [tensor for tensor in (*op.operands, *op.outputs) if tensor in families]
            family = list(dict.fromkeys(member for tensor in touched for member in families[tensor]))
            families |= dict.fromkeys(family, family)
    return families
