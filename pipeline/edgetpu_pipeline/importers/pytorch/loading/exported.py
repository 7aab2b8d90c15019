"""Loads a .pt2 archive, as torch.export.save writes it, without running code that is stored in it.

torch.export.load unpickles the example inputs, tensor subclasses, custom objects and the weights of older archives.
It also evaluates sizes and guards as Python, and loads compiled libraries. So it gets a copy that lacks the
inputs, guards and libraries, and it may unpickle only weights.
"""

import io
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.ao.quantization.fx._decomposed  # Defines the operators of a model that PT2E quantized.
from torch.export import ExportedProgram
from torch.utils._pytree import tree_unflatten

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.pytorch.loading.inference import stop_observers
from edgetpu_pipeline.importers.pytorch.loading.model import Tensors, TorchModel, describe, make_examples
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins
from edgetpu_pipeline.recipe import Recipe

# Each in today's layout, and in that of PyTorch 2.7.
_EXAMPLE_INPUTS = ("data/sample_inputs/", "serialized_example_inputs")
_PROGRAMS = ("models/", "serialized_exported_program")
_LIBRARIES = "data/aotinductor/"
_WEIGHT_LIST = re.compile(r"_(weights|constants)_config\.json$")
_OBJECT = re.compile(r"(custom|opaque)_obj_")
# Sizes as sympy prints them, such as Mul(Integer(2), Symbol('s0', integer=True)).
_ARITHMETIC = re.compile(
    r"([A-Z][A-Za-z]*+|[a-z]++\d++|'[a-z]++\d++'|[a-z]++=|'?\d[\d.e+-]*+'?|oo|true|false|[-+*/(), ])*+"
)


def load_exported(recipe: Recipe) -> TorchModel:
    program = _read_program(recipe.model, trusted=recipe.source.trust_code)
    interpreter = _Interpreter(program)
    arguments = {node.target: node.meta.get("val") for node in interpreter.graph.find_nodes(op="placeholder")}
    tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}

    def forward(inputs: Tensors) -> Any:
        outputs = interpreter.run(*(arguments | inputs).values(), enable_io_processing=False)
        return tree_unflatten(outputs, program.call_spec.out_spec)

    # An open size is as in the export's example, unless the user gives another.
    asked = recipe.source.input_shapes
    all_open = "" in asked or recipe.source.size is not None
    declared = {name: _shape(tensor, left_open=all_open or name in asked) for name, tensor in tensors.items()}
    return TorchModel(forward, make_examples(declared, tensors, recipe.source, resizable=False), interpreter.origins)


class _Interpreter(torch.fx.Interpreter):
    """Runs the program, and tells which module each step came from."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__(program.module().float())
        stop_observers(self.module)
        self.extra_traceback = False
        self.origins = Origins()

    def run_node(self, node: torch.fx.Node) -> Any:
        paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        self.origins.path = paths[-1].removeprefix("L['self']").lstrip(".") if paths else ""
        return super().run_node(node)


def _shape(tensor: torch.Tensor, left_open: bool) -> tuple[int | None, ...]:
    return tuple(
        size if isinstance(size, int) else None if left_open or axis == 0 else size.node.hint
        for axis, size in enumerate(tensor.shape)
    )


def _read_program(path: Path, *, trusted: bool) -> ExportedProgram:
    try:
        with patch.dict(os.environ, {} if trusted else {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}):
            return torch.export.load(_portable_copy(path, trusted))
    except InputError:
        raise
    except Exception as error:
        if "Weights only" in str(error):
            raise _needs_trust(path, "pickled objects among its weights") from error
        raise InputError(
            f"PyTorch {torch.__version__} cannot load {path}: {describe(error)}",
            "Use the version of PyTorch that saved it, or save it again with this one.",
        ) from error


def _portable_copy(path: Path, trusted: bool) -> io.BytesIO:
    def sanitized(entry: dict[str, Any]) -> dict[str, Any]:
        if not trusted and _OBJECT.match(entry.get("path_name", "")):
            raise _needs_trust(path, "pickled objects")
        if not trusted and not _ARITHMETIC.fullmatch(entry.get("expr_str", "")):
            raise _needs_trust(path, "a size that is written as code")
        return _portable(entry)

    copy = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as portable:
        inner_names = {name: name.split("/", 1)[-1] for name in archive.namelist()}
        if not any(name.startswith(_PROGRAMS) for name in inner_names.values()):
            raise InputError(f"{path} holds compiled code, and no model.", "Give a file from torch.export.save.")
        for name, inner in inner_names.items():
            if inner.startswith(_PROGRAMS) or _WEIGHT_LIST.search(inner):
                portable.writestr(name, json.dumps(json.loads(archive.read(name), object_hook=sanitized)))
            elif not inner.startswith(_LIBRARIES):
                portable.writestr(name, b"" if inner.startswith(_EXAMPLE_INPUTS) else archive.read(name))
    copy.seek(0)
    return copy


def _portable(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.keys() == {"type", "index"}:  # A device.
        return {"type": "cpu", "index": None}
    if "guards_code" in entry:
        return entry | {"guards_code": []}
    if "out_spec" in entry:
        return entry | {"out_spec": json.dumps(json.loads(entry["out_spec"], object_hook=_plain_container))}
    return entry


def _plain_container(spec: dict[str, Any]) -> dict[str, Any]:
    """Outputs may come in a class that only the exporting program knew. A dict of its fields serves as well."""
    if not spec.get("type") or spec["type"].startswith(("builtins.", "collections.OrderedDict")):
        return spec
    names = json.loads(spec["context"]) if str(spec["context"]).startswith('["') else []
    if str(spec["context"]).startswith("[["):  # A dataclass lists its filled fields, and then its empty ones.
        names, _ = json.loads(spec["context"])
    if names and len(names) == len(spec["children_spec"]):
        return spec | {"type": "builtins.dict", "context": json.dumps(names)}
    return spec | {"type": "builtins.tuple", "context": "null"}


def _needs_trust(path: Path, what: str) -> InputError:
    return InputError(f"{path} holds {what}, so loading it can run any code.", "If you trust it, add --trust-code.")
