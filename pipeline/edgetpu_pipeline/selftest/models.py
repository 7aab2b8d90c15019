"""Writes small quantized models with seeded weights, whose outputs use their range, so that a fault shows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.graph import Builder, Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.qparams import quantized_bias, retyped
from edgetpu_pipeline.quantize.lowering import lower
from edgetpu_pipeline.rewrites.edit import Edit
from edgetpu_pipeline.rewrites.versions import set_versions

MAP = (1, 8, 8, 16)
_QPARAMS = Quantization.of(0.1, -5)  # From -12 to 13, so that a ReLU6 that is left out shows.
_NOISE_LSB = 22
_FEEDS = 2


def feeds_for(graph: Graph) -> list[Feed]:
    """Noise around a level for each channel, which survives a mean."""
    random = np.random.default_rng(0)

    def noise(x: Tensor) -> np.ndarray:
        values = random.normal(0, _NOISE_LSB, x.shape) + random.normal(0, _NOISE_LSB, x.shape[-1:])
        return (np.clip(values, -127, 127) + 128 * (x.dtype == "uint8")).astype(x.dtype)

    return [tuple(map(noise, graph.inputs)) for _ in range(_FEEDS)]


def timing_models() -> dict[str, Graph]:
    """In each, another term of the estimate takes most of the time."""
    separable: list[dict[str, Any]] = [{"channels": 128, "kernel": 1}, {"depthwise": True}]
    plans: dict[str, tuple[tuple[int, ...], list[dict[str, Any]]]] = {
        "call": (MAP, [{}]),
        "convolutions": ((1, 48, 48, 4), [{"channels": 128}] * 6 + [{"channels": 4}]),
        "separable convolutions": ((1, 56, 56, 4), [*separable * 8, {"channels": 4, "kernel": 1}]),
        "input": ((1, 512, 512, 3), [{"channels": 4, "kernel": 4, "stride": (4, 4)}]),
        "output": ((1, 64, 64, 4), [{"channels": 64, "kernel": 1}]),
        "streaming": ((1, 2, 2, 1024), [{"kernel": 1}] * 12),
    }
    models = {}
    for name, (shape, layers) in plans.items():
        new = ProbeBuilder("int8")
        x = y = new.input(shape)
        for options in layers:
            y = new.layer(y, **options)
        models[name] = set_versions(new.graph([x], [y]))
    return models


class ProbeBuilder(Edit):
    """Collects unconnected operators of one type."""

    def __init__(self, dtype: str) -> None:
        super().__init__(Operator("CUSTOM", (), (), origin="probe"))
        self._dtype = dtype
        self._random = np.random.default_rng(0)

    def each_alone(self) -> Iterator[Graph]:
        for op in self.operators:
            inputs = dict.fromkeys(x for x in op.computed_inputs if not x.is_variable)
            yield set_versions(Graph(tuple(inputs), op.outputs, (op,)).with_unique_names())

    def input(self, shape: Sequence[int] = MAP) -> Tensor:
        return retyped(Tensor(self.name("input"), tuple(shape), "int8", _QPARAMS), self._dtype)

    def fixed(self, shape: Sequence[int], spread: float = 2) -> Tensor:
        like = self.input(shape)
        return like.but(data=like.stored(spread * self._normal(shape)))

    def layer(self, x: Tensor, channels: int = 0, kernel: int = 3, depthwise: bool = False, **options: Any) -> Tensor:
        channels, depth = channels or x.shape[3], 1 if depthwise else x.shape[3]
        shape = (1, kernel, kernel, channels) if depthwise else (channels, kernel, kernel, depth)
        weights = self.weights(self._normal(shape) / (kernel * depth**0.5), x, 3 if depthwise else 0)
        return self.conv(x, weights, self._normal([channels]), depthwise=depthwise, **options)

    def dense_layer(self, shape: tuple[int, int], activation: str = "NONE") -> None:
        x = self.input(shape)
        weights = self.weights(self._normal((16, shape[1])) / shape[1] ** 0.5, x, None)
        self.dense(x, weights, self._normal([16]), activation=activation)

    def upsampling_layer(self, bias: bool = False, one_hot: bool = False) -> None:
        x, channels = self.input(), MAP[3]
        copies = np.eye(channels)[:, None, None, :] * np.ones((2, 2, 1))
        weights = self.weights(copies if one_hot else self._normal(copies.shape) / channels**0.5, x)
        shifts = quantized_bias(self.name("bias"), self._normal([channels]), x, weights) if bias else None
        self.transpose_conv(x, weights, shifts)

    def lower_a_weight(self) -> None:
        """Put -128 among the last layer's weights. TFLite stops at -127, and PyTorch does not."""
        weights = self.operators[-1].input(1)
        assert weights.data is not None
        lowered = np.where(weights.data < -100, np.int8(-128), weights.data)
        self.operators[-1] = self.operators[-1].with_input(1, weights.but(data=lowered))

    def arithmetic(self, kind: str, other: Tensor | None, activation: str = "NONE") -> None:
        """With no `other`, the input is both operands."""
        x = self.input()
        self.binary(kind, x, other or x, self.like(x), activation)

    def reduction(self, kind: str, shape: Sequence[int], axes: Sequence[int]) -> None:
        x = self.input(shape)
        reach = 9 * math.prod(shape[axis] for axis in axes)  # TFLite 2.5 wraps a sum that is out of range.
        reduced = [1 if axis in axes else size for axis, size in enumerate(shape)]
        self.reduce(kind, x, axes, out=self.spanning(x, -reach, reach, reduced) if kind == "SUM" else None)

    def softmax(self, shape: Sequence[int]) -> None:
        self.unary("SOFTMAX", self.input(shape), beta=1.0)

    def requantize(self, shape: Sequence[int], dtype: str) -> None:
        self.unary("QUANTIZE", self.input(shape), self.spanning(retyped(self.input(shape), dtype), -8, 10))

    def reciprocal_root(self) -> None:
        x = self.spanning(self.input(), 0, 4)
        self.unary("RSQRT", x, self.spanning(x, 0, 1.5))

    def product(self, transposed: bool) -> None:
        a, b = self.input((1, 2, 16, 16)), self.input((1, 2, 16, 16))
        self.emit("BATCH_MATMUL", [a, b], a.shape, self.spanning(a, -150, 150), adj_y=transposed)

    def lstm(self, features: int, steps: int = 4, units: int = 16) -> None:
        """As our quantizer writes it."""
        new, x, y = Builder(self.name("lstm")), Tensor("x", (1, steps, features)), Tensor("y", (1, steps, units))
        shapes = [(units, features)] * 4 + [(units, units)] * 4 + [None] * 3 + [(units,)] * 4 + [None] * 2
        weights = [new.constant(self._normal(shape) / (2 * shape[-1] ** 0.5)) if shape else None for shape in shapes]
        states = [Tensor(new.name("state"), (1, units), is_variable=True) for _ in range(2)]
        inputs = [x, *weights, *states, None, None, None, None]
        new.append("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [y], fused_activation_function="TANH", cell_clip=10.0)
        self.add(*lower(new.graph([x], [y]), {x: _QPARAMS, y: Quantization.of(1 / 128)}, {}).operators)

    def _normal(self, shape: Sequence[int]) -> np.ndarray:
        return self._random.standard_normal(shape, np.float32)
