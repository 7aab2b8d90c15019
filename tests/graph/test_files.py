import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite
from hypothesis import given
from hypothesis import strategies as st

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Envelope, Operator, Signature, Sparsity, Tensor, read_graph, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from tests.helpers.old_runtimes import run_on
from tests.helpers.requirements import SHARED, shared

PAIRS = sorted(path.name for path in (SHARED / "compiler/pairs").glob("*.tflite")) or ["dummy.tflite"]


def small_graph():
    rng = np.random.default_rng(0)
    build = Builder("block")
    x = Tensor("x", (1, 6, 6, 3))
    features = build.conv(x, rng.normal(size=(5, 3, 3, 3)), rng.normal(size=5), stride=(2, 2), activation="RELU6")
    scores = build.dense(build.reshape(features, (1, 45)), rng.normal(size=(7, 45)), out=Tensor("y", (1, 7)))
    return build.graph([x], [scores])


def plain(value):
    """A generated schema object as plain values, without what is empty."""
    if isinstance(value, np.ndarray | list):
        return [plain(item) for item in value] if isinstance(value, list) else value.tolist()
    if hasattr(value, "__dict__"):
        return {key: item for key, raw in vars(value).items() if (item := plain(raw)) not in (None, [], {}, 0, b"")}
    return value


def contents(file):
    """What a file says, read without our reader, and free of how its tables are numbered."""
    model = tflite.ModelT.InitFromPackedBuf(file, 0)

    def data(index):
        return b"" if model.buffers[index].data is None else bytes(model.buffers[index].data)

    def tensor(graph, index):
        if index < 0:
            return None
        raw = graph.tensors[index]
        return plain(raw) | {"buffer": data(raw.buffer), "hasRank": None}

    def tensors(graph, indices):
        return [tensor(graph, index) for index in (() if indices is None else indices)]

    def operator(graph, op):
        code = model.operatorCodes[op.opcodeIndex]
        options = {k: v for k, v in (plain(op.builtinOptions) or {}).items() if k != "potScaleInt16"}
        wiring = [tensors(graph, indices) for indices in (op.inputs, op.outputs, op.intermediates)]
        kind = max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode, code.version
        return kind, options, plain(op.customOptions) or None, wiring

    def signature(entry):
        graph = model.subgraphs[entry.subgraphIndex]
        return [(item.name, tensor(graph, item.tensorIndex)) for item in (*entry.inputs, *entry.outputs)]

    return {
        "description": model.description or None,
        "tensor counts": [len(graph.tensors) for graph in model.subgraphs],
        "interfaces": [(tensors(graph, graph.inputs), tensors(graph, graph.outputs)) for graph in model.subgraphs],
        "operators": [operator(graph, op) for graph in model.subgraphs for op in graph.operators],
        "metadata": [(entry.name, data(entry.buffer)) for entry in model.metadata or ()],
        "signatures": [(entry.signatureKey, signature(entry)) for entry in model.signatureDefs or ()],
        "archive": members(file),
    }


def members(file):
    if not zipfile.is_zipfile(io.BytesIO(file)):
        return {}
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("name", PAIRS)
def test_real_files_survive_reading_and_writing(name):
    original = shared(f"compiler/pairs/{name}").read_bytes()
    assert contents(write_graph(read_graph(original))) == contents(original)


def test_everything_around_the_graph_survives():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as labels:
        labels.writestr("labels.txt", "cat\ndog\n")
    envelope = Envelope(
        description="made for a test",
        signatures=(Signature("serve", (("image", "x"),), (("scores", "y"),)),),
        metadata=(("note", b"\x00\xff"),),
        subgraphs=(small_graph().but(name="other"),),
        archive=archive.getvalue(),
        unused_codes=(("GELU", None, 2), ("BUILTIN_900", None, 1)),
    )
    graph = small_graph()
    custom = Operator(
        "CUSTOM", (graph.outputs[0], None), (Tensor("z", (2,)),), custom_code="Mine", custom_options=b"\1"
    )
    written = write_graph(graph.but(operators=(*graph.operators, custom), envelope=envelope))

    again = read_graph(written)
    assert write_graph(again) == written
    assert members(written) == {"labels.txt": b"cat\ndog\n"}
    assert again.envelope.signatures == envelope.signatures
    assert again.envelope.metadata == envelope.metadata
    assert again.envelope.unused_codes == envelope.unused_codes
    assert [subgraph.name for subgraph in again.envelope.subgraphs] == ["other"]
    assert (again.operators[-1].label, again.operators[-1].custom_options) == ("Mine", b"\1")
    assert again.operators[-1].inputs[1] is None
    assert again.public_name(again.inputs[0]) == "image"


def test_sparse_weights_survive():
    layout = Sparsity((0, 1), (), (2, (np.array([0, 1, 2]), np.array([2, 0]))))
    packed = Tensor("w", (2, 3), data=np.float32([5, 7]), sparsity=layout)
    build = Builder()
    graph = build.graph([], [build.emit("DENSIFY", [packed], (2, 3))])
    (dense,) = Interpreter(read_graph(write_graph(graph)), "builtin")([])
    assert dense.tolist() == [[0, 0, 5], [7, 0, 0]]


def test_a_signature_follows_a_changed_interface():
    graph = small_graph().but(envelope=Envelope(signatures=(Signature("serve", (("image", "x"),), (("s", "y"),)),)))
    features = graph.operators[0].output
    (signature,) = read_graph(write_graph(graph.between(graph.inputs, [features]))).envelope.signatures
    assert signature == Signature("serve", (("image", "x"),), ((features.name, features.name),))


def test_weights_are_aligned_in_the_file():
    graph = small_graph()
    written = write_graph(graph)
    weights = [tensor.data.tobytes() for tensor in graph.tensors if tensor.is_constant and tensor.size > 40]
    assert [written.index(content) % 16 for content in weights] == [0, 0]


def test_what_we_write_gives_the_same_answers_on_the_boards_runtime():
    feed = [np.random.default_rng(1).normal(size=(1, 6, 6, 3)).astype(np.float32)]
    ((old,),) = run_on("2.5", small_graph(), [feed])
    np.testing.assert_allclose(old, Interpreter(small_graph())(feed)[0], atol=1e-4)


@given(st.floats(0.01, 0.97))
def test_a_truncated_file_is_a_clear_error(share):
    written = write_graph(small_graph())
    with pytest.raises(InputError, match="truncated"):
        read_graph(written[: int(len(written) * share)])


def test_another_kind_of_file_is_a_clear_error():
    with pytest.raises(InputError, match=r"photo.png is not a \.tflite"):
        read_graph(b"\x89PNG\r\n\x1a\n", "photo.png")
