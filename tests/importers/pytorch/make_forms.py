"""Saves one model in each way that people do, and exports it from there."""

import argparse
import copy
import json
import pickle
import sys
import zipfile
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from tests.importers.pytorch import nets, quantized_nets
from tests.importers.pytorch.exporting import FOLDER, SHAPED, export, export_made_by, save
from tests.importers.pytorch.nets import SHAPE, Small

NET = Small().eval()
EXAMPLE = torch.randn(SHAPE)
SCRIPT = """
from torch import nn

class Scripted(nn.Module):
    def forward(self, x):
        return x * 2

def sized(classes):
    return nn.Linear(2, classes)

def broken():
    return 1 / 0
"""
ULTRALYTICS = """
import os
from torch import nn

assert os.environ["YOLO_OFFLINE"] == "true" and os.environ["YOLO_AUTOINSTALL"] == "false"

class Head(nn.Module):
    export, yaml = False, {}

    def fuse(self):
        return self

    def forward(self, x):
        return x.flatten(2) if self.export else (x.flatten(2), [x])

class YOLO:
    task, names, overrides = "detect", {0: "cat", 1: "dog"}, {"imgsz": 32}

    def __init__(self, path):
        self.model = Head()
        path.with_suffix(".onnx").touch()
"""


class Settings(dict):
    """As Lightning keeps its hyperparameters."""


class LeavesAMark:
    """Shows whether a pickle was run."""

    def __init__(self, name):
        self.mark = FOLDER / f"{name}.ran"

    def __reduce__(self):
        return Path.touch, (self.mark,)


class WritesFiles(nn.Module):
    def forward(self, x):
        torch.save(x, "x.pt")
        return x


def saved(name, content, write=torch.save, **options):
    write(content, FOLDER / name, **options)
    return FOLDER / name


def edited(path, name, change):
    """A copy of a zip, with `change` applied to each member."""
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(FOLDER / name, "w") as result:
        for member in archive.namelist():
            result.writestr(member, change(member, archive.read(member)))
    return FOLDER / name


def prefixed(prefix, net=NET):
    return {prefix + name: tensor for name, tensor in net.state_dict().items()}


def torchscript():
    scripted = torch.jit.script(NET)
    scripted._save_for_lite_interpreter(str(FOLDER / "lite.ptl"))
    training = copy.deepcopy(NET).train()
    traced_in_training = torch.jit.trace(training, EXAMPLE, check_trace=False)
    quantized = quantized_nets.fx()
    traced = torch.jit.trace(quantized, EXAMPLE)
    files = {
        "scripted": (scripted, NET, SHAPED),
        "traced": (torch.jit.trace(NET, torch.randn(4, *SHAPE[1:])), NET, {}),
        "frozen": (torch.jit.freeze(scripted), NET, SHAPED),
        "traced_in_training": (traced_in_training, training.eval(), {}),
        "traced_quantized": (traced, quantized, {}),
        "frozen_quantized": (torch.jit.freeze(traced), quantized, SHAPED),
        "scripted_no_shape": (scripted, NET, {}),
        "writes_files": (torch.jit.script(WritesFiles()), None, SHAPED),
    }
    for name, (module, original, source) in files.items():
        yield name, export(saved(f"{name}.pt", module, torch.jit.save), original, **source)
    yield "lite", export(FOLDER / "lite.ptl", NET, **SHAPED)


def exported_programs():
    def archive(name, module, *examples, **options):
        return saved(name, torch.export.export(module, examples, **options), torch.export.save)

    open_sizes = [dict.fromkeys((0, 2), torch.export.Dim.DYNAMIC)]
    plain = archive("plain.pt2", copy.deepcopy(NET).train(), torch.randn(2, 3, 8, 8), dynamic_shapes=open_sizes)
    yield "pt2", export(plain, NET)
    yield "pt2_resized", export(plain, NET, input_shapes={"": (1, 3, 6, 8)})
    on_cuda = edited(plain, "cuda.pt2", lambda _, data: data.replace(b'"type": "cpu"', b'"type": "cuda"'))
    yield "pt2_cuda", export(on_cuda, NET)
    quantized = quantized_nets.Decomposed()
    yield "pt2_quantized", export(archive("quantized.pt2", quantized, EXAMPLE), quantized)
    torch.export.register_dataclass(nets.Result, serialized_type_name="Result")
    named = archive("named.pt2", nets.Lambda(lambda x: nets.Result(x + 1)), EXAMPLE)
    yield "pt2_unknown_class", export(edited(named, "unknown.pt2", lambda _, data: data.replace(b'Result\\"', b'X\\"')))
    yield from archives_with_code(plain)


