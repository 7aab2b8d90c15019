"""Each operator in a tiny model, against onnxruntime, and then on the Coral's own TFLite."""

import re

import numpy as np
import pytest
from onnx import TensorProto

from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.onnx.convert import convert_onnx
from edgetpu_pipeline.importers.onnx.handlers import HANDLERS
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.rewrites.passes import legalize
from edgetpu_pipeline.rewrites.versions import set_versions
from tests.helpers.old_runtimes import run_on
from tests.helpers.requirements import PROJECT
from tests.importers.onnx.nets import assert_close, built, feed_for, imported

LAST = 2**63 - 1
PLAIN = """Abs Neg Exp Sin Cos Floor Ceil Round Sign Reciprocal Relu Sigmoid Tanh HardSwish HardSigmoid LeakyRelu Elu
    Selu Celu Gelu Erf Softplus Softsign Mish Shrink ThresholdedRelu Softmax LogSoftmax Identity Dropout Flatten
    Transpose Squeeze GlobalAveragePool GlobalMaxPool GlobalLpPool LpNormalization MeanVarianceNormalization ArgMax
    ArgMin Trilu ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"""
PAIRED = "Add Sub Mul Div Max Min Sum Mean PRelu Less Greater Equal LessOrEqual GreaterOrEqual"


def image(net):
    return net.input(1, 4, 6, 6)


def positive(net):
    return net.Exp(image(net))


def recurrent(kind, gates, **settings):
    def build(net):
        weights = [net.normal(2, gates * 3, size) / 2 for size in (4, 3)]
        operands = (net.input(5, 1, 4), *weights, net.normal(2, 6 * gates), "", net.input(2, 1, 3))
        return net.node(kind, *operands, hidden_size=3, direction="bidirectional", **settings)

    return build


def best_boxes(net):
    boxes = net.input(1, 9, 4)
    scores, places = net.TopK(net.ReduceMax(boxes, axes=[2], keepdims=0), [3], results=2)
    rows = net.Tile(net.Unsqueeze(places, [-1]), [1, 1, 4])
    return [scores, net.GatherElements(boxes, rows, axis=1), net.Mod(places, 4), net.Div(places, 4)]


def computed_shape(net):
    x = image(net)
    half = net.Div(net.Gather(net.Shape(x), 1), 2)
    ones = net.Cast(net.ConstantOfShape([1]), to=TensorProto.INT64)
    return net.Reshape(x, net.Concat(net.Add(ones, 1), net.Unsqueeze(half, [0]), net.Constant(value_ints=[-1]), axis=0))


def slice_assignment(net):
    places = np.moveaxis(np.indices((1, 4, 6, 6)), 0, -1)[..., 2:4, :]
    return net.ScatterND(image(net), places, net.input(1, 4, 6, 2))


def lists(net):
    chunks = net.SplitToSequence(image(net), 4, axis=2)
    rows = net.SplitToSequence(net.SequenceAt(chunks, -1), axis=2, keepdims=0)
    return net.ConcatFromSequence(net.SequenceInsert(rows, net.input(1, 4, 6), 1), axis=-1, new_axis=1)


def attention(net, **settings):
    return net.Attention(*(net.input(1, 5, 8) for _ in range(3)), q_num_heads=2, kv_num_heads=2, **settings)


