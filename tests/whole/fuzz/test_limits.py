"""Past each limit comes a refusal, in little time and memory. Each case runs in a child, with both capped."""

import io
import json
import re
import resource
from dataclasses import replace

import h5py
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as tflite

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.commands.regress.baseline import load_baseline
from edgetpu_pipeline.data.labels.class_names import read_class_names
from edgetpu_pipeline.data.text import read_json, read_text, read_yaml
from edgetpu_pipeline.edgetpu.inspection import inspect_file
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Envelope, Graph, Operator, Tensor, write_graph
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.archives import unpack
from edgetpu_pipeline.support.isolation import isolated
from tests.helpers.requirements import PROJECT
from tests.helpers.small_project import classifier, run, write_pictures
from tests.importers.caffe2.cases import SHAPE, nets_of
from tests.importers.caffe2.nets import Nets
from tests.whole.fuzz.caps import cap_memory, cpu_seconds
from tests.whole.fuzz.forgeries import Shared, bitmap, sparse, tflite_with, written, zipped

LIMITS = {name: limit for name, limit in vars(limits).items() if isinstance(limit, limits.Limit)}
HUGE = (1, 100_000, 100_000, 3)
TERABYTE = 1 << 40
TFLITE_HEAD, ONNX_HEAD, GRAPH_HEAD = b"\x1c\0\0\0TFL3", b"\x08\x08\x12\x01x", b"\n\x10\n\x01x\x12\x0bPlaceholder"


def refusal_of(attempt, folder):
    """The message of the InputError, which stands for exit code 2."""
    with pytest.raises(InputError) as caught:
        isolated("Trying a limit", _capped, attempt, folder)
    return caught.value.cause


def _capped(attempt, folder):
    cap_memory(400 << 20)
    with cpu_seconds(10):
        attempt(folder)


def build(model, data=None, **keys):
    """Samples lie beside the model, unless `data` is given."""
    folder = model.parent
    if data is None:
        write_pictures(data := folder / "pictures", 3, seed=0)
    keys |= {"data": {"calibration": data}, "preprocess": {"mean": 0, "std": 255}, "output": {"folder": folder / "out"}}
    build_edgetpu(Recipe.model_validate({"model": model, **keys}))


def build_on(data):
    build(written(data.parent / "model.tflite", write_graph(classifier())), data)


def inspect(file):
    inspect_file(file, Target())


def relu_of(shape):
    x, y = Tensor("x", shape), Tensor("y", shape)
    return write_graph(Graph((x,), (y,), (Operator("RELU", (x,), (y,)),)))


def endless_loop():
    def looping(name):
        x, y = Tensor("x", (1,)), Tensor("y", (1,))
        options = {"cond_subgraph_index": 1, "body_subgraph_index": 1}
        return Graph((x,), (y,), (Operator("WHILE", (x,), (y,), options),), name)

    return write_graph(looping("main").but(envelope=Envelope(subgraphs=(looping("body"),))))


def with_repeats(field, count):
    def change(model, main):
        owner = model if field == "subgraphs" else main
        setattr(owner, field, [Shared(getattr(owner, field)[0])] * count)

    return lambda: tflite_with(change)


def one_buffer_for_all():
    def change(model, main):
        model.buffers.append(tflite.BufferT(np.zeros(1 << 20, np.uint8)))
        main.tensors += [Shared(tflite.TensorT([1 << 18], buffer=len(model.buffers) - 1))] * 2100

    return tflite_with(change)


TFLITE_FILES = {
    "operators": ("OPERATORS", with_repeats("operators", limits.OPERATORS.most + 1)),
    "tensors": ("TENSORS", with_repeats("tensors", limits.TENSORS.most + 1)),
    "subgraphs": ("SUBGRAPHS", with_repeats("subgraphs", limits.SUBGRAPHS.most + 1)),
    "one buffer for all": ("MODEL_SIZE", one_buffer_for_all),
    "a huge tensor": ("TENSOR_SIZE", lambda: relu_of(HUGE)),
    "a huge empty tensor": ("TENSOR_SIZE", lambda: relu_of((0, *HUGE))),
    "many axes": ("TENSOR_RANK", lambda: relu_of((1,) * 33)),
    "a loop in itself": ("NESTING", endless_loop),
    "attachments": ("ATTACHMENTS_SIZE", lambda: relu_of((1,)) + zipped({"labels.txt": "a"}, 100 << 20)),
}


@pytest.mark.parametrize(("limit", "content"), TFLITE_FILES.values(), ids=TFLITE_FILES)
def test_a_tflite_past_a_limit_is_neither_inspected_nor_built(tmp_path, limit, content):
    file = written(tmp_path / "model.tflite", content())
    for attempt in (inspect, build):
        assert f"limit of {LIMITS[limit]} for {LIMITS[limit].subject}" in refusal_of(attempt, file)


