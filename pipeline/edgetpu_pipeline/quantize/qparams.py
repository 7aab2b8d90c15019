"""Gives each activation a scale and a zero point that its range suggests and the kernels accept."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kernels import activations, kernel_of, least_scales, real_inputs, real_outputs
from edgetpu_pipeline.graph.kinds import CLAMPS, WEIGHTED
from edgetpu_pipeline.graph.layers import layer_of
from edgetpu_pipeline.quantize.observers import Range

QParams = Mapping[Tensor, Quantization]

# A tensor that other layers read too keeps its own qparams, and is requantized, if sharing would widen it more.
_MOST_WIDENING = 2.0
_MOST_ROUNDS = 3


@dataclass(eq=False)
class _Group:
    """Tensors that share their qparams. `fixed` is dictated by a kernel, by training or by the input's pixels."""

    low: float
    high: float
    fixed: Quantization | None
    members: list[Tensor] = field(default_factory=list)
    symmetric: bool = False

    @property
    def quantization(self) -> Quantization:
        if self.fixed:
            return self.fixed
        if self.symmetric or self.low == self.high:
            # What is always zero gets a scale of 0, for the kernels' limits to raise as far as they must.
            return Quantization.of(max(-self.low, self.high) / 127)
        return Quantization.covering(self.low, self.high)

    def fits_in(self, quantization: Quantization) -> bool:
        low, high = span(quantization)
        return low - 1.5 * quantization.scale <= self.low and self.high <= high + 1.5 * quantization.scale


def span(quantization: Quantization) -> Range:
    """The lowest and highest real value that int8 holds with these qparams."""
    return (-128 - quantization.zero_point) * quantization.scale, (127 - quantization.zero_point) * quantization.scale


def assign_qparams(graph: Graph, ranges: Mapping[Tensor, Range]) -> dict[Tensor, Quantization]:
    groups = _grouped(graph, ranges)
    qparams: dict[Tensor, Quantization] = {}
    for group in dict.fromkeys(groups.values()):
        qparams.update(dict.fromkeys(group.members, group.quantization))
    # Widening a shared range can affect an operator that was already passed, hence more than one round.
    for _ in range(_MOST_ROUNDS):
        if not _widen_to_limits(graph, groups, qparams):
            break
    return {
        tensor: quantization if quantization.scale else Quantization.of(1.0) for tensor, quantization in qparams.items()
    }


def _widen_to_limits(graph: Graph, groups: Mapping[Tensor, _Group], qparams: dict[Tensor, Quantization]) -> bool:
    """Coarsen the scales that are too fine for a kernel, and say whether there were any."""
    widened = False
    for op in graph.operators:
        for tensor, least in least_scales(op, qparams):
            if (group := groups.get(tensor)) and not group.fixed and qparams[tensor].scale < np.float32(least):
                qparams.update(dict.fromkeys(group.members, Quantization.of(least, qparams[tensor].zero_point)))
                widened = True
    return widened


def _grouped(graph: Graph, ranges: Mapping[Tensor, Range]) -> dict[Tensor, _Group]:
    groups, capped = {}, set[Tensor]()
    for tensor in activations(graph):
        low, high = ranges.get(tensor, (0.0, 0.0))
        op = graph.producer(tensor)
        fixed = (kernel_of(op).output_qparams if op else None) or tensor.quantization
        if op and ("RELU6" in (op.kind, op.activation) or (kernel_of(op).copies and capped >= set(real_inputs(op)))):
            capped.add(tensor)
            high = min(high, 6.0)
        groups[tensor] = _Group(min(low, 0.0), max(high, 0.0), fixed, [tensor])
    for op in graph.operators:
        if op.kind in WEIGHTED and op.input(1) in groups:
            groups[op.input(1)].symmetric = True
        if op.kind.endswith("LSTM") and op.output in groups:
            groups[op.output].symmetric = True  # TFLite 2.5 applies its zero point with the wrong sign.
        for tensor in _sharing(graph, op, groups):
            _join(groups, tensor, op.output)
    return groups


def _sharing(graph: Graph, op: Operator, groups: Mapping[Tensor, _Group]) -> list[Tensor]:
    """The tensors of `op` that should have the qparams of its first output."""
    inputs = real_inputs(op)
    if not inputs or not real_outputs(op):
        return []
    computed, output = [tensor for tensor in inputs if tensor in groups], groups[op.output]
    if op.kind in CLAMPS or ((layer := layer_of(op)) and layer.only_copies):
        # Equal ranges are joined so that the values are not rounded twice.
        return [tensor for tensor in computed if _are_alike(groups[tensor], output)]
    if not kernel_of(op).shares_qparams:
        return []
    if len(inputs) > 1:
        computed = [tensor for tensor in computed if _gains_by_sharing(graph, groups[tensor], output, op)]
    return [*computed, *real_outputs(op)[1:]]


def _gains_by_sharing(graph: Graph, part: _Group, whole: _Group, op: Operator) -> bool:
    if part.fixed:
        return whole.fits_in(part.fixed)
    if whole.fixed:
        return part.fits_in(whole.fixed)
    if op.kind in ("MAXIMUM", "MINIMUM") and _width(part) > _MOST_WIDENING**2 * _width(whole):
        return False
    others = (consumer for tensor in part.members for consumer in graph.consumers(tensor) if consumer is not op)
    read_elsewhere = any(not kernel_of(consumer).copies for consumer in others)
    given_out = any(tensor in graph.outputs for tensor in part.members)
    return not (read_elsewhere or given_out) or _width(whole) <= _MOST_WIDENING * _width(part)


def _are_alike(a: _Group, b: _Group) -> bool:
    return max(a.high, b.high) - min(a.low, b.low) <= 1.25 * min(_width(a), _width(b))


def _width(group: _Group) -> float:
    return group.high - group.low


def _join(groups: dict[Tensor, _Group], a: Tensor, b: Tensor) -> None:
    kept, joined = groups[a], groups[b]
    if kept is joined or (kept.fixed and joined.fixed and kept.fixed != joined.fixed):
        return
    kept.low, kept.high = min(kept.low, joined.low), max(kept.high, joined.high)
    kept.fixed, kept.symmetric = kept.fixed or joined.fixed, kept.symmetric or joined.symmetric
    kept.members.extend(joined.members)
    groups.update(dict.fromkeys(joined.members, kept))
