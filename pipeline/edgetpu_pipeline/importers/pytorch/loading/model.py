"""A loaded model: how it is called, its flat and named inputs and outputs, and why a call failed."""

import dataclasses
import inspect
import re
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from edgetpu_pipeline.errors import InputError, PipelineError
from edgetpu_pipeline.importers.interface import DeclaredShape, settle_shapes, with_open_sides
from edgetpu_pipeline.importers.pytorch.loading.inference import Inference, working_type
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support.wording import listed

Tensors = dict[str, torch.Tensor]

_OURS = str(Path(__file__).parents[3])
_NOT_THE_USERS = (sysconfig.get_path("stdlib"), str(Path(torch.__file__).parents[1]), _OURS, "<")
_ADVICE = re.compile(r"\. (?:This|Please) ")
_LONGEST = 300


@dataclass(frozen=True)
class TorchModel:
    """`forward` takes tensors like `examples`, by name, and returns whatever the user's model does."""

    forward: Callable[[Tensors], Any]
    examples: Tensors
    origins: Origins
    metadata: Mapping[str, str] = field(default_factory=dict)

    def run(self, inputs: Tensors, recorder: AbstractContextManager | None = None) -> Tensors:
        try:
            # TorchScript would otherwise fuse operators, out of a recorder's sight.
            with torch.inference_mode(), torch.jit.optimized_execution(False), recorder or nullcontext(), Inference():
                result = self.forward(inputs)
        except PipelineError:
            raise
        except Exception as error:
            raise _failed_to_run(error, inputs) from error
        outputs = dict(named_tensors(result, "output"))
        if not outputs:
            raise InputError(
                f"The model returns a {type(result).__name__}, with no tensor in it.",
                "Have it return a tensor, or a tuple, list or dict of tensors.",
            )
        return {f"{name}_out" if name in inputs else name: tensor for name, tensor in outputs.items()}


def named_tensors(value: Any, prefix: str, path: tuple[str | int, ...] = ()) -> Iterator[tuple[str, torch.Tensor]]:
    """Keys and fields give names, as in `heads_0`. Where a name would start with a position, `prefix` comes first."""
    if isinstance(value, torch.Tensor):
        parts = path if path and isinstance(path[0], str) else (prefix, *path)
        yield "_".join(map(str, parts)), value
    for key, item in _items(value):
        yield from named_tensors(item, prefix, (*path, key))


def as_array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.dequantize() if tensor.is_quantized else tensor).detach().numpy().copy()


def make_examples(
    declared: Mapping[str, DeclaredShape], known: Tensors, section: SourceSection, *, resizable: bool
) -> Tensors:
    """Inputs of the shapes that the build will use. `known` gives the types that are not float32."""
    if section.size and resizable:
        unknown = (1, 3, None, None) if len(declared) == 1 else None
        declared = {name: with_open_sides(shape) or unknown for name, shape in declared.items()}
    _check_shapes_are_known(declared, section)
    generator = torch.Generator().manual_seed(0)
    examples = {}
    for name, shape in settle_shapes(declared, section.input_shapes, section.size, resizable=resizable).items():
        if name in known and known[name].is_quantized:
            raise InputError(
                f"The input {name!r} is a quantized tensor, and its scale is not part of the model.",
                "Put a QuantStub in front, so that the model takes float.",
            )
        dtype = working_type(known[name].dtype) if name in known else torch.float32
        examples[name] = torch.rand(shape, generator=generator).to(dtype)
    return examples


def _check_shapes_are_known(declared: Mapping[str, DeclaredShape], section: SourceSection) -> None:
    unknown = [name for name, shape in declared.items() if shape is None and name not in section.input_shapes]
    if unknown and not section.input_shapes.keys() - declared.keys():
        names = [f"{name}=" for name in unknown] if len(declared) > 1 else [""]
        raise InputError(
            f"The model does not say what shape it takes for {listed(map(repr, unknown))}.",
            f"Give it channels first, as in {' '.join(f'--input-shape {name}1,3,224,224' for name in names)}",
        )


