"""A quantized model that normalizes its image in float, before it first rounds, has another mean and std.

    image -> SUB -> DIV -> QUANTIZE -> ...      becomes      image -> QUANTIZE -> ...

However the stem is spelled, its gains and offsets are found by running it. That needs no data, and the pixels are then
rounded once, where the source rounds them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.rewrites.arithmetic import AFFINE
from edgetpu_pipeline.rewrites.axes import SLICES

_KINDS = (*AFFINE, *SLICES, "DIV", "GATHER", "REVERSE_V2", "SPLIT", "UNPACK", "PACK", "CONCATENATION", "RESHAPE")
_ROUNDING = ("QUANTIZE", "MAXIMUM", "MINIMUM")  # A reduced range is clamped first.
_TOLERANCE = 0.01  # Of a pixel's level.


def without_normalizing_stems(graph: Graph, inputs: Sequence[InputSpec]) -> tuple[Graph, tuple[InputSpec, ...]]:
    """The graph, and the inputs as it now takes them."""
    specs = list(inputs)
    for position, spec in enumerate(inputs):
        x = graph.inputs[position]
        end = _end_of_stem(x, graph) if spec.image and x.is_float else None
        if end and (image := _as_preprocessing(graph.between([x], [end]), spec)):
            graph = graph.splice(dict.fromkeys(graph.upstream([end]), ())).substitute({end: x})
            specs[position] = replace(spec, image=image, declared=True)
    return graph, tuple(specs)


def _end_of_stem(x: Tensor, graph: Graph) -> Tensor | None:
    """The one tensor in which all that is made of `x` is first rounded."""
    known, ends = {x}, set()
    for op in graph.operators:
        if known.isdisjoint(op.operands):
            continue
        if op.kind in _ROUNDING:
            ends.add(op.input(0))
        elif op.kind in _KINDS and known.issuperset(op.computed_inputs):
            known.update(op.outputs)
        else:
            return None
    end = ends.pop() if len(ends) == 1 and known.isdisjoint(graph.outputs) else None
    return end if end and end is not x and end.shape == x.shape else None


def _as_preprocessing(stem: Graph, spec: InputSpec) -> Preprocessing | None:
    """The mean, std and order of channels that give what the stem gives, if any do."""
    assert spec.image
    run = Interpreter(stem, "builtin")

    def through_stem(pixels: np.ndarray) -> np.ndarray:
        (values,) = run([spec.to_source(pixels)])
        return values.transpose(0, 2, 3, 1) if spec.channels_first else values

    black, white = (through_stem(np.full(spec.shape, level, np.uint8)).ravel() for level in (0, 255))
    offsets = black[: spec.image.channels].astype(float)
    gains = (white[: spec.image.channels] - offsets) / 255
    if not (gains > 0).all():
        return None
    noise = np.random.default_rng(0).integers(0, 256, spec.shape, np.uint8)
    wanted = through_stem(noise)
    found = {"mean": tuple((-offsets / gains).tolist()), "std": tuple((1 / gains).tolist())}
    for bgr in (False, True) if spec.image.channels > 1 else (False,):
        image = spec.image.model_copy(update={**found, "bgr": bgr})
        if np.abs(replace(spec, image=image).normalized(noise) - wanted).max() <= _TOLERANCE * gains.min():
            return image
    return None