def onnx_file(folder, shape=(1, 3), nodes=(), **keys):
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    graph = onnx.helper.make_graph(nodes or [onnx.helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y], **keys)
    return written(folder / "model.onnx", onnx.helper.make_model(graph).SerializeToString())


def onnx_filling_a_huge_tensor(folder):
    nodes = [onnx.helper.make_node("ConstantOfShape", ["s"], ["c"]), onnx.helper.make_node("Add", ["x", "c"], ["y"])]
    return onnx_file(folder, nodes=nodes, initializer=[onnx.numpy_helper.from_array(np.array(HUGE), "s")])


def caffe2_filling_a_huge_tensor(folder):
    nets = Nets()
    nets.op("Add", f"data {nets.fill('ConstantFill', 'c', shape=list(HUGE), value=1.0)}")
    return nets.save(folder / "nets")


def caffe2_with(folder, name, content):
    (nets_of("conv").save(folder / "nets") / "init_net.pb").unlink()
    file = folder / "nets" / name
    return (sparse(file, b"op {", content) if isinstance(content, int) else written(file, content)).parent


def hdf5_with_huge_weights(folder):
    with h5py.File(folder / "model.h5", "w") as file:
        file.attrs["model_config"] = "{}"
        file.create_dataset("model_weights/kernel", HUGE, "float32")
    return folder / "model.h5"


def keras_file(folder, config="{}", claimed_size=None):
    members = {"config.json": config, "metadata.json": '{"keras_version": "3"}', "model.weights.h5": ""}
    return written(folder / "model.keras", zipped(members, claimed_size))


def saved_model_with_huge_weights(folder):
    sparse(folder / "saved/variables/variables.data-00000-of-00001", b"", TERABYTE)
    return written(folder / "saved/saved_model.pb", b"\x08\x01\x12").parent


ONE_OPERATOR = nets_of("quantize").init.SerializeToString()
MODELS = {
    "tflite": ("MODEL_SIZE", lambda at: sparse(at / "model.tflite", TFLITE_HEAD, TERABYTE)),
    "frozen graph": ("MODEL_SIZE", lambda at: sparse(at / "model.pb", GRAPH_HEAD, TERABYTE)),
    "saved model": ("MODEL_SIZE", saved_model_with_huge_weights),
    "saved model's own file": ("MODEL_SIZE", lambda at: saved_model_with_huge_weights(at) / "saved_model.pb"),
    "h5": ("MODEL_SIZE", lambda at: sparse(at / "model.h5", b"\x89HDF\r\n\x1a\n", TERABYTE)),
    "h5 tensor": ("TENSOR_SIZE", hdf5_with_huge_weights),
    "keras": ("MODEL_SIZE", lambda at: keras_file(at, claimed_size=TERABYTE)),
    "keras nesting": ("NESTING", lambda at: keras_file(at, '{"a":' * 101 + "1" + "}" * 101)),
    "pytorch": ("MODEL_SIZE", lambda at: sparse(at / "model.pt2", b"PK\x03\x04", TERABYTE)),
    "pytorch unpacked": ("MODEL_SIZE", lambda at: written(at / "model.pt", zipped({"m/data.pkl": ""}, TERABYTE))),
    "onnx": ("MODEL_SIZE", lambda at: sparse(at / "model.onnx", ONNX_HEAD, TERABYTE)),
    "onnx input": ("TENSOR_SIZE", lambda at: onnx_file(at, HUGE)),
    "onnx constant": ("TENSOR_SIZE", onnx_filling_a_huge_tensor),
    "onnx nodes": ("OPERATORS", lambda at: onnx_file(at, nodes=[onnx.NodeProto()] * (limits.OPERATORS.most + 1))),
    "caffe2": ("MODEL_SIZE", lambda at: caffe2_with(at, "init_net.pb", TERABYTE)),
    "caffe2 text": ("MODEL_TEXT_SIZE", lambda at: caffe2_with(at, "init_net.pbtxt", limits.MODEL_TEXT_SIZE.most + 1)),
    "caffe2 nesting": ("NESTING", lambda at: caffe2_with(at, "init_net.pbtxt", "a {" * 10_000)),
    "caffe2 tensor": ("TENSOR_SIZE", caffe2_filling_a_huge_tensor),
    "caffe2 operators": ("OPERATORS", lambda at: caffe2_with(at, "init_net.pb", ONE_OPERATOR * 100_001)),
}


@pytest.mark.parametrize(("limit", "write"), MODELS.values(), ids=MODELS)
def test_a_model_past_a_limit_is_not_built(tmp_path, limit, write):
    model = write(tmp_path)
    source = {"input_shapes": {"": SHAPE}} if model.name == "nets" else {}
    assert f"limit of {LIMITS[limit]} " in refusal_of(lambda path: build(path, source=source), model)


def deep_folders(root):
    written(root.joinpath(*"a" * 102, "picture.bmp"), bitmap(1, 1) + bytes(4))
    return root


def huge_array(file):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": HUGE})
    return sparse(file, header.getvalue(), header.tell() + int(np.prod(HUGE)))


