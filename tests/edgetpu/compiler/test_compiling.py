import pickle
import shlex
import subprocess

import pytest

from edgetpu_pipeline.edgetpu.compiler.compiled import read_compiled
from edgetpu_pipeline.edgetpu.compiler.compiling import compile_model
from edgetpu_pipeline.edgetpu.compiler.run import find_compiler
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.graph import load_graph, read_graph, write_graph
from edgetpu_pipeline.recipe.compiler import CompilerSection
from tests.edgetpu.graphs import chain, two_outputs
from tests.helpers import fake_compiler
from tests.helpers.requirements import shared

PLAIN = chain("CONV_2D", "RELU", "CONV_2D", "TANH")


@pytest.fixture
def fake(tmp_path):
    return lambda *outcomes, **plan: fake_compiler.install(tmp_path / "bin", *outcomes, **plan)


def compile_with(program, graph=PLAIN, name="m_quant", remedies=(), tail_operators=0, **settings):
    section, compiler = CompilerSection(**settings), program and find_compiler(program)
    mapping = predict(graph, Target.of(section, compiler and compiler.version), tail_operators=tail_operators)
    return compile_model(graph, name, section, compiler, mapping, remedies)


def files(result, role):
    return {name: content for found, name, content in result.files if found == role}


def codes(result):
    return [notice.code for notice in result.notices]


def test_a_clean_compilation_is_one_call_with_the_compilers_own_figures(fake):
    program = fake()
    result = compile_with(program)
    record = result.record
    assert (record.status, record.compiler_version, record.min_runtime_version) == ("compiled", "16.0.384591198", 14)
    assert (record.cpu_operators.value, record.cpu_operators.provenance) == (0, "compiler")
    assert record.cached_bytes.value > 0 and record.streamed_bytes.value == 0
    assert fake_compiler.unwrap(files(result, "compiled")["m_quant_edgetpu.tflite"]) == write_graph(PLAIN)
    assert list(files(result, "compiler_log")) == ["m_quant_edgetpu.log", "m_quant_compiler_output.log"]
    assert len(fake_compiler.calls(program)) == 1 and not result.notices
    assert pickle.loads(pickle.dumps(result)).record == record


@pytest.mark.parametrize("name", ["m_quant", "-s my $(model)'_quant"])
def test_without_a_compiler_the_recorded_command_finishes_the_job(fake, tmp_path, name):
    result = compile_with(None, name=name, min_runtime_version=13)
    assert result.record.status == "no_compiler" and not result.files
    (tmp_path / f"{name}.tflite").write_bytes(write_graph(PLAIN))
    subprocess.run([fake(), *shlex.split(result.record.command)[1:]], cwd=tmp_path, check=True, capture_output=True)
    assert read_compiled(load_graph(tmp_path / f"{name}_edgetpu.tflite")).min_runtime_version == 13


@pytest.mark.parametrize(
    ("outcome", "failure"),
    [
        ("crash", "crash"),
        ("internal_error", "internal_error"),
        ("no_reason", "no_reason_given"),
        ("half_written", "damaged_output"),
        ("no_output", "no_output"),
        ("silent", "no_reason_given"),
        ("bad_status", "no_reason_given"),
    ],
)
def test_each_way_of_failing_is_a_failure_and_leaves_no_compiled_file(fake, outcome, failure):
    result = compile_with(fake(outcome, version="15.0.340273435"), chain("RELU"))
    assert result.record.status == "failed" and result.record.cause and result.record.remedy
    assert {attempt.failure for attempt in result.record.attempts} == {failure}
    assert [role for role, _, _ in result.files] == ["compiler_log"]


def test_a_success_that_maps_nothing_is_a_failure(fake):
    result = compile_with(fake(refuse=["RELU"]), chain("RELU"))
    assert [attempt.failure for attempt in result.record.attempts] == ["nothing_mapped"]


def test_a_failure_by_chance_is_tried_again(fake):
    result = compile_with(fake("crash", "compile"))
    assert [attempt.succeeded for attempt in result.record.attempts] == [False, True]
    assert result.record.status == "compiled" and not result.notices


