"""Each rewrite, on random graphs: the answers stay, and all that is left maps and runs on the runtimes of 2021."""

import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.rewrites.passes import CLEAN_UPS, LEGALIZATIONS, legalize, simplify
from edgetpu_pipeline.rewrites.versions import set_versions
from tests.helpers.old_runtimes import run_on
from tests.rewrites.cases import activations, attention, cleanups, layers, movement  # noqa: F401
from tests.rewrites.checks import CASES, decibels, feed_for, kinds, quantized, results

_QUANTIZED = [(each, dtype) for each in CASES for dtype in each.types if dtype != "float32"]


def _name(value):
    return value if isinstance(value, str) else value.build.__name__


def _rewritten(each, graph):
    simple = simplify(graph, Target())
    legal = legalize(simple.graph, Target())
    after = set_versions(legal.graph)
    assert each.rewrite in [applied.name for applied in (*simple.applied, *legal.applied)]
    assert not set(each.absent) & set(kinds(after))
    for old, new in zip((*graph.inputs, *graph.outputs), (*after.inputs, *after.outputs), strict=True):
        assert (old.name, old.shape, old.dtype, old.quantization) == (new.name, new.shape, new.dtype, new.quantization)
    assert {op.origin for op in after.operators} <= {op.origin for op in graph.operators}
    mapping = predict(after, Target(), as_quantized=after.inputs[0].is_float)
    assert [(op.kind, op.reason) for op in mapping.operators if op.verdict != "maps"] == []
    return after


def test_every_rewrite_has_a_case():
    needing_samples = {"positive-division"}  # test_transformers.py gives it some.
    assert {each.name for each in (*CLEAN_UPS, *LEGALIZATIONS)} == {each.rewrite for each in CASES} | needing_samples


@pytest.mark.parametrize("each", CASES, ids=_name)
def test_a_float_graph_gives_the_same_answers(each):
    for seed in range(each.examples):
        graph = each.graph(seed)
        feed = feed_for(graph, seed)
        expected = results(each.reference(seed), feed)
        for old, new in zip(expected, results(_rewritten(each, graph), feed), strict=True):
            np.testing.assert_allclose(new, old, rtol=0, atol=each.tolerance * max(np.abs(old).max(), 1))


@pytest.mark.parametrize(("each", "dtype"), _QUANTIZED, ids=_name)
def test_a_quantized_graph_stays_close_to_float(each, dtype):
    for seed in range(each.examples):
        graph = each.graph(seed)
        feed = feed_for(graph, seed)
        after = _rewritten(each, quantized(graph, dtype, feed))
        for old, new in zip(results(graph, feed), results(after, feed), strict=True):
            assert decibels(old, new) >= each.decibels


@pytest.mark.parametrize(("each", "dtype"), _QUANTIZED, ids=_name)
def test_a_quantized_graph_loads_on_2_6_and_agrees_on_2_5(each, dtype):
    for seed in range(min(each.examples, 3)):
        graph = each.graph(seed)
        feed = feed_for(graph, seed)
        after = _rewritten(each, quantized(graph, dtype, feed))
        run_on("2.6", after)
        (outputs,) = run_on("2.5", after, [[t.stored(x) for t, x in zip(after.inputs, feed, strict=True)]])
        for tensor, stored, expected in zip(after.outputs, outputs, results(after, feed), strict=True):
            assert np.abs(tensor.real(stored) - expected).max() <= 3.01 * tensor.quantization.scale