def _items(value: Any) -> Iterator[tuple[str | int, Any]]:
    if isinstance(value, Mapping):
        yield from ((key if isinstance(key, int) else str(key), item) for key, item in value.items())
    elif isinstance(value, tuple | list):
        yield from zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        yield from ((each.name, getattr(value, each.name)) for each in dataclasses.fields(value))


def _failed_to_run(error: Exception, inputs: Tensors) -> InputError:
    shapes = " and ".join(f"{name}={','.join(map(str, tensor.shape))}" for name, tensor in inputs.items())
    remedy = (
        "Check --input-shape, which is channels first in PyTorch, as in 1,3,224,224. If it is right, fix the model."
    )
    if "Could not run 'quantized::" in str(error) or "'QuantizedCPU' backend" in str(error):
        remedy = (
            "A float operator meets a quantized tensor, or the reverse. Put a QuantStub before each quantized part "
            "and a DeQuantStub after it, and use FloatFunctional for add, mul and cat."
        )
    return InputError(f"The model fails in PyTorch on {shapes}: {describe(error)}", remedy)


def with_examples(module: torch.nn.Module, arguments: tuple, recipe: Recipe) -> TorchModel:
    """`arguments` show how the module is called. Their tensors, also those in lists and dicts, are its inputs."""
    arguments = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)  # One tensor may be given twice.
    names = _argument_names(module, len(arguments))
    given = dict(named_tensors(dict(zip(names, arguments, strict=True)), "input"))
    names_by_id = {id(tensor): name for name, tensor in given.items()}

    def forward(inputs: Tensors) -> Any:
        return module(*tree_map_only(torch.Tensor, lambda tensor: inputs[names_by_id[id(tensor)]], arguments))

    # A scalar stands for a tensor whose shape is unknown.
    declared = {name: tuple(tensor.shape) or None for name, tensor in given.items()}
    return TorchModel(forward, make_examples(declared, given, recipe.source, resizable=True), Origins.watching(module))


def without_examples(module: torch.nn.Module, recipe: Recipe) -> TorchModel:
    """Its inputs are the arguments with no default, and those that --input-shape names."""
    asked = recipe.source.input_shapes
    parameters = _parameters(module)
    count = max(
        (place for place, (name, needed) in enumerate(parameters.items(), 1) if needed or name in asked), default=0
    )
    shape = getattr(module, "pretrained_cfg", {}).get("input_size")  # timm's models know theirs.
    example = torch.empty(1, *shape) if shape else torch.empty(())
    return with_examples(module, (example,) * (count or len(asked) or 1), recipe)


def _parameters(module: torch.nn.Module) -> dict[str, bool]:
    """The positional parameters of `forward`, and whether each has to be given."""
    if isinstance(module, torch.jit.ScriptModule):
        return {each.name: not each.has_default_value() for each in module.forward.schema.arguments[1:]}
    parameters = inspect.signature(module.forward).parameters.values()
    return {each.name: each.default is each.empty for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD}


def _argument_names(module: torch.nn.Module, count: int) -> list[str]:
    names = list(_parameters(module))[:count]
    return names + [f"input_{place}" if count > 1 else "input" for place in range(len(names), count)]


def describe(error: BaseException) -> str:
    """Say in one line what PyTorch or the user's code raised."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or ["no message"]
    # TorchScript puts its own traceback first, and the cause last.
    line = lines[-1] if any("Traceback of TorchScript" in line for line in lines) else lines[0]
    cause = textwrap.shorten(_ADVICE.split(line.removeprefix("RuntimeError: "))[0], _LONGEST).rstrip(".")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_NOT_THE_USERS)]
    where = f" at line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""
    return f"{type(error).__name__}{where}: {cause}."