def test_a_time_out_is_tried_again_with_more_time(fake):
    program = fake("timeout", "compile")
    assert compile_with(program, timeout_seconds=20).record.status == "compiled"
    assert [call[call.index("--timeout_sec") + 1] for call in fake_compiler.calls(program)] == ["20", "60"]


def test_the_budget_ends_a_compiler_that_hangs(fake):
    result = compile_with(fake("hang"), budget_seconds=1)
    assert [attempt.failure for attempt in result.record.attempts] == ["timeout"]


def test_several_subgraphs_are_given_up_if_they_fail(fake):
    result = compile_with(fake("no_reason", "no_reason", "compile"), multiple_subgraphs=True)
    assert result.record.status == "compiled" and "multiple_subgraphs" not in result.record.command


def test_a_failure_without_a_reason_is_traced_to_its_operator(fake):
    graph = chain("CONV_2D", "RELU", "TANH", "RELU", "RELU")
    result = compile_with(fake(fails_on=["TANH"], version="15.0.340273435"), graph)
    assert result.record.status == "failed"
    assert "operator 2, TANH in layer2" in result.record.cause


def test_the_search_never_hides_the_failure_that_it_works_around(fake):
    result = compile_with(fake(fails_on=["TANH"]))
    assert "--search_delegate" in result.record.command and result.record.cpu_operators.value == 1
    assert codes(result) == ["compiled_in_part", "prediction_disagrees"]
    assert "TANH in layer3" in result.notices[0].message


def test_segments_are_blamed_when_the_model_compiles_in_one_piece(fake):
    result = compile_with(fake("crash", "crash", "compile", version="15.0.340273435"), segments=2)
    assert "does compile in one piece" in result.record.cause


def test_large_activations_are_named_with_smaller_input_sizes(fake):
    result = compile_with(fake("large_activations"), chain("RELU", size=640, channels=16))
    assert "layer0 (1x640x640x16, 6.25 MiB)" in result.record.cause
    assert "544x544" in result.record.remedy and "320x320 (25%" in result.record.remedy


def test_a_node_number_in_the_log_becomes_a_layer(fake):
    program = fake({"replay": "ERROR: Node number 2 (CONV_2D) failed to prepare.", "status": 1})
    assert "CONV_2D in layer2" in compile_with(program).record.cause
    assert len(fake_compiler.calls(program)) == 1


def test_the_log_overrides_the_prediction_and_the_disagreement_is_recorded(fake):
    result = compile_with(fake(refuse=["TANH"]))
    (disagreement,) = result.record.disagreements
    assert (disagreement.kind, disagreement.predicted, disagreement.real) == ("TANH", 0, 1)
    assert disagreement.statuses == ("Operation not supported",) == (result.record.explanations[0].message,)
    assert result.record.cpu_operators.value == 1 and codes(result) == ["prediction_disagrees"]


def replacing_tanh_with(kind):
    def remedy(graph, log):
        assert log.refused_kinds == {"TANH"}
        return graph.splice({op: [op.but(kind=kind)] for op in graph.operators if op.kind == "TANH"})

    return remedy


def test_a_remedy_is_kept_only_if_it_helps(fake):
    remedies = [lambda graph, log: None, replacing_tanh_with("ELU"), replacing_tanh_with("LOGISTIC")]
    result = compile_with(fake(refuse=["TANH", "ELU"]), remedies=remedies)
    assert [attempt.cpu_operators for attempt in result.record.attempts] == [1, 1, 0]
    assert result.graph.operators[-1].kind == result.mapping.operators[-1].kind == "LOGISTIC"
    assert codes(result) == ["restated_for_compiler"]


def test_stranded_convolutions_get_subgraphs_of_their_own(fake):
    result = compile_with(fake(refuse=["LEAKY_RELU"]), chain("CONV_2D", "LEAKY_RELU", "CONV_2D"))
    assert [attempt.cpu_operators for attempt in result.record.attempts] == [2, 1]
    assert result.mapping.cpu_op_indices == (1,) and codes(result) == ["several_subgraphs"]


