"""Recognizes a spectrogram, whether it is written with a Fourier transform or with convolutions.

waveform -> RFFT2D -> COMPLEX_ABS              -> [filter bank] -> LOG
waveform -> CONV_2D (cosines, sines) -> re² + im²  -> [filter bank] -> LOG
"""

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.kinds import CLAMPS
from edgetpu_pipeline.rewrites.region import is_layer, maker

_COMPRESSING = ("LOG", "POW", "SQRT", "RSQRT")
_ACTIVATIONS = (*CLAMPS, "LOGISTIC", "TANH", "LEAKY_RELU", "PRELU", "ELU", "GELU", "HARD_SWISH", "SOFTMAX")


def spectrogram_operators(graph: Graph) -> set[Operator]:
    """Those from the inputs up to each spectrum, or up to its logarithm or root if it has one."""
    spectra = [op for op in graph.operators if (op.kind == "RFFT2D" or _is_power(op, graph)) and _is_first(op, graph)]
    if not spectra:
        return set()
    after = graph.downstream(spectra)
    network = graph.downstream(op for op in after if is_layer(op, graph) and not _is_filter_bank(op))
    ends = [op for op in after - network if op.kind in _COMPRESSING or any(map(_is_complex, op.operands))]
    return graph.upstream(tensor for op in (*spectra, *ends) for tensor in op.outputs)


def _is_complex(tensor: Tensor) -> bool:
    return tensor.dtype.startswith("complex")


def _is_first(op: Operator, graph: Graph) -> bool:
    """Whether no learned network lies before it. Layers without an activation are fixed filters, such as a DFT."""
    before = graph.upstream(op.operands)
    filtered = graph.downstream(each for each in before if is_layer(each, graph)) & before
    return not any(each.kind in _ACTIVATIONS or each.activation != "NONE" for each in filtered)


def _is_power(op: Operator, graph: Graph) -> bool:
    """Whether it adds the squares of a real and an imaginary part, both of which come from a layer."""
    sums_pairs = op.kind == "SUM" and op.input(0).size == 2 * op.output.size
    if not (sums_pairs or (op.kind == "ADD" and len(op.computed_inputs) == 2)):
        return False
    squares = [maker(x, graph) for x in op.computed_inputs]
    parts = [maker(square.input(0), graph) if square and _squares(square) else None for square in squares]
    return all(part is not None and is_layer(part, graph) for part in parts)


def _squares(op: Operator) -> bool:
    if op.kind == "POW":
        return op.input(1).is_constant and bool((op.input(1).values == 2).all())
    return op.kind == "SQUARE" or (op.kind == "MUL" and op.input(0) is op.input(1))


def _is_filter_bank(op: Operator) -> bool:
    """A mel filter bank only averages, so none of its weights is negative."""
    weights = next((x for x in op.operands if x.is_constant), None)
    return weights is not None and len(op.computed_inputs) == 1 and bool(weights.values.min() >= 0)
