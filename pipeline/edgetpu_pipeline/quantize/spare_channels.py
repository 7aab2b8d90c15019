"""Channel splitting: reuses dead channels as copies of the live channels whose rounding does the most harm.

    CONV_2D -> DEPTHWISE_CONV_2D -> CONV_2D, with channel j dead  ->  channel j repeats channel i, and each counts half

The copies lie a quarter of an LSB above and below the original, so that one rounds up where the other rounds down:
their mean has one more bit. Narrow MobileNets gain most, as half the channels of their first layers are dead. No
shape changes, so this costs nothing on the device.
"""

from dataclasses import replace

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.graph.layers import Layer, layer_of, layers_of
from edgetpu_pipeline.quantize.observers import ActivationStatistics, Observations

_NEGLIGIBLE_LSB = 0.01


def use_spare_channels(graph: Graph, observed: Observations) -> tuple[Graph, Observations]:
    """A graph that is equivalent to well within an LSB, and its activation statistics."""
    observed, changed = dict(observed), dict[Operator, Operator]()
    for start in layers_of(graph):
        if not (chain := _chain(graph, start)):
            continue
        first, depthwise, last = (Layer(changed.get(layer.op, layer.op)) for layer in chain)
        sources = _sources(first, depthwise, last, observed)
        if (sources != np.arange(len(sources))).any():
            repeating = _repeating(first, depthwise, last, sources, observed)
            changed.update(zip((layer.op for layer in chain), repeating, strict=True))
            for layer in chain[:2]:
                observed[layer.op.output] = _reordered(observed[layer.op.output], sources)
    return graph.splice({old: [new] for old, new in changed.items()}), observed


def _chain(graph: Graph, first: Layer) -> list[Layer] | None:
    chain = [first]
    for _ in range(2):
        if not ((op := graph.sole_consumer(chain[-1].op.output)) and (layer := layer_of(op))):
            return None
        chain.append(layer)
    if [layer.op.kind for layer in chain] != ["CONV_2D", "DEPTHWISE_CONV_2D", "CONV_2D"] or chain[2].tap_count > 1:
        return None
    is_free = not any(layer.is_settled or layer.op.output.quantization for layer in chain)
    return chain if is_free and chain[0].channels == chain[1].channels else None


def _scale(seen: ActivationStatistics) -> float:
    return (max(seen.range[1], 0) - min(seen.range[0], 0)) / 255


def _sources(first: Layer, depthwise: Layer, last: Layer, observed: Observations) -> np.ndarray:
    """For each channel, the one that it is to repeat; for most, itself."""
    before, after = observed[first.op.output], observed[depthwise.op.output]
    active_before, active_after = ((seen.rows != 0).mean(0) for seen in (before, after))
    noise = np.square(depthwise.matrix).sum(1) * active_before * _scale(before) ** 2 + _scale(after) ** 2
    harm = noise * active_after * np.square(last.matrix).sum(0)
    is_dead = _is_dead(first, depthwise, observed)
    sources, copies = np.arange(first.channels), np.ones(first.channels)
    for spare in np.flatnonzero(is_dead) if not is_dead.all() else ():
        sources[spare] = np.where(is_dead, -1, harm * (copies**-2 - (copies + 1) ** -2)).argmax()
        copies[sources[spare]] += 1
    return sources


def _is_dead(first: Layer, depthwise: Layer, observed: Observations) -> np.ndarray:
    """Channels that the weights make constant on any input, and not merely on the calibration samples."""
    swing = np.abs(first.matrix).sum(1) * 2 * 255 * _scale(observed[first.input])
    highest = np.abs(first.bias) + swing
    if first.op.activation in ("RELU", "RELU6"):
        highest = np.maximum(first.bias + swing, 0)
    swing = np.abs(depthwise.matrix).sum(1) * highest
    is_off = (depthwise.bias + swing <= 0) & (depthwise.op.activation in ("RELU", "RELU6"))
    return is_off | (swing <= _NEGLIGIBLE_LSB * _scale(observed[depthwise.op.output]))


def _repeating(
    first: Layer, depthwise: Layer, last: Layer, sources: np.ndarray, observed: Observations
) -> list[Operator]:
    before, after = observed[first.op.output], observed[depthwise.op.output]
    copies = np.bincount(sources, minlength=len(sources))[sources]
    ranks = np.array([(sources[:channel] == source).sum() for channel, source in enumerate(sources)])
    offsets = (ranks + 0.5) / copies - 0.5
    is_spare = sources != np.arange(len(sources))
    return [
        first.with_values(first.matrix[sources], first.bias[sources] + offsets * _scale(before)),
        depthwise.with_values(depthwise.matrix[sources], depthwise.bias[sources] + offsets * _scale(after)),
        last.with_values(last.matrix[:, sources] / copies, last.bias + last.matrix @ (after.rows.mean(0) * is_spare)),
    ]


def _reordered(seen: ActivationStatistics, sources: np.ndarray) -> ActivationStatistics:
    return replace(seen, lows=seen.lows[:, sources], highs=seen.highs[:, sources], rows=seen.rows[:, sources])
