import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgetpu_pipeline.edgetpu.compiler.log import decode_log, is_recognized, parse_log
from edgetpu_pipeline.edgetpu.compiler.messages import STATUSES
from tests.helpers.requirements import SHARED
from tests.helpers.saved_logs import LOSSLESS, WITH_NOISE

REAL_LOGS = sorted((SHARED / "compiler" / "logs").glob("*.log"))
FIELDS = {"compiler_version", "succeeded", "failure", "models"}

BANNER = "Edge TPU Compiler version 16.0.384591198\n"
TIMER = "Started a compilation timeout timer of 180 seconds.\n"
SEARCH = "Searching for valid delegate with step 1\n"
TRY = "Try to compile segment with 3 ops\n" + TIMER
FAILED = "Compilation failed! \n"


def summary(stem="my net"):
    return (
        f"\nModel compiled successfully in 5 ms.\n\nInput model: {stem}.tflite\nOutput model: {stem}_edgetpu.tflite\n"
        "On-chip memory used for caching model parameters: 1.50MiB\n"
        "Off-chip memory used for streaming uncached model parameters: 64.00B\n"
        "Number of Edge TPU subgraphs: 1\nTotal number of operations: 3\n\n"
        "Operator                       Count      Status\n\n"
        "CONV_2D                        2          Mapped to Edge TPU\n"
        "ELU                            1          Operation not supported\n"
        "Compilation succeeded! \n"
    )


def test_a_summary_becomes_typed_values():
    log = parse_log(BANNER + TIMER + summary())
    (model,) = log.models
    assert (log.compiler_version, log.succeeded, log.failure) == ("16.0.384591198", True, None)
    assert (model.input, model.on_chip_used_bytes, model.off_chip_bytes) == ("my net.tflite", 1_572_864, 64)
    assert (model.ops_on_cpu, model.cpu_count, log.refused_kinds) == (None, 1, {"ELU"})
    assert [explanation.message for explanation in log.explanations] == ["Operation not supported"]


@pytest.mark.parametrize("saved", LOSSLESS.values(), ids=LOSSLESS)
def test_how_a_log_was_saved_makes_no_difference(saved):
    for text in (BANNER + summary(), *(path.read_text() for path in REAL_LOGS)):
        assert parse_log(decode_log(saved(text))) == parse_log(text)


@pytest.mark.parametrize("saved", WITH_NOISE.values(), ids=WITH_NOISE)
def test_wrapping_escapes_and_unforeseen_prefixes_change_no_result(saved):
    longest = max(STATUSES, key=len)
    text = BANNER + summary("/a_long_folder" * 6 + "/net").replace("Operation not supported", longest)
    log = parse_log(decode_log(saved(text)))
    assert log.model_dump(include=FIELDS) == parse_log(text).model_dump(include=FIELDS)
    assert (log.succeeded, log.models[0].operators[1].status, log.models[0].off_chip_bytes) == (True, longest, 64)


@pytest.mark.parametrize("path", REAL_LOGS, ids=lambda path: path.stem)
def test_a_real_log_is_understood_in_full(path):
    log, expected = parse_log(decode_log(path.read_bytes())), json.loads(path.with_suffix(".json").read_text())
    assert log.model_dump(mode="json", include=FIELDS) == {field: expected[field] for field in FIELDS}
    assert {row.status for model in log.models for row in model.operators or ()} <= STATUSES.keys()
    assert is_recognized(log) and not log.unknown_lines


@pytest.mark.parametrize(
    ("text", "failure"),
    [
        (SEARCH + TRY + FAILED + TRY + summary(), None),
        (TIMER + summary("a_segment_0_of_2") + TIMER + summary("a_segment_1_of_2"), None),
        (SEARCH + TRY + FAILED + TRY, "no_reason_given"),
        (SEARCH + TRY + "Compilation timeout. This is usually caused by...\n" + TRY + FAILED, "timeout"),
        (SEARCH + TRY + FAILED + SEARCH + TRY + summary(), "no_reason_given"),
        (TIMER + summary() + TIMER, "no_reason_given"),
        (TIMER + FAILED + TIMER + summary(), "no_reason_given"),
        (TIMER + summary("a_segment_0_of_2"), "no_reason_given"),
        (summary() + "Error opening file for writing: out/a.tflite\nInternal compiler error.", "internal_error"),
        ("Model compiled successfully in 5 ms.\nCompilation succeeded!", "no_reason_given"),
        ("Input: a.tflite\nOutput: a_edgetpu.tflite\n\nOperator  Count  Status\n", "no_reason_given"),
        ("terminate called after throwing an instance of 'std::out_of_range'\n" + FAILED, "crash"),
        ("Aborted", "crash"),
        ("Compilation failed: Internal error\n" + FAILED, "internal_error"),
        ("ERROR: a graph that has dynamic-sized tensors.\nModel not quantized", "dynamic_tensors"),
        ("Invalid model: a.tflite\nModel not quantized", "not_quantized"),
    ],
)
def test_the_verdict_is_on_the_whole_run(text, failure):
    log = parse_log(BANNER + text)
    assert (log.succeeded, log.failure) == (failure is None, failure)
    assert log.succeeded or (log.explanations[0].meaning and log.explanations[0].remedy)


def test_a_file_name_is_not_mistaken_for_a_failure():
    assert parse_log(BANNER + summary("Killed core dumped") + "Operation log: Killed core dumped.log").succeeded


def test_unknown_lines_are_kept_and_an_unknown_status_is_not_mapped():
    log = parse_log(f"$ make\n{BANNER}{summary()}".replace("Operation not supported", "Something new"))
    assert log.unknown_lines == ("$ make",) and log.models[0].cpu_count == 1
    assert "CPU" in log.explanations[0].meaning


@given(st.binary())
def test_an_unreadable_log_is_never_a_success(content):
    log = parse_log(decode_log(content))
    assert not log.succeeded and not is_recognized(log)
