"""Small files that once took a reader's time or memory, and a short stretch of each campaign."""

import struct
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite
from flatbuffers import flexbuffers

from edgetpu_pipeline.edgetpu.compiler.compiled import read_compiled
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import read_graph, write_graph
from edgetpu_pipeline.importers.caffe2.netdef import read_net
from edgetpu_pipeline.support.isolation import isolated
from tests.helpers.small_project import classifier
from tests.importers.caffe2.nets import Nets
from tests.whole.fuzz.campaign import fuzz
from tests.whole.fuzz.caps import cap_memory, cpu_seconds
from tests.whole.fuzz.forgeries import Shared, tflite_with, zipped
from tests.whole.fuzz.readers import READERS, compiled_graph


def capped(read, argument):
    def read_within_caps():
        cap_memory(50 << 20)
        with cpu_seconds(5):
            return read(argument)

    return isolated("Reading", read_within_caps)


@pytest.mark.parametrize("reader", READERS)
def test_damaged_files_are_read_or_refused(reader):
    tally = fuzz(reader, range(15 if reader == "import" else 60))
    assert not tally.findings
    assert tally.outcomes["read"], "all cases fail at once, so they reach nothing"


def one_long_name(model, main):
    main.tensors += [Shared(tflite.TensorT(name="n" * 100_000))] * 10_000


def one_long_list_of_scales(model, main):
    scales = tflite.QuantizationParametersT(scale=np.ones(25_000, np.float32))
    main.tensors += [Shared(tflite.TensorT(quantization=scales))] * 10_000


def one_long_signature(model, main):
    model.signatureDefs = [Shared(tflite.SignatureDefT([Shared(tflite.TensorMapT("x" * 100))] * 5000))] * 5000


def one_buffer_as_all_metadata(model, main):
    model.buffers.append(tflite.BufferT(np.zeros(100_000, np.uint8)))
    model.metadata = [Shared(tflite.MetadataT("note", len(model.buffers) - 1))] * 10_000


def one_result_of_all_operators(model, main):
    main.operators += main.operators[-1:]


@pytest.mark.parametrize(
    "change",
    [
        one_long_name,
        one_long_list_of_scales,
        one_long_signature,
        one_buffer_as_all_metadata,
        one_result_of_all_operators,
    ],
)
def test_a_tflite_that_names_the_same_bytes_over_and_over_is_damaged(change):
    with pytest.raises(InputError, match="damaged"):
        capped(read_graph, tflite_with(change))


def with_flag_bits(archive, bits):
    place = archive.index(b"PK\x01\x02") + 8
    return archive[:place] + struct.pack("<H", bits) + archive[place + 2 :]


LABELS = {"labels.txt": "red\ngreen\nblue\n" * 9}
ATTACHMENTS = {
    "understated": lambda: zipped({"labels.txt": bytes(60 << 20)}, claimed_size=10),
    "encrypted": lambda: with_flag_bits(zipped(LABELS), 1),
    "not deflated": lambda: zipped(LABELS).replace(b"labels.txt+", b"labels.txt\xff", 1),
    "bzip2": lambda: zipped(LABELS, method=zipfile.ZIP_BZIP2),
}


@pytest.mark.parametrize("archive", ATTACHMENTS.values(), ids=ATTACHMENTS)
def test_a_model_is_read_without_attachments_that_cannot_be(archive):
    graph = capped(read_graph, write_graph(classifier()) + archive())
    assert len(graph.operators) == len(classifier().operators)
    assert b"labels.txt" not in graph.envelope.archive


def test_a_compiled_program_whose_weights_run_past_its_end_is_damaged():
    (op,) = compiled_graph().operators
    package = flexbuffers.GetRoot(op.custom_options).AsMap["4"].AsStringBytes
    length = struct.pack("<I", read_compiled(compiled_graph()).cached_bytes)
    assert package.count(length) == 1
    damaged = replace(op, custom_options=op.custom_options.replace(length, struct.pack("<I", 1 << 30)))
    with pytest.raises(InputError, match="cannot be read"):
        read_compiled(compiled_graph().but(operators=(damaged,)))


def test_weights_in_text_form_are_read_exactly_and_in_little_memory(tmp_path):
    nets = Nets()
    weights = nets.random.choice(np.frombuffer(b"\0\xff\\\"'#\n7", np.uint8), 500_000)
    nets.uint8s("w", weights, 0.1, 128)
    file = nets.save(tmp_path, init="init_net.pbtxt") / "init_net.pbtxt"
    assert capped(lambda path: read_net(path).ops[0].arguments["values"].s, file) == weights.tobytes()
