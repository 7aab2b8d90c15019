"""Every operator that we quantize gives the float answer on the real runtimes of 2021."""

import numpy as np
import pytest

from edgetpu_pipeline.graph import Builder, Tensor
from edgetpu_pipeline.graph.kernels import COMPARISONS, KERNELS
from edgetpu_pipeline.quantize.loss_aware import clip_by_loss
from edgetpu_pipeline.quantize.quantizer import UnsupportedOperatorError
from edgetpu_pipeline.rewrites.versions import set_versions
from tests.helpers.quantizing import Case, kinds, normal

SHAPE = (1, 4, 6, 8)
SPACE = [[0, 0], [1, 1], [2, 0], [0, 0]]


def ints(b, *values):
    return [b.constant(value, "int32") for value in values]


def other(b, x):
    """A second operand, with another range."""
    return b.conv(x, normal(8, 1, 1, 8), np.full(8, 2.0))


def typed(b, kind, inputs, shape, dtype, **options):
    return b.emit(kind, inputs, shape, Tensor(kind.lower(), shape, dtype), **options)


def several(b, kind, inputs, shapes, **options):
    outputs = [Tensor(f"part_{index}", shape) for index, shape in enumerate(shapes)]
    b.append(kind, inputs, outputs, **options)
    return outputs


def top_k(b, x):
    values, indices = Tensor("values", (1, 4, 6, 2)), Tensor("indices", (1, 4, 6, 2), "int32")
    b.append("TOPK_V2", [x, *ints(b, 2)], [values, indices])
    return values


def select(kind):
    def build(b, x):
        condition = b.constant(normal(*SHAPE) > 0, "bool")
        return typed(b, kind, [condition, x, other(b, x)], SHAPE, "float32")

    return build


def lstm(kind, time_major=False, projected=False):
    def build(b, x):
        units, width = 5, 3 if projected else 5
        shape = (24, 8) if kind == "LSTM" else (24, 1, 8) if time_major else (1, 24, 8)
        batch = 24 if kind == "LSTM" else 1
        weights = [normal(units, depth, seed=gate) * 0.2 for depth in (8, width) for gate in range(4)]
        biases = [normal(units, seed=gate + 4) * 0.3 for gate in range(4)]
        projection = [normal(width, units) * 0.5, normal(width) * 0.1] if projected else [None, None]
        constants = [None if part is None else b.constant(part) for part in weights + [None] * 3 + biases + projection]
        state = [Tensor(name, (batch, size), is_variable=True) for name, size in (("h", width), ("c", units))]
        options = {"fused_activation_function": "TANH"} | ({} if kind == "LSTM" else {"time_major": time_major})
        return b.emit(kind, [b.reshape(x, shape), *constants, *state, *[None] * 4], (*shape[:-1], width), **options)

    return build


def svdf(b, x):
    constants = map(b.constant, (normal(6, 8), normal(6, 4), normal(3)))
    inputs = [b.reshape(x, (24, 8)), *constants, Tensor("state", (24, 24), is_variable=True)]
    return b.emit("SVDF", inputs, (24, 3), rank=2, fused_activation_function="RELU")


def comparison(kind):
    return lambda b, x: typed(b, kind, [x, x if "EQUAL" in kind and "R" not in kind else other(b, x)], SHAPE, "bool")


