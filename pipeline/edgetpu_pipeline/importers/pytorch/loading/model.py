"""A loaded model, with flat and named inputs and outputs."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from edgetpu_pipeline.errors import InputError, PipelineError
from edgetpu_pipeline.importers.interface import DeclaredShape, settle_shapes
from edgetpu_pipeline.importers.pytorch.loading.failures import describe
from edgetpu_pipeline.importers.pytorch.loading.inference import Inference, working_type
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support.limits import check_shape
from edgetpu_pipeline.support.wording import listed

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class LoadedModel:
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


def named_tensors(value: Any, stem: str, path: tuple[str | int, ...] = ()) -> Iterator[tuple[str, torch.Tensor]]:
    """Keys and fields give names, as in `heads_0`. Where a name would start with a position, `stem` comes first."""
    if isinstance(value, torch.Tensor):
        parts = path if path and isinstance(path[0], str) else (stem, *path)
        yield "_".join(map(str, parts)), value
    for key, item in _items(value):
        yield from named_tensors(item, stem, (*path, key))


def as_array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.dequantize() if tensor.is_quantized else tensor).detach().numpy().copy()


def make_examples(
    declared: Mapping[str, DeclaredShape], known: Tensors, section: SourceSection, *, resizable: bool
) -> Tensors:
    """Inputs of the shapes that the build will use. `known` gives the types that are not float32."""
    _check_shapes_are_known(declared, section)
    generator = torch.Generator().manual_seed(0)
    examples = {}
    for name, shape in settle_shapes(declared, section.input_shapes, resizable=resizable).items():
        check_shape(shape, f"The input {name!r}")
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
        "Check --input-shape, which is channels first in PyTorch, as in 1,3,224,224. If it is right, mend the model."
    )
    if "Could not run 'quantized::" in str(error) or "'QuantizedCPU' backend" in str(error):
        remedy = (
            "A float operator meets a quantized tensor, or the reverse. Put a QuantStub before each quantized part "
            "and a DeQuantStub after it, and use FloatFunctional for add, mul and cat."
        )
    return InputError(f"The model fails in PyTorch on {shapes}: {describe(error)}", remedy)
