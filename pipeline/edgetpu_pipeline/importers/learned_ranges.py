"""Turns the fake quantization that quantization-aware training (QAT) leaves in a model into ranges on float tensors.

    x -> QUANTIZE(s, z) -> DEQUANTIZE -> y      becomes      x, with the range (s, z)
    int8 weights(s) -> DEQUANTIZE -> w          becomes      float weights, with the scales s

The quantizer keeps these ranges, and calibrates the tensors that have none.
"""

from edgetpu_pipeline.graph import Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kinds import REARRANGING, TYPE_CHANGES


def is_quantized(graph: Graph) -> bool:
    """Whether anything is computed in integers. Integer weights alone leave a model a float one."""
    return any(
        op.kind not in TYPE_CHANGES and any(tensor.is_quantized for tensor in op.computed_inputs)
        for op in graph.operators
        if not _only_moves_weights(graph, op)
    )


def with_learned_ranges(graph: Graph) -> Graph:
    """Returns the graph itself if it has no fake quantization."""
    ranged: dict[Tensor, Tensor] = {}  # Each tensor that is rounded, and the one that takes its place.
    unrounded: dict[Tensor, Tensor] = {}  # Each result of rounding, and what was rounded.
    removed: list[Operator] = []
    for op in graph.operators:
        if (found := _fake_quantized(graph, op)) is None:
            continue
        tensor, qparams = found
        tensor = unrounded.get(tensor, tensor)
        if op.output in graph.outputs and (tensor in graph.inputs or tensor.is_constant):
            continue  # Something has to compute an output.
        unrounded[op.output] = tensor
        name = op.output.name if op.output in graph.outputs else ranged.get(tensor, tensor).name
        ranged[tensor] = _with_range(tensor, qparams).but(name=name)
        removed.append(op)
    if all(tensor.is_constant for tensor in ranged):
        return graph
    ranged |= {result: ranged[tensor] for result, tensor in unrounded.items()}
    return _before_reshapes(graph.splice(dict.fromkeys(removed, ())).substitute(ranged).pruned())


def _before_reshapes(graph: Graph) -> Graph:
    """The converter moves a fake quantization past a reshape. Hand its range back to the layer that learned it."""
    ranged: dict[Tensor, Tensor] = {}
    for op in reversed(graph.operators):
        qparams = ranged.get(op.output, op.output).quantization if op.kind in REARRANGING else None
        if qparams and not op.input(0).quantization and not op.input(0).is_constant:
            ranged[op.input(0)] = op.input(0).but(quantization=qparams)
    return graph.substitute(ranged)


def _only_moves_weights(graph: Graph, op: Operator) -> bool:
    return all((source := graph.producer(tensor)) and not source.computed_inputs for tensor in op.computed_inputs)


def _fake_quantized(graph: Graph, op: Operator) -> tuple[Tensor, Quantization] | None:
    """If `op` ends a fake quantization: the tensor that is rounded, and its int8 qparams."""
    if op.kind == "FAKE_QUANT":
        return op.input(0), Quantization.covering(op.options["min"], op.options["max"])
    if op.kind != "DEQUANTIZE" or op.input(0).dtype not in ("int8", "uint8") or op.input(0).sparsity:
        return None
    stored = op.input(0)
    rounding = graph.producer(stored)
    if not stored.quantization or not (stored.is_constant or (rounding and rounding.kind == "QUANTIZE")):
        return None
    shift = 128 if stored.dtype == "uint8" else 0
    zero_points = tuple(zero_point - shift for zero_point in stored.quantization.zero_points)
    qparams = Quantization(stored.quantization.scales, zero_points, stored.quantization.axis)
    return (rounding.input(0) if rounding else stored), qparams


def _with_range(tensor: Tensor, qparams: Quantization) -> Tensor:
    if not tensor.is_constant:
        return tensor.but(quantization=qparams)
    values = qparams.dequantize(qparams.quantize(tensor.values, "int8"))
    # TensorFlow 1 trained weights with asymmetric qparams, which int8 kernels do not take.
    return Tensor.constant(tensor.name, values, None if any(qparams.zero_points) else qparams)
