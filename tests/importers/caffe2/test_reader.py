"""What needs no Caffe2: files, inputs and outputs, and refusals."""

import numpy as np
import onnx
import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.caffe2.convert import read_caffe2
from edgetpu_pipeline.importers.caffe2.files import caffe2_files, find_nets
from edgetpu_pipeline.importers.caffe2.operators import HANDLERS
from edgetpu_pipeline.importers.formats import identify
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support.isolation import isolated
from tests.helpers.requirements import PROJECT
from tests.importers.caffe2.cases import CASES, INPUT, NHWC, RESULT, SHAPE, nets_of, random_weights
from tests.importers.caffe2.nets import Nets, grid, run_as_read, shaped

PREDICT = """
# Fields that inference does not need are passed over.
name: "tiny"
op { input: "data" output: "q" name: "" type: "Int8Quantize" device_option { device_type: 0 }
     arg { name: "Y_scale" f: 0.5 } arg { name: "Y_zero_point" i: 10 } }
op { input: ["q", "w", "b"] output: "q" type: "Int8FC" engine: ""
     arg { name: "Y_scale" f: 2 } arg { name: "Y_zero_point" i: 100 } }
op { input: "q" output: "größe" type: "Int8Dequantize" }
external_input: ["w", "b", "data"]
"""
INIT = r"""
op { output: "w" type: "Int8GivenTensorFill" arg { name: "shape" ints: 2 ints: 2 }
     arg { name: "values" s: "\202\204\000\377" } arg { name: "Y_scale" f: 0.25 } arg { name: "Y_zero_point" i: 128 } }
op { output: "b" type: "Int8GivenIntTensorFill" arg { name: "shape" ints: 2 }
     arg { name: "values" ints: 1000 ints: -100000 } arg { name: "Y_scale" f: 0.125 } }
op { output: "data" type: "GivenTensorFill" arg { name: "shape" ints: 1 ints: 1 } arg { name: "values" floats: 0 } }
"""


def ends(model):
    """The inputs and the outputs, each as a shape by name."""
    return tuple(
        {end.name: tuple(size.dim_value for size in end.type.tensor_type.shape.dim) for end in side}
        for side in (model.graph.input, model.graph.output)
    )


def kinds(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), lambda text: text.encode("utf-16")],
)
def test_text_nets_compute_what_is_worked_out_by_hand(tmp_path, saved):
    (tmp_path / "predict_net.pbtxt").write_bytes(saved(PREDICT))
    (tmp_path / "init_net.pbtxt").write_bytes(saved(INIT))
    assert ends(read_caffe2(tmp_path, shaped((1, 2)))) == ({"data": (1, 2)}, {"größe": (1, 2)})
    # 4 * 0.5 + 2.5 * 1 + 125 lies nearest to 130 on the grid, and the second sum below its end.
    outputs = isolated("Running", run_as_read, tmp_path, np.array([[[4.1, 2.4]]], np.float32))
    assert outputs.ravel().tolist() == [130, -200]


def test_every_case_is_a_valid_model(tmp_path):
    for name in CASES:
        onnx.checker.check_model(read_caffe2(nets_of(name).save(tmp_path), shaped(SHAPE)), full_check=True)


def test_text_and_binary_give_the_same_bytes(tmp_path):
    nets = nets_of("conv")
    binary, text = nets.save(tmp_path / "a"), nets.save(tmp_path / "b", "predict_net.pbtxt", "init_net.pbtxt")
    assert read_caffe2(binary, shaped(SHAPE)) == read_caffe2(text, shaped(SHAPE))


def test_a_change_of_layout_costs_nothing_where_a_layer_undoes_it(tmp_path):
    nets = nets_of("conv_after_nchw")
    nets.op("NHWC2NCHW", nets.op("Int8Dequantize", "out", "real"))
    assert "Transpose" not in kinds(read_caffe2(nets.save(tmp_path), shaped(SHAPE)))


