"""A converter leaves in float what it has no 8-bit kernel for, which cuts the graph even if only int8 was asked for.

The island's ranges follow from the qparams of its inputs. It is quantized on those ranges, legalized, and then
compared with the float original, so no data is needed.

    before:  x -> DEQUANTIZE -> SQUARE -> QUANTIZE -> y
    after:   x, x -> MUL -> y
"""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.qparams import Span, is_8_bit, qparams_covering, quantized_constant, retyped
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.rewrites.arithmetic import ELEMENTWISE, REDUCTIONS
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite, run
from edgetpu_pipeline.rewrites.passes import legalize
from edgetpu_pipeline.rewrites.region import trailing_operators
from edgetpu_pipeline.rewrites.repairs.disagreeing_scales import disagreeing_inputs, disagreeing_output
from edgetpu_pipeline.rewrites.versions import set_versions

Probe = tuple[np.ndarray, ...]

# Layers with weights are absent: their ranges do not follow from qparams, and need real samples.
_KINDS = frozenset({*ELEMENTWISE, *REDUCTIONS, "RESHAPE", "TRANSPOSE", "SOFTMAX"}) - {"QUANTIZE", "DEQUANTIZE"}
_PROBE_VALUES = 4096  # Enough to meet each of an input's 256 levels.
_HARMLESS_LSB = 1.0  # Errors are root mean squares, in LSB of the island's output.
_TOLERABLE_LSB = 12.0


@rewrite(
    "float-island", "Float operators in mid-graph cut it, so they are quantized to 8 bits.", ["QUANTIZE"], exact=False
)
def float_island(op: Operator, graph: Draft) -> Edit | None:
    if not (op.input(0).is_float and is_8_bit(op.output) and (island := _island(op, graph))):
        return None
    if any(each.kind in REDUCTIONS for each in island.operators[:-2]):
        return None  # Random levels average out where real values do not, so only samples can tell the ranges after it.
    if graph.feeds and not all(_is_private(each, island, graph) for each in island.operators[:-1]):
        return None  # What other operators read too would be computed twice, so it is calibrated along with them.
    probes = _probes(island)
    try:
        legalized = legalize(_in_8_bits(island, probes), graph.target).graph
        # Reshapes at its ends cancel later, with their neighbours'.
        if any(each.kind != "RESHAPE" and graph.status(each) == "refused" for each in legalized.operators):
            return None
        error = _error_in_lsb(island, legalized, probes)
    except (RuntimeError, ValueError):  # No 8-bit kernel takes some operator of it.
        return None
    # Samples give closer ranges, later. At the end of a model the island can also stay as it is, in the tail.
    can_do_better = error > _HARMLESS_LSB and (graph.feeds or op in trailing_operators(graph.frozen()))
    if error > _TOLERABLE_LSB or can_do_better:
        return None
    ends = dict(zip((*legalized.inputs, *legalized.outputs), (*island.inputs, op.output), strict=True))
    edit = Edit(op).add(*legalized.substitute(ends).operators)
    if error > 2 * _HARMLESS_LSB:
        edit.notices.append(_coarse(island, error))
    return edit


def _island(quantize: Operator, graph: Draft) -> Graph | None:
    """From the 8-bit tensors that feed the float operators to the result of `quantize`."""
    operators, inputs = [quantize], []
    for op in operators:
        for tensor in op.computed_inputs:
            before = graph.producer(tensor)
            if op.kind == "DEQUANTIZE" and is_8_bit(tensor):
                inputs.append(tensor)
            elif not (before and tensor.dtype == "float32" and before.kind in _KINDS | {"DEQUANTIZE"}):
                return None
            elif before not in operators:
                operators.append(before)
    if not inputs or operators[1].kind == "DEQUANTIZE":
        return None
    return Graph(tuple(dict.fromkeys(inputs)), quantize.outputs, tuple(operators)).sorted()


def _is_private(op: Operator, island: Graph, graph: Draft) -> bool:
    return op.kind == "DEQUANTIZE" or all(reader in island.operators for reader in graph.consumers(op.output))


def _probes(island: Graph) -> list[Probe]:
    random = np.random.default_rng(0)
    return [
        tuple(random.integers(0, 256, x.shape, np.uint8).view(x.dtype) for x in island.inputs)
        for _ in range(-(-_PROBE_VALUES // island.outputs[0].size))
    ]


def _in_8_bits(island: Graph, probes: Sequence[Probe]) -> Graph:
    """The same operators on 8-bit tensors, whether or not they have kernels for those."""
    *operators, quantize = island.operators
    y = quantize.output
    stored = {quantize.input(0): y}
    inner = []
    for op in operators:
        if op.kind != "DEQUANTIZE":
            inner.append(op)
        elif op.input(0).dtype == y.dtype:
            stored[op.output] = op.input(0)
        else:
            stored[op.output] = retyped(op.input(0), y.dtype).but(name=op.output.name)
            inner.append(op.but(kind="QUANTIZE"))
    between = [op.output for op in inner if op.output not in stored]
    for tensor, (low, high) in zip(between, _spans(island, between, probes), strict=True):
        stored[tensor] = tensor.but(dtype=y.dtype, quantization=qparams_covering(y, low, high))
    constants = [x for op in inner for x in op.operands if x.is_constant and x.is_float]
    stored |= {constant: quantized_constant(constant, y) for constant in constants}
    plain = island.but(operators=tuple(inner)).substitute(stored)
    return run(Draft(plain), [disagreeing_inputs, disagreeing_output]).graph


def _spans(island: Graph, tensors: Sequence[Tensor], probes: Sequence[Probe]) -> list[Span]:
    if not tensors:
        return []
    results = map(Interpreter(island.between(island.inputs, tensors), "builtin"), probes)
    values = (np.nan_to_num(np.array(each), posinf=0, neginf=0) for each in zip(*results, strict=True))
    return [(float(each.min()), float(each.max())) for each in values]


def _error_in_lsb(island: Graph, legalized: Graph, probes: Sequence[Probe]) -> float:
    old, new = Interpreter(island, "builtin"), Interpreter(set_versions(legalized), "builtin")
    return float(np.sqrt(np.mean([np.square(old(probe)[0].astype(np.float32) - new(probe)[0]) for probe in probes])))


def _coarse(island: Graph, error: float) -> Notice:
    op = island.operators[-2]
    return Notice(
        code="coarse-float-island",
        message=f"{op.kind} in {op.origin} was float. In 8 bits it is about {error:.0f} LSB off, on average.",
        remedy="Give --data, and it is calibrated on closer ranges.",
    )
