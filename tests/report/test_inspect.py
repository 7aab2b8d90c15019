import json
import subprocess
import sys

import pytest

from edgetpu_pipeline.graph import Builder, Operator, read_graph, write_graph
from edgetpu_pipeline.rewrites.tail.join import bind_tail, inline_tail
from tests.edgetpu.compiler.test_log import BANNER, summary
from tests.edgetpu.graphs import activation, chain
from tests.helpers.fake_compiler import wrap

CUT = chain("CONV_2D", "LEAKY_RELU", "CONV_2D", "LOG_SOFTMAX")


@pytest.fixture
def inspect(cli, tmp_path):
    """The file's name says nothing, since the content has to decide."""

    def run(content, *flags):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else write_graph(content))
        code, output = cli("inspect", tmp_path / "file", *flags)
        return json.loads(output) if "--json" in flags and not code else (code, " ".join(output.split()))

    return run


def float_model():
    builder, x = Builder("head"), activation(1, 4, dtype="float32")
    return builder.graph([x], [builder.unary("HARD_SWISH", builder.dense(x, [[1, 2, 3, 4]]))])


def test_a_model_as_json(inspect):
    found = inspect(CUT, "--json")
    assert (found["kind"], found["provenance"], found["once_quantized"]) == ("model", "predicted", None)
    assert (found["cpu_op_indices"], found["unknown_op_indices"]) == ([1, 2, 3], [3])
    assert found["operators"][1]["evidence"].startswith("Seen")
    assert inspect(CUT, "--json", "--multiple-subgraphs")["cpu_op_indices"] == [1]


def test_a_model_on_the_terminal_names_the_cut_and_not_what_follows(inspect):
    code, output = inspect(CUT)
    assert code == 0 and "1 on the Edge TPU, 3 on the CPU" in output and "estimated, not measured" in output
    assert "LEAKY_RELU in layer1" in output and "50% of the compute" in output and "layer2" not in output
    assert "stranded layer2" in inspect(CUT, "--operators")[1]


@pytest.mark.parametrize(("given", "major"), [("16", 16), ("16.0", 16), ("14.1", 14), ("2.0.291256449", 2)])
def test_the_compiler_version_may_be_given_in_full(inspect, given, major):
    found = inspect(chain("RELU", "RSQRT"), "--json", "--compiler-version", given)
    assert (found["compiler_version"], found["cpu_op_indices"]) == (major, [] if major == 16 else [1])


@pytest.mark.parametrize("given", ["latest", "13", "16.x", "0"])
def test_a_version_that_never_was_is_bad_input(inspect, given):
    code, output = inspect(CUT, "--compiler-version", given)
    assert code == 2 and "16.0, 15.0, 14.1" in output


def test_a_float_model_is_told_as_it_is_and_once_quantized(inspect):
    found = inspect(float_model(), "--json")
    assert (found["cpu_op_indices"], found["once_quantized"]["cpu_op_indices"]) == ([0, 1], [1])
    output = inspect(float_model())[1]
    assert "As it is: nothing on the Edge TPU" in output and "Once quantized: 1 on the Edge TPU, 1 on the CPU" in output


def test_a_compiled_model(inspect):
    wrapped = read_graph(wrap(CUT, min_runtime_version=13, streamed_bytes=2048))
    builder = Builder("last")
    last = builder.unary("GELU", wrapped.outputs[0])
    graph = wrapped.but(operators=(*wrapped.operators, *builder.operators), outputs=(last,))
    found = inspect(graph, "--json")
    assert (found["kind"], found["min_runtime_version"], found["cpu_op_indices"]) == ("compiled", 13, [1])
    assert found["streamed_bytes"] == {"value": 2048, "unit": "bytes", "provenance": "compiler"}
    output = inspect(graph)[1]
    assert "2.00 KiB streamed" in output and "GELU in last" in output and "GELU is newer than the board's" in output


def test_a_log(inspect):
    content = f"{BANNER}{summary()}a stray line".encode("utf-16")
    assert inspect(content, "--json")["models"][0]["total_ops"] == 3
    output = inspect(content)[1]
    assert "1 on the CPU" in output and "Refused 1 ELU" in output and "a stray line" in output


def test_a_failed_log_is_explained(inspect):
    code, output = inspect(f"{BANNER}Invalid model: a.tflite\nModel not quantized".encode())
    assert code == 0 and "The compilation failed" in output and "often untrue" in output


def test_names_stay_text(inspect):
    x = activation(1, 4, name="[bold]\x1b[2J:smile:")
    builder = Builder()
    assert "[bold] [2J:smile:" in inspect(builder.graph([x], [builder.unary("RELU", x)]))[1]


BAD_FILES = {
    "neither a .tflite model nor a log": b"",
    "nor a log": b"\x89HDF\r\n\x1a\n" + bytes(range(256)),
    "truncated": write_graph(CUT)[:300],
    "lacks the tensors": CUT.splice({CUT.operators[0]: [CUT.operators[0].but(inputs=CUT.inputs)]}),
    "program in it cannot be read": CUT.but(
        operators=(Operator("CUSTOM", CUT.inputs, CUT.outputs, custom_code="edgetpu-custom-op"),)
    ),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_bad_input(inspect, cause):
    code, output = inspect(BAD_FILES[cause], "--json")
    assert code == 2 and cause in output


def test_a_folder_or_a_missing_file_is_bad_input(cli, tmp_path):
    assert cli("inspect", tmp_path)[0] == cli("inspect", tmp_path / "absent")[0] == 2


def test_nothing_heavy_is_imported(tmp_path):
    (tmp_path / "m.tflite").write_bytes(write_graph(CUT))
    script = "import sys; from edgetpu_pipeline.tasks.program import main; main(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, "inspect", tmp_path / "m.tflite"], text=True)
    assert "LEAKY_RELU" in loaded and not {"tensorflow", "docker", "fabric", "PIL"} & set(loaded.split())


def test_the_estimate_is_for_the_chosen_host(cli, tmp_path):
    file = tmp_path / "model.tflite"
    file.write_bytes(write_graph(CUT))
    code, printed = cli("inspect", file, "--host", "pcie")
    assert code == 0 and "a frame on a desktop with PCIe (predicted). The largest part is" in " ".join(printed.split())
    code, printed = cli("inspect", file, "--host", "pi")
    assert code == 2 and "Give one of usb3, usb2, pcie, dev-board." in printed


@pytest.mark.parametrize("content", [b"", Builder().graph([x := activation(1, 4)], [x])])
def test_an_empty_file_or_model_is_on_no_edge_tpu(inspect, content):
    code, output = inspect(content)
    assert code == 2 and "wholly" not in output


def test_an_inline_tail_is_post_processing(inspect):
    body, builder = chain("CONV_2D"), Builder("tail")
    x = activation(*body.outputs[0].shape, dtype="float32")
    tail = builder.graph([x], [builder.conv(x, [[[[1.0] * x.shape[-1]]]])])
    whole = inline_tail(body, bind_tail(tail, body))
    assert inspect(whole, "--json")["quantization"] == "full"
    assert "but for 2 operators of post-processing" in inspect(whole)[1]
