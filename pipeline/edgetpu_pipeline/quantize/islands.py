"""Quantizes float islands, the operators that a quantized source left in float, by calibration on the user's samples.

    x -> DEQUANTIZE -> CONV_2D -> ADD -> QUANTIZE -> y      becomes      x -> CONV_2D -> ADD -> y

All the float operators together are one graph for our quantizer. Its inputs are what the source itself computes on
the samples, and the source's qparams are kept at the island boundaries.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.runners import ReferenceModel
from edgetpu_pipeline.graph import Builder, Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kernels import is_supported
from edgetpu_pipeline.graph.qparams import is_8_bit, retyped
from edgetpu_pipeline.quantize.quantizer import quantize_on
from edgetpu_pipeline.quantize.search import split_holdout
from edgetpu_pipeline.recipe.model import Effort
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.quantization import MethodChoice
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.engine import Rewritten
from edgetpu_pipeline.rewrites.input.normalization import fold_normalization
from edgetpu_pipeline.rewrites.pool_to_mean import pool_to_mean
from edgetpu_pipeline.rewrites.qdq.passes import computes_in_float
from edgetpu_pipeline.support.wording import counted, few

_REASON = "The operators that the source left in float are calibrated on the samples. The source's scales are kept."


@dataclass(frozen=True)
class Closed:
    """`pixel_inputs` are the positions of the images whose normalization was folded into an island."""

    step: Rewritten
    choices: tuple[MethodChoice, ...] = ()
    pixel_inputs: tuple[int, ...] = ()


def close_islands(body: Graph, inputs: Sequence[InputSpec], samples: Samples | None, effort: Effort) -> Closed:
    """The result still has the conversions at the island boundaries, for `fuse_qdq` to cancel."""
    operators = [op for op in body.operators if computes_in_float(op) and is_supported(op)]
    if not operators:
        return Closed(Rewritten(body))
    layers = tuple(dict.fromkeys(op.origin for op in operators))
    if not samples:
        raise _no_data_error(layers)
    islands = _islands(body, operators)
    images = {x: spec for x, spec in zip(body.inputs, inputs, strict=True) if _only_feeds(x, operators, body)}
    specs = [images.get(x) or InputSpec(x.name, x.shape, dtype=x.dtype) for x in islands.inputs]
    seen = (_IslandSamples(part, body, inputs, islands.inputs, specs) for part in split_holdout(samples))
    folded = fold_normalization(_with_source_qparams(islands, body), specs)
    averaged = pool_to_mean(folded.graph)
    result = quantize_on(averaged.graph, specs, *seen, effort=effort)
    applied = AppliedRewrite(name="calibrated-island", reason=_REASON, layers=layers, exact=False)
    graph = _stitched(body, islands, result.graph)
    notices = (_notice(layers, len(samples)), *result.notices)
    step = Rewritten(graph, (*folded.applied, *averaged.applied, applied), notices=notices)
    return Closed(step, result.choices, tuple(body.inputs.index(x) for x, spec in images.items() if spec.image))


def _islands(body: Graph, operators: Sequence[Operator]) -> Graph:
    inside = set(operators)
    read = (x for op in operators for x in op.computed_inputs)
    entries = [x for x in dict.fromkeys(read) if body.producer(x) not in inside]
    written = (y for op in operators for y in op.outputs)
    exits = [y for y in written if y in body.outputs or not inside.issuperset(body.consumers(y))]
    return Graph(tuple(entries), tuple(exits), tuple(operators))


def _only_feeds(x: Tensor, operators: Sequence[Operator], body: Graph) -> bool:
    return x.is_float and bool(body.consumers(x)) and all(op in operators for op in body.consumers(x))


def _with_source_qparams(islands: Graph, body: Graph) -> Graph:
    """Pins the boundaries to the source's qparams. An output that is also read in float is calibrated instead."""
    pinned: dict[Tensor, Quantization | None] = {}
    for x in islands.inputs:
        if (op := body.producer(x)) and op.kind == "DEQUANTIZE" and is_8_bit(op.input(0)):
            pinned[x] = retyped(op.input(0), "int8").quantization
    for y in islands.outputs:
        if (op := body.sole_consumer(y)) and op.kind == "QUANTIZE" and is_8_bit(op.output):
            pinned[y] = retyped(op.output, "int8").quantization
    return islands.substitute({tensor: tensor.but(quantization=qparams) for tensor, qparams in pinned.items()})


def _stitched(body: Graph, islands: Graph, quantized: Graph) -> Graph:
    boundary, same = Builder(), {}
    for real, stored in zip(islands.inputs, quantized.inputs, strict=True):
        if real.is_float:
            boundary.unary("QUANTIZE", real, stored)
        else:
            same[stored] = real
    for real, stored in zip(islands.outputs, quantized.outputs, strict=True):
        if real.is_float:
            boundary.unary("DEQUANTIZE", stored, real)
        else:
            same[stored] = real
    rest = body.splice(dict.fromkeys(islands.operators, ()))
    return rest.but(operators=(*rest.operators, *boundary.operators, *quantized.substitute(same).operators)).sorted()


class _IslandSamples(Sequence[Sample]):
    """The inputs of the islands for each sample: an image's pixels, and otherwise what the source computes from it."""

    def __init__(
        self,
        samples: Samples,
        body: Graph,
        inputs: Sequence[InputSpec],
        entries: Sequence[Tensor],
        specs: Sequence[InputSpec],
    ) -> None:
        self._samples, self._entries = samples, entries
        self._pixels = {x: body.inputs.index(x) for x, spec in zip(entries, specs, strict=True) if spec.image}
        # An interpreter needs something to compute, and the islands may read only the model's inputs.
        wanted = tuple(dict.fromkeys((*entries, body.operators[0].output)))
        self._run = ReferenceModel(body.between(body.inputs, wanted), inputs)

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            part = copy(self)
            part._samples = self._samples[index]
            return part
        sample = self._samples[index]
        pairs = zip(self._entries, self._run(sample), strict=False)
        arrays = (sample.arrays[self._pixels[x]] if x in self._pixels else v.reshape(x.shape) for x, v in pairs)
        return replace(sample, arrays=tuple(arrays))


def _no_data_error(layers: Sequence[str]) -> InputError:
    return InputError(
        f"The model is quantized, but computes in float in {few(layers)}, and has no ranges for those layers. "
        "There is no representative data to calibrate them on.",
        "Give --data FOLDER, with a hundred or so real samples. The model's other scales are kept.",
    )


def _notice(layers: Sequence[str], samples: int) -> Notice:
    return Notice(
        code="islands_calibrated",
        message=f"The source left {counted(len(layers), 'layer')} in float ({few(layers)}). The ranges there were "
        f"calibrated on {counted(samples, 'sample')}, and all the source's own scales are kept.",
        level="info",
    )
