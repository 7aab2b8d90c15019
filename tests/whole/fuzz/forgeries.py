"""Files that take almost no room, and claim to hold a great deal."""

import io
import struct
import zipfile

import flatbuffers
from ai_edge_litert import schema_py_generated as tflite

from edgetpu_pipeline.graph import write_graph
from tests.helpers.small_project import classifier


def sparse(file, head, size):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        stream.write(head)
        stream.truncate(size)
    return file


def written(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def zipped(members, claimed_size=None, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
            if claimed_size is not None:  # The directory is written last, from these.
                archive.getinfo(name).file_size = claimed_size
    return stream.getvalue()


def bitmap(width, height):
    return b"BM" + struct.pack("<I4xIIiiHH24x", 54, 54, 40, width, height, 1, 24)


class Shared:
    """A table of a flatbuffer that is written once, however many lists hold it."""

    def __init__(self, table):
        self.table, self.offset = table, None

    def Pack(self, builder):
        self.offset = self.offset or self.table.Pack(builder)
        return self.offset


def tflite_with(change):
    """The small classifier's file, once `change` has been at the schema's model and its main subgraph."""
    model = tflite.ModelT.InitFromPackedBuf(write_graph(classifier()), 0)
    change(model, model.subgraphs[0])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
