"""The probes cover all that a build can write, run on the runtimes of 2021, and show a fault."""

import inspect

import numpy as np
import pytest

from edgetpu_pipeline.board.device_parity import measure_parity, parity_gate
from edgetpu_pipeline.edgetpu.target import limits
from edgetpu_pipeline.edgetpu.target.forms import Form, elements, form_of
from edgetpu_pipeline.edgetpu.target.kinds import KINDS
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.precedents import SEEN, has_precedent
from edgetpu_pipeline.edgetpu.target.rules import RULES
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import write_graph
from edgetpu_pipeline.rewrites.passes import legalize, simplify
from edgetpu_pipeline.rewrites.second_forms import SECOND_FORMS
from edgetpu_pipeline.selftest import probes as listing
from edgetpu_pipeline.selftest.models import feeds_for, timing_models
from edgetpu_pipeline.stages.verify import form_problems
from tests.helpers.integer_graphs import lsb_between, run
from tests.helpers.old_runtimes import run_on
from tests.helpers.requirements import PROJECT
from tests.rewrites.cases import activations, cleanups, layers, movement  # noqa: F401
from tests.rewrites.checks import CASES, feed_for, quantized
from tests.selftest import generated

PROBES = listing.probes()
FORMS = {form_of(graph.operators[0]) for graph in PROBES}
SMALL = [graph for graph in PROBES if elements(graph.operators[0]) < 20_000]


def name(graph):
    return str(form_of(graph.operators[0]))


def without_a_probe(graph):
    """The forms that have a trait which no probe of a form that includes them has."""
    missing = set()
    for form in filter(None, map(form_of, graph.operators)):
        general = [each for each in FORMS if each.includes(form)]
        if not general or set(form.traits) - {trait for each in general for trait in each.traits}:
            missing.add(str(form))
    return missing


def test_every_form_that_a_rewrite_writes_has_a_probe():
    """Every rewrite has a case, so a new one is among these. Give its form a probe in selftest/probes.py."""
    missing = set()
    for each in CASES:
        for seed in range(min(each.examples, 3)):
            for dtype in each.types:
                graph = each.graph(seed)
                if dtype != "float32":
                    graph = quantized(graph, dtype, feed_for(graph, seed))
                after = legalize(simplify(graph, Target()).graph, Target()).graph
                if dtype == "float32":
                    after = after.substitute({x: as_int8(x) for x in after.tensors if x.is_float})
                missing |= {(each.rewrite, form) for form in without_a_probe(after)}
    assert missing == set()


def as_int8(tensor):
    """A form does not depend on the scales."""
    qparams = PROBES[0].inputs[0].quantization
    data = None if tensor.data is None else np.sign(np.nan_to_num(tensor.data)).astype(np.int8)
    return tensor.but(dtype="int8", quantization=qparams, data=data)


def test_a_form_without_a_probe_is_noticed():
    (dilated,) = (graph for graph in PROBES if name(graph) == "int8 CONV_2D with dilation")
    other = dilated.but(operators=(dilated.operators[0].but(kind="FULLY_CONNECTED"),))
    assert without_a_probe(other) == {"int8 FULLY_CONNECTED of several rows, with dilation"}


def test_every_kind_that_maps_and_every_limit_has_a_probe():
    assert {form.kind for form in FORMS} == {kind for kind, known in KINDS.items() if known.status == "maps"}
    assert [each for each in vars(limits) if each.isupper() and each not in inspect.getsource(listing)] == []
    with_limits = {f"under the rule {rule.name}" for rule in RULES if "limits." in inspect.getsource(rule.check)}
    assert with_limits - {trait for form in FORMS for trait in form.traits} == set()


def test_each_probe_has_a_key_of_its_own_which_gives_its_form_back():
    assert len({(name(graph), elements(graph.operators[0])) for graph in PROBES}) == len(PROBES)
    assert {Form.named(str(form)) for form in FORMS} == FORMS


def test_every_probe_passes_the_form_check_and_shows_values_out_of_place():
    for graph in (graph for graph in PROBES if elements(graph.operators[0]) < 300_000):
        assert form_problems(graph, Target()) == (), name(graph)
        feeds = feeds_for(graph)
        answers = [tuple(np.roll(values, 1) for values in run(graph, feed)) for feed in feeds]
        parities = measure_parity(write_graph(graph), feeds, answers, "cpu", None)
        assert parity_gate(parities).status == "failed", name(graph)


@pytest.mark.full_size
def test_every_probe_loads_on_2_6_and_agrees_on_2_5():
    for graph in PROBES:
        feed = feeds_for(graph)[0]
        run_on("2.6", graph)
        (old,) = run_on("2.5", graph, [feed])
        assert max(map(lsb_between, old, run(graph, feed))) <= 3, name(graph)


def test_the_timing_models_are_predicted_to_map():
    assert [each for each, graph in timing_models().items() if predict(graph, Target()).cpu_op_indices] == []


def test_each_second_form_gives_the_same_answers_with_forms_that_have_probes():
    used = set()
    for graph in SMALL:
        second, feed = generated.second_form(graph), feeds_for(graph)[0]
        if second.applied:
            used |= {each.name for each in second.applied}
            assert form_of(graph.operators[0]) not in set(map(form_of, second.graph.operators))
            assert not predict(second.graph, Target()).cpu_op_indices, name(graph)
            assert not without_a_probe(second.graph) and not form_problems(second.graph, Target()), name(graph)
            assert max(map(lsb_between, run(graph, feed), run(second.graph, feed))) <= 3, name(graph)
    own = {each.name for each in SECOND_FORMS if each.rule.__module__.endswith("second_forms")}
    assert own <= used
    assert [each for each in own if f"`{each}`" not in (PROJECT / "docs" / "compiler.md").read_text()] == []


@pytest.mark.full_size
def test_each_second_form_loads_on_2_6_and_agrees_on_2_5():
    for graph in SMALL:
        if (second := generated.second_form(graph)).applied:
            feed = feeds_for(graph)[0]
            run_on("2.6", second.graph)
            assert max(map(lsb_between, run_on("2.5", second.graph, [feed])[0], run(graph, feed))) <= 3, name(graph)


@pytest.mark.full_size
def test_the_precedents_are_those_of_the_real_pairs():
    assert generated.mapped_in_real_pairs() == SEEN
    assert has_precedent(Form.named("uint8 CONV_2D on a 1x1 map"))
    assert not has_precedent(Form.named("int8 CONV_2D on a 1x1 map"))


def test_the_list_of_forms_with_no_precedent_is_up_to_date():
    """To update it: python -m tests.selftest.generated"""
    assert generated.PAGE.read_text().partition(generated.MARK)[2] == generated.table()
