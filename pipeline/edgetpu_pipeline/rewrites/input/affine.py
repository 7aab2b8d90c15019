"""Removes the input affine of a quantized model: the float operators that normalize an image before it is quantized.

    image -> SUB -> DIV -> QUANTIZE -> ...      becomes      image -> QUANTIZE -> ...

Whatever operators it is made of, its gains and offsets are found by running it, and go into the input's mean and std.
That needs no data. The pixels are then rounded once, where the source rounds them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec, Normalization
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import SLICES
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.arithmetic import AFFINE
from edgetpu_pipeline.rewrites.engine import Rewritten, checked

_REASON = "The model's own float normalization is merged into the mean and std, so that pixels are rounded only once."
_KINDS = (*AFFINE, *SLICES, "DIV", "GATHER", "REVERSE_V2", "SPLIT", "UNPACK", "PACK", "CONCATENATION", "RESHAPE")
_ROUNDING = ("QUANTIZE", "MAXIMUM", "MINIMUM")  # A reduced range is clamped first.
_TOLERANCE = 0.01  # In LSB of a pixel.


def strip_input_affine(source: Graph, inputs: Sequence[InputSpec]) -> tuple[Rewritten, tuple[InputSpec, ...]]:
    """Returns the graph without its input affines, and the inputs with the mean and std that take their place."""
    graph, specs = source, list(inputs)
    layers: list[str] = []
    for position, spec in enumerate(inputs):
        x = graph.inputs[position]
        end = _end_of_affine(x, graph) if spec.image and x.is_float else None
        if end and (image := _as_preprocessing(affine := graph.between([x], [end]), spec)):
            layers += (op.origin for op in affine.operators)
            graph = graph.splice(dict.fromkeys(affine.operators, ())).substitute({end: x})
            specs[position] = replace(spec, image=image, declared=True)
    applied = AppliedRewrite(name="strip-input-affine", reason=_REASON, layers=tuple(dict.fromkeys(layers)))
    return checked(source, graph, applied), tuple(specs)


def _end_of_affine(x: Tensor, graph: Graph) -> Tensor | None:
    """The tensor at which `x` is first quantized, if every path from `x` leads to the same one."""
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


def _as_preprocessing(affine: Graph, spec: InputSpec) -> Preprocessing | None:
    """The mean, std and channel order that reproduce the input affine, if any do."""
    assert spec.image
    run = Interpreter(affine, "builtin")

    def through_affine(pixels: np.ndarray) -> np.ndarray:
        (values,) = run([spec.to_source(pixels)])
        return values.transpose(0, 2, 3, 1) if spec.channels_first else values

    black, white = (through_affine(np.full(spec.shape, level, np.uint8)).ravel() for level in (0, 255))
    offsets = black[: spec.image.channels].astype(float)
    gains = (white[: spec.image.channels] - offsets) / 255
    if not (gains > 0).all():
        return None
    measured = Normalization(np.zeros_like(gains), gains).plus(offsets)
    noise = np.random.default_rng(0).integers(0, 256, spec.shape, np.uint8)
    wanted = through_affine(noise)
    found = {"mean": tuple(measured.mean.tolist()), "std": tuple(measured.std.tolist())}
    for bgr in (False, True) if spec.image.channels > 1 else (False,):
        image = spec.image.model_copy(update={**found, "bgr": bgr})
        if np.abs(replace(spec, image=image).normalized(noise) - wanted).max() <= _TOLERANCE * gains.min():
            return image
    return None
