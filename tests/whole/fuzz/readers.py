"""Each reader that is fuzzed: how to make a damaged case for it from our own fixtures, and how to run it."""

import io
import re
import tempfile
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from google.protobuf import text_format
from rich.console import Console

from edgetpu_pipeline.edgetpu.inspection import inspect_file
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Envelope, Quantization, Signature, read_graph, write_graph
from edgetpu_pipeline.importers.caffe2 import operators
from edgetpu_pipeline.importers.caffe2.convert import read_caffe2
from edgetpu_pipeline.importers.load import import_model
from edgetpu_pipeline.importers.onnx import handlers
from edgetpu_pipeline.importers.onnx.file import load_onnx
from edgetpu_pipeline.importers.onnx.source import source_from_onnx
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.report.inspect.inspection import inspection_view
from edgetpu_pipeline.support.isolation import ChildError, isolated
from tests.edgetpu.compiler.test_log import BANNER, FAILED, SEARCH, TRY, summary
from tests.helpers.fake_compiler import FAILURES, wrap
from tests.helpers.saved_logs import LOSSLESS, WITH_NOISE
from tests.helpers.small_project import classifier
from tests.importers.caffe2.cases import CASES, SHAPE, nets_of
from tests.importers.caffe2.nets import shaped
from tests.whole.fuzz.caps import cpu_seconds
from tests.whole.fuzz.mutations import in_bytes, in_protobuf, in_text, in_tflite

SECONDS_FOR_A_CASE = 3


def inspect(file):
    found = inspect_file(file, Target())
    found.model_dump_json()
    Console(file=io.StringIO()).print(inspection_view(found, file, False))


def import_tflite(file):
    """As a build does. The interpreter's own crashes are the child process's to turn into errors."""

    def in_time():
        with cpu_seconds(SECONDS_FOR_A_CASE):
            import_model(Recipe(model=file))

    try:
        isolated("Reading the model", in_time)
    except ChildError as error:
        if "Traceback" in error.output:
            raise RuntimeError(re.findall(r"edgetpu_pipeline/.*", error.output)[-1] + error.cause) from None
        raise


def damaged_log(random, folder):
    text = BANNER + random.choice(("", SEARCH + TRY + FAILED + TRY, *FAILURES.values())) + "\n"
    text += summary(random.choice(("net", "net_segment_0_of_2")))
    content = random.choice([*LOSSLESS.values(), *WITH_NOISE.values()])(text)
    return _written(folder / "case.log", random.choice((in_text, in_text, in_bytes))(random, content))


@cache
def tflite_files():
    """A float model with all that a file may carry, and an int8 one."""
    labels = io.BytesIO()
    with zipfile.ZipFile(labels, "w") as archive:
        archive.writestr("labels.txt", "red\ngreen\nblue\n")
    graph = classifier()
    signature = Signature(inputs=(("picture", "image"),))
    envelope = Envelope("colours", (signature,), (("note", b"1.5"),), (classifier(through="TANH"),), labels.getvalue())

    def in_int8(tensor):
        dtype = "int32" if tensor.rank == 1 else "int8"
        data = None if tensor.data is None else (tensor.data * 50).astype(dtype)
        return tensor.but(dtype=dtype, quantization=Quantization.of(0.02), data=data)

    quantized = graph.substitute({tensor: in_int8(tensor) for tensor in graph.tensors if tensor.is_float})
    return write_graph(graph.but(envelope=envelope)), write_graph(quantized)


def damaged_tflite(random, folder):
    return _written(folder / "case.tflite", random.choice((in_tflite, in_bytes))(random, random.choice(tflite_files())))


@cache
def compiled_graph():
    """Its program is mostly structure, as the model inside is tiny."""
    graph = classifier()
    last = graph.operators[-1]
    return read_graph(wrap(graph.between(last.operands, last.outputs), streamed_bytes=8))


def damaged_compiled(random, folder):
    graph = compiled_graph()
    (op,) = graph.operators
    if random.random() < 0.2:
        return _written(folder / "case.tflite", random.choice((in_tflite, in_bytes))(random, write_graph(graph)))
    damaged = replace(op, custom_options=in_bytes(random, op.custom_options))
    return _written(folder / "case.tflite", write_graph(graph.but(operators=(damaged,))))


def damaged_caffe2(random, folder):
    nets = nets_of(random.choice(list(CASES)))
    contents = {"predict_net.pb": nets.predict.SerializeToString(), "init_net.pb": nets.init.SerializeToString()}
    name, net = random.choice((("predict_net.pb", nets.predict),) * 2 + (("init_net.pb", nets.init),))
    words = [*operators.HANDLERS, *(f"Int8{kind}" for kind in operators.HANDLERS), "", "NHWC", "DNNLOWP", "axis"]
    match random.randrange(10):
        case 0:
            contents[name] = in_bytes(random, contents[name])
        case 1:
            contents[name] = in_text(random, text_format.MessageToBytes(net))
        case _:
            contents[name] = in_protobuf(random, net, words).SerializeToString()
    for name, content in contents.items():
        _written(folder / name, content)
    return folder


@cache
def onnx_model(case):
    with tempfile.TemporaryDirectory() as folder:
        return read_caffe2(nets_of(case).save(Path(folder)), shaped(SHAPE))


def damaged_onnx(random, folder):
    model = onnx_model(random.choice(list(CASES)))
    words = sorted({kind for key in handlers.HANDLERS for kind in key})
    if random.random() < 0.1:
        return _written(folder / "case.onnx", in_bytes(random, model.SerializeToString()))
    return _written(folder / "case.onnx", in_protobuf(random, model, words).SerializeToString())


def _written(file, content):
    file.write_bytes(content)
    return file


READERS = {
    "log": (damaged_log, inspect),
    "tflite": (damaged_tflite, inspect),
    "import": (damaged_tflite, import_tflite),
    "compiled": (damaged_compiled, inspect),
    "caffe2": (damaged_caffe2, lambda folder: read_caffe2(folder, shaped(SHAPE))),
    "onnx": (damaged_onnx, lambda file: source_from_onnx(load_onnx(file), SourceSection(), "onnx")),
}