@pytest.mark.parametrize(
    "names",
    [
        ("predict_net.pb", "init_net.pb"),
        ("predict_net.pbtxt", "init_net.pb"),
        ("resnet50_quantized_predict_net.pb", "resnet50_quantized_init_net.pb"),
        ("resetnet_predict_net.pb", "resnet_init_net.pb"),
        ("model.pb", "model_init.pb"),
        ("Crayon-Predict.PB", "Crayon-Init.PB"),
        ("run_net.pb", "exec_net.pb"),
    ],
)
def test_nets_are_found_from_their_folder_or_from_either(tmp_path, names):
    folder = nets_of("relu").save(tmp_path / "my nets ü", *names)
    nets = tuple(folder / name for name in names)
    for path in (folder, *nets):
        assert (identify(path), find_nets(path)) == ("caffe2", nets)


def test_binary_is_preferred_unless_the_text_is_named(tmp_path):
    nets = nets_of("relu")
    nets.save(nets.save(tmp_path), "predict_net.pbtxt")
    assert find_nets(tmp_path)[0].name == "predict_net.pb"
    assert find_nets(tmp_path / "predict_net.pbtxt")[0].name == "predict_net.pbtxt"


def test_of_two_models_in_a_folder_one_must_be_named(tmp_path):
    for name in "ab":
        nets_of("relu").save(tmp_path, f"{name}_predict_net.pb", f"{name}_init_net.pb")
    with pytest.raises(InputError, match=r"several Caffe2 models: a_predict_net\.pb and b_predict_net\.pb"):
        find_nets(tmp_path)
    assert find_nets(tmp_path / "b_predict_net.pb")[1].name == "b_init_net.pb"


@pytest.mark.parametrize("name", ["model.pb", "saved_model.pb", "frozen_predict.pb", "initial.pb"])
def test_other_protocol_buffers_are_left_alone(tmp_path, name):
    (tmp_path / name).touch()
    assert find_nets(tmp_path) is find_nets(tmp_path / name) is None