def test_an_inline_tail_is_no_reason_to_try_again(fake):
    result = compile_with(fake(refuse=["LEAKY_RELU"]), chain("CONV_2D", "LEAKY_RELU", "CONV_2D"), tail_operators=2)
    assert len(result.record.attempts) == 1 and not result.notices


def test_outputs_that_the_compiler_swaps_are_put_back(fake):
    graph = two_outputs()
    result = compile_with(fake("swapped_outputs"), graph)
    compiled = read_graph(files(result, "compiled")["m_quant_edgetpu.tflite"])
    assert [tensor.name for tensor in compiled.outputs] == [tensor.name for tensor in graph.outputs]
    assert codes(result) == ["compiled_order_restored"]


def test_segments_come_out_in_order(fake):
    result = compile_with(fake(), segments=2)
    segments = files(result, "compiled")
    assert list(segments) == [f"m_quant_segment_{index}_of_2_edgetpu.tflite" for index in (0, 1)]
    first, second = map(read_graph, segments.values())
    assert first.outputs[0].name == second.inputs[0].name and not result.notices


def test_co_compiled_models_come_out_too_but_do_not_count(fake, tmp_path):
    (tmp_path / "other.tflite").write_bytes(write_graph(chain("RELU", "ELU")))
    result = compile_with(fake(refuse=["ELU"]), co_compile=tmp_path / "other.tflite")
    assert list(files(result, "co_compiled")) == ["other_edgetpu.tflite"]
    assert result.record.cpu_operators.value == 0 and result.record.command.endswith(f" {tmp_path}/other.tflite")


@pytest.mark.parametrize(("name", "cause"), [("m_quant", "are called m_quant"), ("done", "compiled already")])
def test_a_model_that_cannot_be_co_compiled_is_refused(tmp_path, name, cause):
    (tmp_path / f"{name}.tflite").write_bytes(fake_compiler.wrap(PLAIN))
    with pytest.raises(InputError, match=cause):
        compile_with(None, co_compile=tmp_path / f"{name}.tflite")


def test_an_old_compiler_is_never_given_a_flag_that_it_lacks(fake):
    program = fake(version="14.1.317412892")
    assert compile_with(program, timeout_seconds=60).record.min_runtime_version == 13
    with pytest.raises(ToolError, match="has no --enable_multiple_subgraphs"):
        compile_with(program, multiple_subgraphs=True)


def replaying(pair):
    recorded = {
        f"m_quant_edgetpu{kind}": shared(f"compiler/pairs/{pair}_edgetpu{kind}") for kind in (".tflite", ".log")
    }
    return {"replay": "", "files": recorded}


def test_a_real_result_agrees_with_the_prediction(fake):
    result = compile_with(fake(replaying("yolov8n_320")), load_graph(shared("compiler/pairs/yolov8n_320.tflite")))
    assert result.record.cpu_operators.value == 23 and result.record.cached_bytes.value > 3_000_000
    assert not result.notices


def test_a_real_cut_that_was_not_predicted_is_named_by_layer(fake):
    graph = load_graph(shared("compiler/pairs/dense_leaky_relu.tflite"))
    hopeful = predict(graph.splice({op: [op.but(kind="RELU")] for op in graph.operators[1::2]}), Target())
    result = compile_model(
        graph, "m_quant", CompilerSection(), find_compiler(fake(replaying("dense_leaky_relu"))), hopeful
    )
    assert f"It cut the model at LEAKY_RELU in {graph.operators[1].origin}." in result.notices[0].message


def test_the_result_for_another_model_is_noticed(fake):
    assert "compiled_interface_differs" in codes(compile_with(fake(replaying("dummy"))))


def test_a_model_with_labels_appended_keeps_them(fake):
    graph = load_graph(shared("compiler/pairs/mobilenet_v1_025.tflite"))
    compiled = read_graph(files(compile_with(fake(), graph), "compiled")["m_quant_edgetpu.tflite"])
    assert compiled.envelope.archive == graph.envelope.archive != b""
