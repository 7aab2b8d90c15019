"""A .pt2 archive, as torch.export.save writes it."""

from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Defines the operators of a model that PT2E quantized.
from torch.export import ExportedProgram
from torch.utils._pytree import tree_unflatten

from edgetpu_pipeline.importers.pytorch.loading.exported_archive import read_program
from edgetpu_pipeline.importers.pytorch.loading.inference import stop_observers
from edgetpu_pipeline.importers.pytorch.loading.model import LoadedModel, Tensors, make_examples
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins
from edgetpu_pipeline.recipe import Recipe


def load_exported(recipe: Recipe) -> LoadedModel:
    program = read_program(recipe.model, trusted=recipe.source.trust_code)
    interpreter = _Interpreter(program)
    arguments = {node.target: node.meta.get("val") for node in interpreter.graph.find_nodes(op="placeholder")}
    tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}

    def forward(inputs: Tensors) -> Any:
        outputs = interpreter.run(*(arguments | inputs).values(), enable_io_processing=False)
        return tree_unflatten(outputs, program.call_spec.out_spec)

    # An open size is as in the export's example, unless the user gives another.
    asked = recipe.source.input_shapes
    declared = {name: _shape(tensor, left_open=name in asked or "" in asked) for name, tensor in tensors.items()}
    return LoadedModel(forward, make_examples(declared, tensors, recipe.source, resizable=False), interpreter.origins)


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