BAD_FILES = {
    "absent": (None, "its init_net is not beside it"),
    "empty": (b"", "is empty"),
    "cut": (nets_of("conv").init.SerializeToString()[:-9], "truncated or damaged"),
    "cut text": (INIT[:150].encode(), "fails at 3:"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "another model's": (nets_of("float_prelu").init.SerializeToString(), "does not fill weights .*: w, b"),
}


@pytest.mark.parametrize(("content", "words"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_init_net_is_explained(tmp_path, content, words):
    init = nets_of("conv").save(tmp_path) / "init_net.pb"
    init.unlink() if content is None else init.write_bytes(content)
    with pytest.raises(InputError, match=words):
        identify(tmp_path)
        read_caffe2(tmp_path, shaped(SHAPE))


DUMMIES = {
    "one zero": lambda net: net.fill("ConstantFill", "data", shape=[1]),
    "zeros": lambda net: net.floats("data", np.zeros(SHAPE)),
    "a sample": lambda net: net.normal("data", *SHAPE),
    "noise": lambda net: net.fill("GaussianFill", "data", shape=list(SHAPE)),
}


@pytest.mark.parametrize("fill", DUMMIES.values(), ids=DUMMIES)
def test_an_input_that_is_filled_is_still_an_input(tmp_path, fill):
    nets = nets_of("conv")
    fill(nets)
    assert ends(read_caffe2(nets.save(tmp_path), shaped(SHAPE)))[0] == {"data": SHAPE}


def test_a_shape_comes_from_the_flag_the_zoos_file_or_a_full_dummy(tmp_path):
    nets = nets_of("conv")
    nets.fill("ConstantFill", "data", shape=[32, 5, 5, 8])
    nets.save(tmp_path)
    assert ends(read_caffe2(tmp_path, SourceSection()))[0] == {"data": (1, 5, 5, 8)}
    (tmp_path / "value_info.json").write_text('{"data": [1, [1, 6, 6, 8]]}')
    assert ends(read_caffe2(tmp_path, SourceSection()))[0] == {"data": (1, 6, 6, 8)}
    assert ends(read_caffe2(tmp_path, shaped(SHAPE)))[0] == {"data": SHAPE}
    assert tmp_path / "value_info.json" in caffe2_files(tmp_path)


@pytest.mark.parametrize(("case", "example"), [("conv", "1,224,224,3"), ("conv_after_nchw", "1,3,224,224")])
def test_without_a_shape_the_example_is_in_the_nets_layout(tmp_path, case, example):
    with pytest.raises(InputError, match=f"--input-shape {example}"):
        read_caffe2(nets_of(case).save(tmp_path), SourceSection())


def test_several_inputs_and_outputs_keep_their_order_and_constants_stay_constants(tmp_path):
    nets = Nets()
    for name in ("left", "right"):
        nets.fill("ConstantFill", name, shape=[1])
    nets.op("Sum", f"{nets.normal('offset', 1, 3)} left right", "sum")
    nets.op("Concat", f"sum {nets.floats('padding', np.zeros((1, 2)))}", "wide sizes")
    nets.op("Relu", "right", "positive")
    section = SourceSection(input_shapes={"left": (1, 3), "right": (1, 3)}, inputs=("right",))
    inputs, outputs = ends(read_caffe2(nets.save(tmp_path), section))
    assert (list(inputs), outputs) == (["right", "left"], {"wide": (1, 5), "positive": (1, 3)})


@pytest.mark.parametrize("has_grid", [True, False])
def test_a_net_that_begins_and_ends_in_int8_takes_and_gives_real_values(tmp_path, has_grid):
    nets = Nets()
    if has_grid:
        nets.uint8s("data", np.zeros(1), 0.5, 7)
    weights, bias = nets.uint8s("w", np.array([[130]]), 0.25, 128), nets.int32s("b", np.array([8]), 0.125)
    nets.op("Int8FC", f"data {weights} {bias}", **grid(0.05))
    outputs = isolated("Running", run_as_read, nets.save(tmp_path), np.array([[[4.2]]], np.float32))
    assert outputs.item() == pytest.approx(3.0 if has_grid else 3.1)


def test_unsupported_operators_are_named_together_and_can_be_cut_off(tmp_path):
    nets = nets_of("conv")
    nets.op("Int8RoIAlign", "out rois", "pooled")
    nets.op("BoxWithNMSLimit", nets.op("Int8RoIAlign", "pooled rois", "again"), "boxes")
    nets.predict.external_output[:] = [b"boxes"]
    with pytest.raises(InputError, match=r"Int8RoIAlign \(in pooled, again\), BoxWithNMSLimit \(in boxes\)"):
        read_caffe2(nets.save(tmp_path), shaped(SHAPE))
    assert list(ends(read_caffe2(tmp_path, shaped(SHAPE, outputs=("out",))))[1]) == ["out"]


def conv(net, weights=None, **arguments):
    x = net.op("Int8Quantize", "data", "x", **INPUT)
    net.op("Int8Conv", f"{x} {weights or random_weights(net, (4, 3, 3, 8))}", **NHWC | RESULT | arguments)


MISFITS = {
    "the other layout": (lambda net: conv(net, order="NCHW"), "Int8Conv that writes 'out'.* 3 channels.* has 9"),
    "no stride": (lambda net: conv(net, stride=0), "stride or a dilation of 0"),
    "no scale": (lambda net: conv(net, Y_scale=0.0), "are not valid for 8 bits"),
    "a whole scale": (lambda net: conv(net, Y_scale=1), "Y_scale is of the wrong type"),
    "too small an input": (lambda net: conv(net, dilation=5), "larger than its input"),
    "untrained": (lambda net: conv(net, net.fill("XavierFill", "w", shape=[4, 3, 3, 8])), "before training"),
    "too few values": (
        lambda net: conv(net, net.fill("Int8GivenTensorFill", "w", shape=[9], values=b"ab")),
        "2 values",
    ),
    "too few inputs": (lambda net: net.op("FC", "data"), "cannot take 1 input"),
    "training": (lambda net: net.op("SpatialBN", "data" + f" {net.normal('v', 9)}" * 4), "is_test"),
    "a side result": (lambda net: (net.op("Dropout", "data", "y mask"), net.op("Relu", "mask")), "'mask' is not"),
}


@pytest.mark.parametrize(("build", "words"), MISFITS.values(), ids=MISFITS)
def test_what_caffe2_could_not_run_names_its_operator(tmp_path, build, words):
    nets = Nets()
    build(nets)
    with pytest.raises(InputError, match=words):
        read_caffe2(nets.save(tmp_path), shaped(SHAPE))


def test_the_page_lists_every_operator():
    page = (PROJECT / "docs/models.md").read_text()
    table = page.partition("# Caffe2 operators")[2].partition("| Weights")[0]
    listed = {name for row in table.splitlines() if row.startswith("| ") for name in row.split(" | ")[1].split()}
    assert {name.strip(",") for name in listed} - {"Operators", "|"} == set(HANDLERS)
