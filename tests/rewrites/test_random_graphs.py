"""Rewrites meet each other in graphs that nobody would design. They must come to rest, with the same answers."""

import math

import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.rewrites.axes import TO_NCHW, TO_NHWC, resized
from edgetpu_pipeline.rewrites.passes import legalize, simplify
from tests.rewrites.checks import Net, feed_for, results


class RandomNet(Net):
    """Each step takes one of the last tensors, and gives None if it does not suit it."""

    def grown(self, steps):
        self.tensors = [self.input(1, *(self.choose(1, 2, 4, 4, 6) for _ in range(3)))]
        while len(self.tensors) < steps:
            x = self.choose(*self.tensors[-3:])
            step = self.choose(*(getattr(self, name) for name in vars(RandomNet) if name.startswith("some_")))
            if x.size < 3000 and (y := step(x, self.between(0, x.rank - 1))):
                self.tensors.append(y)
            elif x.size >= 3000:
                self.tensors.append(self.reduce("MEAN", x, [int(np.argmax(x.shape))]))
        outputs = dict.fromkeys([self.tensors[-1], self.choose(*self.tensors[1:]), self.choose(*self.tensors[-4:])])
        return self.graph(self.inputs, list(outputs))

    def some_layer(self, x, axis):
        options = {"kernel": self.choose(1, 3), "activation": self.choose("NONE", "RELU")}
        return x.rank == 4 and self.choose(self.layer, self.nchw_layer)(x, **options)

    def some_dense(self, x, axis):
        return self.dense(x, self.normal(4, self.choose(x.size, x.shape[-1])) / x.size**0.5)

    def some_layout(self, x, axis):
        return x.rank == 4 and self.transpose(x, self.choose(TO_NCHW, TO_NHWC))

    def some_transpose(self, x, axis):
        return self.transpose(x, self.rng.permutation(x.rank))

    def some_reshape(self, x, axis):
        shape, left = [1] * self.between(0, 1), x.size
        for _ in range(self.between(1, 3)):
            shape.append(math.gcd(left, self.choose(1, 2, 3, 4, 6)))
            left //= shape[-1]
        return self.reshape(x, (*shape, left))

    def some_activation(self, x, axis):
        return self.unary(self.choose("RELU", "RELU6", "TANH", "HARD_SWISH", "NEG", "ABS", "RELU_0_TO_1"), x)

    def some_constant(self, x, axis):
        shape = self.choose((), x.shape[-1:], resized([1] * x.rank, axis, x.shape[axis]))
        operands = self.choose((x, self.rng.normal(size=shape)), (self.rng.normal(size=shape), x))
        return self.binary(self.choose("ADD", "SUB", "MUL", "MAXIMUM"), *operands)

    def some_join(self, x, axis):
        other = self.choose(*(tensor for tensor in self.tensors if tensor.shape == x.shape))
        if x.rank < 5 and self.choose(True, False, False):
            return self.pack([x, other], axis)
        return self.choose(lambda: self.binary("ADD", x, other), lambda: self.concat([x, other], axis))()

    def some_gate(self, x, axis):
        return self.binary("MUL", x, self.unary("LOGISTIC", self.reduce("MEAN", x, [axis])))

    def some_reduction(self, x, axis):
        keep_dims = x.rank < 3 or self.choose(True, False)
        return self.reduce(self.choose("MEAN", "SUM", "REDUCE_MAX"), x, [axis], keep_dims)

    def some_part(self, x, axis):
        size = x.shape[axis]
        return self.choose(
            lambda: self.gather(x, self.rng.permutation(size)[: self.between(1, size)], axis),
            lambda: self.slice(x, axis, self.between(0, size - 1), size),
            lambda: size % 2 == 0 and self.split(x, axis, 2)[1],
        )()

    def some_growth(self, x, axis):
        if self.choose(True, False):
            return self.tile(x, resized([1] * x.rank, axis, 2))
        return self.pad(x, [(1, self.between(0, 1)) if each == axis else (0, 0) for each in range(x.rank)])


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_keep_their_answers(first):
    for seed in range(first, first + 50):
        graph = RandomNet(seed).grown(14)
        feed = feed_for(graph, seed)
        after = legalize(simplify(graph, Target()).graph, Target()).graph
        assert [(t.name, t.shape) for t in after.outputs] == [(t.name, t.shape) for t in graph.outputs], seed
        for old, new in zip(results(graph, feed), results(after, feed), strict=True):
            np.testing.assert_allclose(new, old, atol=1e-4 * max(np.abs(old).max(), 1), err_msg=f"seed {seed}")