CASES = {
    **{kind: (21, lambda net, kind=kind: net.node(kind, image(net))) for kind in PLAIN.split()},
    **{kind: (22, lambda net, kind=kind: net.node(kind, image(net), net.normal(4, 1, 1))) for kind in PAIRED.split()},
    "roots and logarithms": (17, lambda net: net.Log(net.Sqrt(net.Pow(positive(net), 3)))),
    "softmax over all later axes": (11, lambda net: net.Softmax(image(net), axis=1)),
    "softmax over one axis": (13, lambda net: net.Softmax(image(net), axis=1)),
    "clip by attributes": (7, lambda net: net.Clip(image(net), min=0.0, max=6.0)),
    "clip from above": (13, lambda net: net.Clip(image(net), "", 0.5)),
    "clip by a computed bound": (13, lambda net: net.Clip(image(net), net.input())),
    "elu with a slope": (17, lambda net: net.Elu(image(net), alpha=0.3)),
    "where": (17, lambda net: net.Where(net.Not(net.Less(x := image(net), 0.5)), x, 2.0)),
    "slice by attributes": (9, lambda net: net.Slice(image(net), starts=[1, -3], ends=[LAST, -1], axes=[1, 3])),
    "slice backwards": (13, lambda net: net.Slice(image(net), [-1, 0], [-LAST, LAST], [1, 2], [-1, 2])),
    "split by attribute": (11, lambda net: net.Split(image(net), split=[1, 3], axis=1, results=2)),
    "split unevenly": (18, lambda net: net.Split(net.input(1, 7), num_outputs=3, axis=-1, results=3)),
    "concat with an empty part": (17, lambda net: net.Concat(x := image(net), net.Slice(x, [4], [9], [1]), x, axis=1)),
    "pad by attributes": (10, lambda net: net.Pad(image(net), pads=[0, 0, 1, 2, 0, 0, 0, 1], value=1.5)),
    "pad and crop": (18, lambda net: net.Pad(image(net), [1, -2, -1, 2], "", [2, 3])),
    "pad by reflection": (17, lambda net: net.Pad(image(net), [0, 0, 2, 1, 0, 0, 1, 3], mode="reflect")),
    "pad with the edge": (17, lambda net: net.Pad(image(net), [0, 0, 2, 1, 0, 0, 1, 3], mode="edge")),
    "expand": (17, lambda net: net.Expand(net.input(4, 1, 1), [1, 1, 3, 2])),
    "unsqueeze by attribute": (11, lambda net: net.Unsqueeze(net.input(3, 4), axes=[3, 0])),
    "reshape that keeps sizes": (17, lambda net: net.Reshape(image(net), [0, 0, -1])),
    "computed shape": (17, computed_shape),
    "gather": (17, lambda net: net.Gather(image(net), [[3, -1], [0, 0]], axis=2)),
    "lists": (17, lists),
    "gather one": (17, lambda net: net.Gather(image(net), -1, axis=1)),
    "gather_nd": (17, lambda net: net.GatherND(image(net), [[0, -1], [0, 2]])),
    "embedding": (17, lambda net: net.Gather(net.normal(3, 4), net.input(1, 5, dtype="int64"))),
    "best boxes": (17, best_boxes),
    "top k by attribute": (9, lambda net: net.TopK(image(net), k=2, axis=1, results=2)),
    "slice assignment": (17, slice_assignment),
    "scattered assignment": (17, lambda net: net.ScatterND(net.input(3, 4), [[2, 1], [0, 3]], net.input(2))),
    "pixel shuffle": (17, lambda net: net.DepthToSpace(net.input(1, 8, 2, 3), blocksize=2, mode="CRD")),
    "depth to space": (17, lambda net: net.DepthToSpace(net.input(1, 8, 2, 3), blocksize=2)),
    "space to depth": (17, lambda net: net.SpaceToDepth(image(net), blocksize=2)),
    "mean by attribute": (17, lambda net: net.ReduceMean(image(net), axes=[-1, 2], keepdims=0)),
    "mean by input": (18, lambda net: net.ReduceMean(image(net), [1])),
    "running sum": (17, lambda net: net.CumSum(image(net), -2, reverse=1)),
    "batch norm": (9, lambda net: net.BatchNormalization(image(net), *net.normal(3, 4), np.exp(net.normal(4)))),
    "instance norm": (17, lambda net: net.InstanceNormalization(image(net), *net.normal(2, 4))),
    "group norm": (21, lambda net: net.GroupNormalization(image(net), *net.normal(2, 4), num_groups=2)),
    "layer norm": (17, lambda net: net.LayerNormalization(image(net), *net.normal(2, 6, 6), axis=2)),
    "rms norm": (23, lambda net: net.RMSNormalization(image(net), net.normal(6))),
    "lrn": (17, lambda net: net.LRN(image(net), size=3, alpha=0.5)),
    "gemm": (17, lambda net: net.Gemm(net.input(1, 5), net.normal(3, 5), net.normal(3), transB=1)),
    "scaled gemm": (17, lambda net: net.Gemm(net.input(5, 2), net.input(5, 3), 2.0, transA=1, alpha=0.5, beta=3.0)),
    "matmul with a vector": (17, lambda net: net.MatMul(image(net), net.normal(6))),
    "matmul of stacks": (17, lambda net: net.MatMul(image(net), net.input(6, 2))),
    "einsum": (17, lambda net: net.Einsum(image(net), net.input(1, 3, 4, 6), equation="bhid,bjhd->bhij")),
    "einsum with an ellipsis": (17, lambda net: net.Einsum(image(net), net.normal(6, 2), equation="...i, ij")),
    "attention": (23, attention),
    "causal attention": (23, lambda net: attention(net, is_causal=1)),
    "rnn": (17, recurrent("RNN", 1, results=2)),
    "gru": (17, recurrent("GRU", 3, results=2)),
    "gru as in PyTorch": (17, recurrent("GRU", 3, results=2, linear_before_reset=1)),
    "lstm": (17, recurrent("LSTM", 4, results=3)),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnxruntime(name):
    opset, build = CASES[name]
    imported(built(build, opset))


def test_all_run_on_the_corals_runtime():
    """What the rewrites do not restate may be left in a tail, which a board runs too."""
    for opset, build in CASES.values():
        graph = set_versions(legalize(convert_onnx(built(build, opset), SourceSection()), Target()).graph)
        feed = feed_for(graph)
        assert_close(run_on("2.5", graph, [feed])[0], Interpreter(graph, "builtin")(feed), 1e-4)


def test_the_manual_lists_every_float_operator():
    section = (PROJECT / "docs/models.md").read_text().partition("# ONNX operators")[2].partition("\n## ")[0]
    words = set(re.findall(r"\w+", section))
    floats = {kind for (_, kind), handler in HANDLERS.items() if ".operators." in handler.translation.__module__}
    assert floats - words == set()
