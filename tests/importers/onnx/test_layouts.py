"""Blocks as PyTorch exports them lose all their transposes, and map."""

import pytest

from edgetpu_pipeline.edgetpu.target.rules import judge
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.rewrites.axes import permute, resized
from edgetpu_pipeline.rewrites.passes import legalize
from tests.importers.onnx.nets import built, simplified
from tests.rewrites.checks import kinds


def stem(net, units=8):
    return net.Relu(net.layer(net.input(1, 3, 6, 4), 3, units))


def classifier(net):
    x = net.MaxPool(stem(net), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Relu(net.Add(x, net.layer(x, 8, 8)))
    return net.Softmax(net.Gemm(net.Flatten(x), net.normal(5, 48), net.normal(5), transB=1))


def segmenter(net):
    x = stem(net)
    coarse = net.layer(net.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]), 8, 4)
    fine = net.Resize(coarse, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    return net.Softmax(net.layer(net.Concat(x, fine, axis=1), 12, 3), axis=1)


def channel_shuffle(net):
    left, right = net.Split(stem(net), axis=1, results=2)
    x = net.Concat(left, net.layer(right, 4, 4, group=4), axis=1)
    x = net.Reshape(net.Transpose(net.Reshape(x, [1, 2, 4, 6, 4]), perm=[0, 2, 1, 3, 4]), [1, 8, 6, 4])
    return net.layer(x, 8, 4, kernel=1)


def squeeze_excite(net):
    x = stem(net)
    gate = net.linear(net.Relu(net.linear(net.Flatten(net.GlobalAveragePool(x)), 8, 2)), 2, 8)
    return net.layer(net.Mul(x, net.Reshape(net.HardSigmoid(gate), [1, 8, 1, 1])), 8, 4)


def convnext(net):
    x = stem(net)
    y = net.LayerNormalization(net.Transpose(net.layer(x, 8, 8, group=8), perm=[0, 2, 3, 1]), *net.normal(2, 8))
    y = net.linear(y, 8, 16)
    y = net.Mul(net.Mul(y, net.Add(net.Erf(net.Div(y, 2**0.5)), 1.0)), 0.5)
    return net.Add(x, net.Mul(net.normal(8, 1, 1), net.Transpose(net.linear(y, 16, 8), perm=[0, 3, 1, 2])))


def group_norm(net):
    x = stem(net)
    y = net.InstanceNormalization(net.Reshape(x, [0, 2, -1]), [1.0, 1.0], [0.0, 0.0])
    return net.layer(net.Mul(net.Reshape(y, net.Shape(x)), net.normal(8, 1, 1)), 8, 4)


def pixel_shuffle(net):
    return net.DepthToSpace(net.layer(stem(net), 8, 12), blocksize=2, mode="CRD")


def sequence(net):
    x = net.Relu(net.Conv(net.input(1, 1, 20), net.normal(4, 1, 3), net.normal(4), pads=[1, 1]))
    x = net.MaxPool(x, kernel_shape=[2], strides=[2])
    x = net.Add(x, net.Conv(x, net.normal(4, 4, 3), dilations=[2], pads=[4, 0]))
    return net.Gemm(net.Flatten(x), net.normal(40, 3))


def yolo_attention(net):
    packed = net.Reshape(net.layer(stem(net), 8, 16, kernel=1), [1, 2, 8, 24])
    q, k, v = net.Split(packed, [2, 2, 4], axis=2, results=3)
    weights = net.Softmax(net.Mul(net.MatMul(net.Transpose(q, perm=[0, 1, 3, 2]), k), 0.7))
    mixed = net.Reshape(net.MatMul(v, net.Transpose(weights, perm=[0, 1, 3, 2])), [1, 8, 6, 4])
    return net.layer(net.Add(mixed, net.layer(net.Reshape(v, [1, 8, 6, 4]), 8, 8, group=8)), 8, 4, kernel=1)


def tokens(net):
    return net.Transpose(net.Reshape(stem(net), [1, 8, 24]), perm=[0, 2, 1])


def transformer(net):
    x = tokens(net)
    packed = net.Transpose(net.Reshape(net.linear(x, 8, 24), [1, 24, 3, 2, 4]), perm=[2, 0, 3, 1, 4])
    q, k, v = (net.Gather(packed, part) for part in range(3))
    scores = net.Add(net.Einsum(net.Mul(q, 0.5), k, equation="bhid,bhjd->bhij"), net.normal(2, 24, 24))
    mixed = net.Reshape(net.Transpose(net.MatMul(net.Softmax(scores), v), perm=[0, 2, 1, 3]), [1, 24, 8])
    x = net.Add(x, net.linear(mixed, 8, 8))
    return net.layer(net.Reshape(net.Transpose(x, perm=[0, 2, 1]), [1, 8, 6, 4]), 8, 4)


def attention_operator(net):
    net.opset, x = 23, tokens(net)
    return net.linear(net.Attention(*(net.linear(x, 8, 8) for _ in range(3)), q_num_heads=2, kv_num_heads=2), 8, 3)


BLOCKS = (
    *(classifier, segmenter, channel_shuffle, squeeze_excite, convnext, group_norm, pixel_shuffle, sequence),
    *(yolo_attention, transformer, attention_operator),
)


@pytest.mark.parametrize("build", BLOCKS)
def test_no_transpose_is_left_and_nothing_is_refused(build):
    graph = legalize(simplified(built(build)), Target()).graph
    assert "TRANSPOSE" not in kinds(graph)
    assert [op.kind for op in graph.operators if judge(op, Target(), as_quantized=True).status == "refused"] == []


def drawn_movements(net):
    """Reshapes, transposes, arithmetic and layers, each on any earlier result."""
    made = [(stem(net, units=4), (1, 4, 6, 4))]
    for _ in range(12):
        x, shape = net.choose(*made[-3:])
        axis, step = net.between(1, len(shape) - 1), net.between(0, 6)
        if step < 2:
            order = [0, *(net.rng.permutation(len(shape) - 1) + 1).tolist()]
            made.append((net.Transpose(x, perm=order), permute(shape, order)))
        elif step < 4:
            shape = net.choose(
                (1, 4, 24), (1, 24, 4), (1, 4, 6, 4), (1, 6, 4, 4), (1, 4, 1, 24), (1, 2, 2, 24), (1, 96)
            )
            made.append((net.Reshape(x, shape), shape))
        elif step == 4:
            made.append((net.Add(net.Tanh(x), net.choose(*(y for y, other in made if other == shape))), shape))
        elif step == 5:
            mean = net.Reshape(net.ReduceMean(x, axes=[axis], keepdims=0), resized(shape, axis, 1))
            made.append((net.Mul(net.Sub(x, mean), net.normal(*shape[axis:])), shape))
        else:
            made.append((net.layer(x, shape[1], shape[1]) if len(shape) == 4 else net.Softmax(x, axis=axis), shape))
    return [net.Neg(x) for x, _ in made[-3:]]


def test_drawn_movements_keep_their_values():
    for seed in range(60):
        legalize(simplified(built(drawn_movements, seed=seed)), Target())


def test_a_shuffle_costs_no_operator():
    graph = simplified(built(channel_shuffle))
    assert "GATHER" not in kinds(graph)
    assert graph.inputs[0].shape == (1, 6, 4, 3)
    assert graph.outputs[0].shape == (1, 6, 4, 4)