def just_over(limit, name, head=b""):
    return lambda at: sparse(at / name, head, LIMITS[limit].most + 1)


def unpack_beside(archive):
    unpack(archive, archive.with_name("unpacked"))


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
OTHER_FILES = {
    "model to inspect": ("MODEL_SIZE", inspect, just_over("MODEL_SIZE", "model.tflite", TFLITE_HEAD)),
    "log": ("LOG_SIZE", inspect, lambda at: sparse(at / "compiler.log", b"Edge TPU", 1 << 30)),
    "image": ("IMAGE_SIZE", build_on, lambda at: written(at / "data/a.bmp", bitmap(1, 178_956_971)).parent),
    "array": ("TENSOR_SIZE", build_on, lambda at: huge_array(at / "samples.npy")),
    "npz": ("ARCHIVE_SIZE", build_on, lambda at: written(at / "samples.npz", zipped({"x.npy": ""}, TERABYTE))),
    "folders": ("NESTING", build_on, lambda at: deep_folders(at / "data")),
    "text": ("TEXT_SIZE", read_text, just_over("TEXT_SIZE", "labels.csv")),
    "classes": ("CLASSES", read_class_names, lambda at: written(at / "classes.txt", "0 cat\n4000000000 dog\n")),
    "json": ("NESTING", read_json, lambda at: written(at / "a.json", "[" * 101 + "]" * 101)),
    "endless json": ("NESTING", read_json, lambda at: written(at / "a.json", "[" * 1_000_000)),
    "yaml": ("YAML_SIZE", read_yaml, just_over("YAML_SIZE", "data.yaml")),
    "deep yaml": ("NESTING", read_yaml, lambda at: written(at / "a.yaml", "- " * 100_000)),
    "yaml aliases": ("YAML_REPEATS", read_yaml, lambda at: written(at / "a.yaml", ALIASES)),
    "recipe": ("RECIPE_SIZE", Recipe.load, just_over("RECIPE_SIZE", "recipe.toml")),
    "deep recipe": ("NESTING", Recipe.load, lambda at: written(at / "recipe.toml", "a = " + "[" * 100_000)),
    "deep key": ("NESTING", Recipe.load, lambda at: written(at / "recipe.toml", "a." * 100_000 + "a = 1")),
    "baseline": ("BASELINE_SIZE", load_baseline, just_over("BASELINE_SIZE", "baseline.json")),
    "archive": ("ARCHIVE_SIZE", unpack_beside, lambda at: written(at / "a.zip", zipped({"a": ""}, TERABYTE))),
    "deep archive": ("NESTING", unpack_beside, lambda at: written(at / "a.zip", zipped({"a/" * 2000 + "a": ""}))),
}


@pytest.mark.parametrize(("limit", "attempt", "write"), OTHER_FILES.values(), ids=OTHER_FILES)
def test_any_other_file_past_a_limit_is_refused(tmp_path, limit, attempt, write):
    assert f"limit of {LIMITS[limit]} " in refusal_of(attempt, write(tmp_path))


def test_an_archive_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_FILES", replace(limits.ARCHIVE_FILES, most=2))
    assert "2 files" in refusal_of(unpack_beside, written(tmp_path / "a.zip", zipped(dict.fromkeys("abc", ""))))


@pytest.mark.slow
def test_a_tensorflow_constant_past_the_limit_is_refused_before_it_is_converted(tmp_path):
    axes = " ".join(f"dim {{ size: {size} }}" for size in HUGE)
    value = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {axes} }} float_val: 1 }}"
    node = f'node {{ name: "c" op: "Const" attr {{ key: "value" value {{ {value} }} }} }}'
    with pytest.raises(InputError, match=f"The constant 'c' .* {limits.TENSOR_SIZE}"):
        build(written(tmp_path / "graph.pbtxt", node))


def test_the_command_exits_with_2_under_a_memory_cap(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    result = run("inspect", sparse(tmp_path / "model.tflite", TFLITE_HEAD, TERABYTE), preexec_fn=cap)
    assert (result.returncode, "2 GiB" in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def test_what_is_at_a_limit_passes(tmp_path):
    limits.check_shape((1 << 14, 1 << 14, *[1] * 30), "A tensor")
    deepest = "[" * 100 + "]" * 100
    assert json.dumps(read_json(written(tmp_path / "a.json", deepest))) == deepest
    assert read_yaml(written(tmp_path / "a.yaml", "a: &a [x]\nb: *a")) == {"a": ["x"], "b": ["x"]}


def test_the_page_states_the_limits_of_the_code():
    section = (PROJECT / "docs/data.md").read_text().partition("\n## Limits\n")[2]
    rows = re.findall(r"^\| (.+?) \| (\d.*?) \|", section, re.MULTILINE)
    assert [(subject.lower(), most) for subject, most in rows] == [(x.subject.lower(), str(x)) for x in LIMITS.values()]