UNARY = "ABS ELU HARD_SWISH L2_NORMALIZATION LOGISTIC LOG_SOFTMAX RELU RELU6 RELU_N1_TO_1 TANH"
BINARY = ("ADD", "MAXIMUM", "MINIMUM", "MUL", "SQUARED_DIFFERENCE", "SUB")
CASES = {
    **{kind: lambda b, x, kind=kind: b.unary(kind, x) for kind in UNARY.split()},
    **{kind: lambda b, x, kind=kind: b.binary(kind, x, other(b, x)) for kind in BINARY},
    **{f"{kind} constant": lambda b, x, kind=kind: b.binary(kind, x, normal(8)) for kind in BINARY},
    **{kind: lambda b, x, kind=kind: b.reduce(kind, x, (1, 2)) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
    **{f"{kind} flat": lambda b, x, kind=kind: b.reduce(kind, x, (1, 2), False) for kind in ("MEAN", "SUM")},
    **{kind: lambda b, x, kind=kind: b.pool(kind, x, (2, 2), (2, 2)) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    **{k: lambda b, x, k=k: b.resize(k, x, (8, 12)) for k in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")},
    **{kind: comparison(kind) for kind in COMPARISONS},
    **{kind: select(kind) for kind in ("SELECT", "SELECT_V2")},
    **{
        kind: lambda b, x, kind=kind: typed(b, kind, [x, *ints(b, 3)], SHAPE[:3], "int32", output_type="int32")
        for kind in ("ARG_MAX", "ARG_MIN")
    },
    "AVERAGE_POOL_2D global": lambda b, x: b.pool("AVERAGE_POOL_2D", x, (4, 6), (4, 6)),
    "BATCH_MATMUL": lambda b, x: b.emit("BATCH_MATMUL", [x, other(b, x)], (1, 4, 6, 6), adj_y=True),
    "BATCH_MATMUL constant": lambda b, x: b.emit("BATCH_MATMUL", [x, b.constant(normal(8, 3))], (1, 4, 6, 3)),
    "BATCH_TO_SPACE_ND": lambda b, x: b.emit(
        "BATCH_TO_SPACE_ND", [b.reshape(x, (4, 2, 3, 8)), *ints(b, [2, 2], [[0, 0], [0, 0]])], SHAPE
    ),
    "BROADCAST_TO": lambda b, x: b.emit("BROADCAST_TO", [x, *ints(b, [2, 4, 6, 8])], (2, 4, 6, 8)),
    "CONCATENATION": lambda b, x: b.concat([x, other(b, x)], 3),
    "CONCATENATION constant": lambda b, x: b.concat([x, b.constant(normal(*SHAPE) * 3)], 3),
    "CONCATENATION of fixed qparams": lambda b, x: b.concat([b.unary("LOGISTIC", x), b.unary("TANH", x), x], 3),
    "CONV_2D": lambda b, x: b.conv(x, normal(5, 3, 3, 8), normal(5), stride=(2, 1), activation="RELU6"),
    "CONV_2D computed": lambda b, x: b.conv(x, b.reshape(b.unary("LOGISTIC", x), (6, 2, 2, 8)), normal(6)),
    "DEPTHWISE_CONV_2D": lambda b, x: b.conv(x, normal(1, 3, 3, 16), normal(16), depthwise=True, dilation=(2, 2)),
    "DEPTH_TO_SPACE": lambda b, x: b.emit("DEPTH_TO_SPACE", [x], (1, 8, 12, 2), block_size=2),
    "EMBEDDING_LOOKUP": lambda b, x: typed(
        b, "EMBEDDING_LOOKUP", [*ints(b, [3, 0]), b.reshape(x, (24, 8))], (2, 8), "float32"
    ),
    "EXPAND_DIMS": lambda b, x: b.emit("EXPAND_DIMS", [x, *ints(b, 0)], (1, *SHAPE)),
    "FILL": lambda b, x: typed(
        b, "FILL", [*ints(b, [2, 3]), b.reduce("REDUCE_MAX", x, range(4), False)], (2, 3), "float32"
    ),
    "FULLY_CONNECTED": lambda b, x: b.dense(b.reshape(x, (1, 192)), normal(7, 192), normal(7), activation="RELU"),
    "FULLY_CONNECTED no bias": lambda b, x: b.emit("FULLY_CONNECTED", [x, b.constant(normal(7, 48)), None], (4, 7)),
    "FULLY_CONNECTED computed": lambda b, x: b.dense(b.reshape(x, (24, 8)), b.reshape(other(b, x), (24, 8))),
    "FULLY_CONNECTED constant input": lambda b, x: b.dense(b.constant(normal(3, 8)), b.reshape(x, (24, 8))),
    "GATHER": lambda b, x: b.emit("GATHER", [x, *ints(b, [5, 1])], (1, 4, 6, 2), axis=3),
    "GATHER_ND": lambda b, x: b.emit("GATHER_ND", [x, *ints(b, [[0, 1], [0, 3]])], (2, 6, 8)),
    "LEAKY_RELU": lambda b, x: b.unary("LEAKY_RELU", x, alpha=0.1),
    "LSTM": lstm("LSTM"),
    "MATRIX_SET_DIAG": lambda b, x: b.emit("MATRIX_SET_DIAG", [x, b.constant(normal(1, 4, 6))], SHAPE),
    "MEAN channels": lambda b, x: b.reduce("MEAN", x, (3,)),
    "MIRROR_PAD": lambda b, x: b.emit("MIRROR_PAD", [x, *ints(b, SPACE)], (1, 6, 8, 8)),
    "PACK": lambda b, x: b.emit("PACK", [x, other(b, x)], (2, *SHAPE), values_count=2),
    "PAD": lambda b, x: b.pad(other(b, x), SPACE),
    "PADV2": lambda b, x: b.emit("PADV2", [x, *ints(b, SPACE), b.constant(-7.0)], (1, 6, 8, 8)),
    "PRELU": lambda b, x: b.binary("PRELU", x, normal(1, 1, 8) * 0.3),
    "RANK": lambda b, x: typed(b, "RANK", [x], (), "int32"),
    "RESHAPE": lambda b, x: b.reshape(x, (24, 8)),
    "REVERSE_V2": lambda b, x: b.emit("REVERSE_V2", [x, *ints(b, [2])], SHAPE),
    "RSQRT": lambda b, x: b.unary("RSQRT", b.binary("ADD", b.unary("ABS", x), 0.5)),
    "SHAPE": lambda b, x: typed(b, "SHAPE", [x], (4,), "int32", out_type="int32"),
    "SLICE": lambda b, x: b.emit("SLICE", [x, *ints(b, [0, 1, 0, 2], [1, 2, 6, 4])], (1, 2, 6, 4)),
    "SOFTMAX": lambda b, x: b.unary("SOFTMAX", x, beta=1.0),
    "SPACE_TO_BATCH_ND": lambda b, x: b.emit(
        "SPACE_TO_BATCH_ND", [other(b, x), *ints(b, [2, 2], [[1, 1], [0, 0]])], (4, 3, 3, 8)
    ),
    "SPACE_TO_DEPTH": lambda b, x: b.emit("SPACE_TO_DEPTH", [x], (1, 2, 3, 32), block_size=2),
    "SPLIT": lambda b, x: several(b, "SPLIT", [*ints(b, 3), x], [(1, 4, 6, 4)] * 2, num_splits=2),
    "SPLIT_V": lambda b, x: several(b, "SPLIT_V", [x, *ints(b, [3, 5], 3)], [(1, 4, 6, 3), (1, 4, 6, 5)], num_splits=2),
    "SQUEEZE": lambda b, x: b.emit("SQUEEZE", [x], SHAPE[1:], squeeze_dims=(0,)),
    "STRIDED_SLICE": lambda b, x: b.slice(x, 3, 2, 5),
    "SVDF": svdf,
    "TOPK_V2": top_k,
    "TRANSPOSE": lambda b, x: b.transpose(x, (0, 3, 1, 2)),
    "TRANSPOSE_CONV": lambda b, x: b.transpose_conv(x, normal(5, 3, 3, 8), normal(5)),
    "TRANSPOSE_CONV no bias": lambda b, x: b.transpose_conv(x, normal(5, 2, 2, 8), padding="VALID"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm("UNIDIRECTIONAL_SEQUENCE_LSTM"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM projected": lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", time_major=True, projected=True),
    "UNPACK": lambda b, x: several(b, "UNPACK", [x], [(1, 6, 8)] * 4, num=4, axis=1),
}


def case_of(build):
    builder, x = Builder("layer"), Tensor("x", SHAPE)
    outputs = build(builder, x)
    graph = builder.graph([x], outputs if isinstance(outputs, list) else [outputs])
    return Case(set_versions(graph), lambda rng, tensor: rng.uniform(-2, 3, tensor.shape))


def test_each_kernel_has_a_case():
    assert {name.split()[0] for name in CASES} == set(KERNELS)


@pytest.mark.parametrize("name", CASES)
def test_old_runtimes_give_the_float_answer(name):
    case = case_of(CASES[name])
    quantized = case.quantize().graph

    assert not any(tensor.is_float for tensor in quantized.tensors)
    for runtime in (None, "2.5", "2.6"):
        if case.graph.outputs[0].is_float:
            assert case.sqnr(quantized, runtime) > 30, runtime
        else:
            assert (case.expected()[0] == case.outputs(quantized, runtime)[0]).mean() > 0.95, runtime


def test_loss_aware_clipping_runs_through_a_layer_with_state():
    case = case_of(lambda b, x: lstm("UNIDIRECTIONAL_SEQUENCE_LSTM")(b, b.binary("MUL", x, 50.0)))
    feeds, scaled = [sample.arrays for sample in case.unseen], case.graph.operators[0].output

    def judge(exact):
        return lambda results: 100 * float(np.abs(np.subtract(results, exact)).mean())

    assert clip_by_loss(case.graph, {scaled: (-1e4, 1e4)}, feeds, judge, 1.0)[scaled][1] < 2000


def test_dense_has_one_scale_and_convolutions_one_for_each_channel():
    dense, conv = (case_of(CASES[name]).quantize().graph.operators[-1] for name in ("FULLY_CONNECTED", "CONV_2D"))

    assert len(dense.input(1).quantization.scales) == 1
    assert len(conv.input(1).quantization.scales) == 5


def test_joined_tensors_share_qparams_without_further_operators():
    quantized = case_of(lambda b, x: b.concat([other(b, x), other(b, b.unary("ABS", x))], 3)).quantize().graph

    assert "QUANTIZE" not in kinds(quantized)


def test_a_narrow_tensor_keeps_its_qparams_for_its_other_readers():
    def build(b, x):
        return [b.concat([x, b.binary("MUL", x, 100.0)], 3), other(b, x)]

    case = case_of(build)
    quantized = case.quantize().graph

    assert kinds(quantized).count("QUANTIZE") == 1
    assert case.sqnr(quantized, "2.5") > 37


def test_integer_inputs_and_arithmetic_pass_through():
    builder, ids = Builder("embedding"), Tensor("ids", (1, 5), "int32")
    shifted = builder.binary("ADD", ids, builder.constant(1, "int32"))
    vectors = typed(builder, "GATHER", [builder.constant(normal(10, 4)), shifted], (1, 5, 4), "float32")
    case = Case(builder.graph([ids], [vectors]), lambda rng, tensor: rng.integers(9, size=tensor.shape))
    quantized = case.quantize().graph

    assert quantized.inputs[0].dtype == "int32"
    assert case.sqnr(quantized, "2.5") > 43


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda b, x: b.unary("SIN", x), "SIN in the layer layer has no int8 kernel"),
        (lambda b, x: b.conv(x, normal(4, 1, 1, 4)), "grouped"),
        (lambda b, x: b.conv(x, normal(8, 1, 1, 8), b.reduce("MEAN", x, (0, 1, 2), False)), "computed bias"),
        (lambda b, x: typed(b, "LESS", [b.binary("MUL", x, 500.0), x], SHAPE, "bool"), "span 255"),
    ],
)
def test_what_has_no_int8_form_is_named(build, words):
    with pytest.raises(UnsupportedOperatorError, match=words):
        case_of(build).quantize()
