"""Writes small Caffe2 models, and runs them: in the real Caffe2, and as the reader understands them."""

import subprocess
import zlib

import numpy as np
from google.protobuf import text_format

from edgetpu_pipeline.importers.caffe2.convert import read_caffe2
from edgetpu_pipeline.importers.caffe2.netdef import net_class
from edgetpu_pipeline.importers.onnx.runtime import run_onnx
from edgetpu_pipeline.recipe.source import SourceSection
from tests.helpers.requirements import caffe2_python

# Python 3.7. For each folder, it feeds each row of inputs.npy to the blob `data`, and saves the real values of `out`.
_RUNNER = """
import pathlib, sys
import numpy as np
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import workspace

def real(name):
    if isinstance(workspace.C.fetch_blob(name), np.ndarray):
        return workspace.FetchBlob(name)
    blob = workspace.FetchInt8Blob(name)
    return (blob.data.astype(np.float32) - blob.zero_point) * np.float32(blob.scale)

for folder in map(pathlib.Path, sys.argv[1:]):
    print(folder.name, flush=True)
    workspace.ResetWorkspace()
    init, predict = (NetDef.FromString((folder / (name + "_net.pb")).read_bytes()) for name in ("init", "predict"))
    predict.name = "predict"
    workspace.RunNetOnce(init)
    results = []
    for row in np.load(str(folder / "inputs.npy")):
        workspace.FeedBlob("data", row)
        if not results:
            workspace.CreateNet(predict)
        workspace.RunNet("predict")
        results.append(real(predict.external_output[0] if predict.external_output else "out"))
    np.save(str(folder / "outputs.npy"), np.stack(results))
"""


def grid(scale, zero_point=0):
    return {"Y_scale": float(scale), "Y_zero_point": int(zero_point)}


class Nets:
    """A predict_net and its init_net, whose input is the blob `data`."""

    def __init__(self, name="", engine=""):
        self.predict, self.init = net_class()(), net_class()()
        self.engine = engine
        self.random = np.random.default_rng(zlib.crc32(name.encode()))

    def op(self, kind, inputs, outputs="out", **arguments):
        """Blobs are names with spaces between them. Returns the first output's."""
        _append(self.predict, kind, inputs, outputs, arguments, self.engine if kind.startswith("Int8") else "")
        return outputs.split()[0]

    def fill(self, kind, name, **arguments):
        _append(self.init, kind, "", name, arguments, "")
        return name

    def floats(self, name, values):
        return self.fill(
            "GivenTensorFill", name, shape=list(values.shape), values=values.astype(float).ravel().tolist()
        )

    def normal(self, name, *shape):
        return self.floats(name, self.random.normal(0, 0.3, shape))

    def uint8s(self, name, stored, scale, zero_point):
        content = stored.astype(np.uint8).tobytes()
        return self.fill(
            "Int8GivenTensorFill", name, shape=list(stored.shape), values=content, **grid(scale, zero_point)
        )

    def int32s(self, name, stored, scale):
        values = stored.astype(np.int64).tolist()
        return self.fill("Int8GivenIntTensorFill", name, shape=[len(values)], values=values, **grid(scale))

    def save(self, folder, predict="predict_net.pb", init="init_net.pb"):
        folder.mkdir(parents=True, exist_ok=True)
        for name, net in ((predict, self.predict), (init, self.init)):
            is_text = name.endswith("txt")
            (folder / name).write_bytes(text_format.MessageToBytes(net) if is_text else net.SerializeToString())
        return folder


def _append(net, kind, inputs, outputs, arguments, engine):
    op = net.op.add(type=kind.encode(), input=inputs.encode().split(), output=outputs.encode().split())
    op.engine = engine.encode()
    for name, value in arguments.items():
        value = value.encode() if isinstance(value, str) else value
        if isinstance(value, list):
            field = "floats" if value and isinstance(value[0], float) else "ints"
        else:
            field = {float: "f", int: "i", bytes: "s"}[type(value)]
        op.arg.add(name=name.encode(), **{field: value})


def run_in_caffe2(inputs_by_folder):
    """The outputs for each folder's inputs. One process serves all, as it is slow to start."""
    for folder, inputs in inputs_by_folder.items():
        np.save(folder / "inputs.npy", inputs)
    command = [caffe2_python(), "-I", "-c", _RUNNER, *inputs_by_folder]
    run = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, f"Caffe2 failed on {run.stdout.split()[-1:]}: {run.stderr[:2000]}"
    return {folder: np.load(folder / "outputs.npy") for folder in inputs_by_folder}


def shaped(shape, **keys):
    return SourceSection(input_shapes={"": tuple(shape)}, **keys)


def run_as_read(folder, inputs):
    """The first output for each input, from the reader's ONNX model in onnxruntime."""
    section = shaped(inputs.shape[1:])
    return np.stack([outputs[0] for outputs in run_onnx(read_caffe2(folder, section), section, zip(inputs))])