def archives_with_code(plain):
    def with_inputs(member, data):
        return saved("inputs", (LeavesAMark("inputs"),)).read_bytes() if "sample_inputs" in member else data

    def with_weight(member, data):
        if member.endswith("weights_config.json"):
            listing = json.loads(data)
            next(iter(listing["config"].values()))["use_pickle"] = True
            return json.dumps(listing)
        return saved("weight", LeavesAMark("weight")).read_bytes() if member.endswith("/weight_0") else data

    yield "pt2_pickled_inputs", export(edited(plain, "inputs.pt2", with_inputs), NET)
    yield "pt2_pickled_weight", export(edited(plain, "weight.pt2", with_weight))
    yield "pt2_code_as_size", export(edited(plain, "size.pt2", lambda _, data: data.replace(b"Symbol(", b"print(")))


def checkpoints():
    other, scores = Small(), {"best": np.float64(0.5), "args": argparse.Namespace(rate=0.1, data=Path("data"))}
    contents = {
        "state_dict": NET.state_dict(),
        "data_parallel": {"model": prefixed("module."), "optimizer": {"state": {0: {"step": torch.ones(1)}}}, **scores},
        "compiled": prefixed("_orig_mod."),
        "lightning": {"state_dict": prefixed("backbone.") | {"loss.weight": torch.ones(5)}, "h": Settings(rate=0.1)},
        "with_average": {"ema": other.state_dict(), "state_dict": NET.state_dict()},
        "ambiguous": {"teacher": other.state_dict(), "student": NET.state_dict()},
        "with_code": {"model": NET.state_dict(), "extra": LeavesAMark("checkpoint")},
        "other_classes": NET.state_dict() | {"head.bias": torch.ones(7)},
        "incomplete": {name: tensor for name, tensor in NET.state_dict().items() if name != "head.bias"},
        "quantized_into_float": quantized_nets.fx().state_dict(),
        "module_as_weights": NET,
    }
    files = {name: saved(f"{name}.pth", content) for name, content in contents.items()}
    files["safetensors"] = saved("weights.safetensors", NET.state_dict(), save_file)
    files["old_format"] = saved("old.pth", NET.state_dict(), _use_new_zipfile_serialization=False)
    on_cuda = b"\x06\0\0\0cuda:0"
    files["cuda"] = edited(files["state_dict"], "cuda.pth", lambda _, data: data.replace(b"\x03\0\0\0cpu", on_cuda))
    files["truncated"] = saved("cut.pth", files["state_dict"].read_bytes()[:900], lambda data, to: to.write_bytes(data))
    for name, file in files.items():
        yield name, export_made_by(Small, NET, weights=file, **SHAPED)
    trusted = {"weights": files["module_as_weights"], "trust_code": True, **SHAPED}
    yield "trusted_module_as_weights", export_made_by(Small, NET, **trusted)
    half = copy.deepcopy(NET).half()
    yield "half", export_made_by(Small, weights=saved("half.pth", half.state_dict()), original=half.float(), **SHAPED)
    yield from quantized_checkpoints()


def quantized_checkpoints():
    def make():
        return quantized_nets.eager(nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(72, 9)))

    torch.manual_seed(1)  # The loader's seed would make the same weights.
    quantized = make()
    file = saved("quantized.pth", {"model": prefixed("module.", quantized)})
    yield "quantized_state_dict", export_made_by(make, quantized, weights=file, **SHAPED)


def python_objects():
    script = FOLDER / "my net.py"
    script.write_text(SCRIPT)
    for name in ("Scripted", "sized", "broken"):
        yield name, export(f"{script}:{name}", **SHAPED)
    whole = saved("whole.pt", {"epoch": 3, "model": nn.DataParallel(NET)})
    yield "pickle_untrusted", export(whole, **SHAPED)
    yield "pickle", export(whole, NET, trust_code=True, **SHAPED)
    plain = saved("plain.pkl", pickle.dumps(NET), lambda data, to: to.write_bytes(data))
    yield "plain_pickle", export(plain, NET, trust_code=True, **SHAPED)
    main = vars(sys.modules["__main__"])
    exec(SCRIPT, main)
    from_script = saved("from_script.pt", main["Scripted"]())
    del main["Scripted"]
    yield "class_missing", export(from_script, trust_code=True, **SHAPED)
    yield "class_given", export(from_script, lambda x: x * 2, trust_code=True, custom_objects=script, **SHAPED)


def ultralytics():
    """With a stand-in for the package, which is no dependency."""
    (FOLDER / "runs").mkdir()
    checkpoint = saved("runs/best.pt", {"model": "ultralytics.nn.tasks"})
    if find_spec("ultralytics") is None:
        yield "ultralytics_missing", export(checkpoint, trust_code=True)
    (FOLDER / "ultralytics.py").write_text(ULTRALYTICS)
    sys.path.insert(0, str(FOLDER))
    invalidate_caches()
    yield "ultralytics", export(checkpoint, trust_code=True)


if __name__ == "__main__":
    torch.backends.quantized.engine = "qnnpack"
    save(dict((*torchscript(), *exported_programs(), *checkpoints(), *python_objects(), *ultralytics())))
