"""One last layer may give pixel positions in some channels and scores in others, which one scale cannot serve.

The narrow channels are made wide in the layer's weights, by powers of two, and narrow again in the tail.

    before:  CONV_2D -> y (0 to 320, 0 to 1)
    after:   CONV_2D -> (0 to 320, 0 to 128) -> MUL (1, 1/128) -> y
"""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.layers import Layer
from edgetpu_pipeline.rewrites.draft import Feeds
from edgetpu_pipeline.rewrites.measure import channel_peaks
from edgetpu_pipeline.rewrites.region import lineage

_NARROW_RATIO = 24  # Such a channel has about ten levels at best.
_NARROW_FIELD_RATIO = 8  # Such a field is left with 5 bits or fewer.
_FIELD_COUNTS, _FEWEST_POINTS = range(2, 9), 5
_LARGEST_GAIN = 2**12  # A channel that is narrower still is dead.
_SQUASHING = ("SOFTMAX", "LOGISTIC", "TANH", "ARG_MAX")  # To these, one LSB of error matters equally in every channel.


def widen_narrow_channels(graph: Graph, trailing: Sequence[Operator], feeds: Feeds) -> tuple[Graph, list[Operator]]:
    """The graph, and the new operators that belong in the tail. Only for float layers, and only with samples."""
    end = set(trailing)
    logits = {
        x for op in trailing if op.kind in _SQUASHING for x in lineage(op.input(0), graph) if x.size == op.input(0).size
    }
    layers = [op for op in graph.operators if _is_adjustable(op) and end.issuperset(graph.consumers(op.output))]
    layers = [op for op in layers if op not in end and op.output not in logits]
    layers = [op for op in layers if _may_list_points(op) or _gains(_weight_peaks(op)).max() > 1]
    peaks = channel_peaks(graph, [op.output for op in layers], feeds)
    replacements = {}
    for op in layers if peaks else ():
        # A few samples may leave any channel quiet, so the weights must say the same.
        gains = np.where(_gains(_weight_peaks(op)) > 1, _gains(peaks[op.output]), 1)
        if _may_list_points(op):
            gains = np.maximum(gains, _field_gains(peaks[op.output]))
        if np.any(gains > 1):
            replacements[op] = _widened(op, gains.astype(np.float32))
    return graph.splice(replacements), [undo for _, undo in replacements.values()]


def _is_adjustable(op: Operator) -> bool:
    if op.kind not in ("CONV_2D", "FULLY_CONNECTED") or op.activation not in ("NONE", "RELU"):
        return False
    is_plain = all(tensor.dtype == "float32" and not tensor.quantization for tensor in (*op.operands[1:], op.output))
    return is_plain and op.computed_inputs == (op.input(0),)


def _weight_peaks(op: Operator) -> np.ndarray:
    """Roughly what each channel gives for inputs of size 1."""
    return np.linalg.norm(Layer(op).matrix, axis=1) + np.abs(Layer(op).bias)


def _may_list_points(op: Operator) -> bool:
    return op.output.size == op.output.shape[-1] >= _FIELD_COUNTS[0] * _FEWEST_POINTS


def _field_gains(peaks: np.ndarray) -> np.ndarray:
    """For a list of points with fields such as x, y and visibility, stored by point or by field.

    A field that is narrow in every point is not quiet by chance, whatever its weights are.
    """
    options = [np.ones(len(peaks))]
    for fields in _FIELD_COUNTS:
        if len(peaks) % fields == 0 and (points := len(peaks) // fields) >= _FEWEST_POINTS:
            options.append(np.tile(_gains(peaks.reshape(points, fields).max(0), _NARROW_FIELD_RATIO), points))
            options.append(np.repeat(_gains(peaks.reshape(fields, points).max(1), _NARROW_FIELD_RATIO), points))
    return max(options, key=lambda gains: np.log2(gains).sum())


def _gains(peaks: np.ndarray, narrow_ratio: float = _NARROW_RATIO) -> np.ndarray:
    """Powers of two that bring the narrow channels to between a quarter and a half of the widest."""
    ratios = peaks.max() / np.maximum(peaks, np.finfo(np.float32).tiny, dtype=np.float64)
    is_narrow = (ratios > narrow_ratio) & (ratios < _LARGEST_GAIN)
    return 2 ** np.floor(np.log2(np.where(is_narrow, ratios / 2, 1)))


def _widened(op: Operator, gains: np.ndarray) -> tuple[Operator, Operator]:
    def scaled(constant: Tensor | None) -> Tensor | None:
        return constant and constant.but(data=(constant.values.T * gains).T.copy())

    wide = op.output.but(name=f"{op.output.name}/widened")
    undo = Builder(op.origin)
    undo.binary("MUL", wide, 1 / gains, op.output)
    return op.but(inputs=(op.input(0), *map(scaled, op.inputs[1:])), outputs=(wide,)), undo.operators[0]
