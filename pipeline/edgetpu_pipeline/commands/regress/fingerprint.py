"""A few numbers for each layer of a source and each operator of a build, by which two builds can be compared.

A hash would not do: another CPU rounds a few weights the other way, and every hash would differ.
"""

import numpy as np

from edgetpu_pipeline.commands.regress.baseline import OperatorPrint, SourceLayer
from edgetpu_pipeline.commands.regress.readings import rounded
from edgetpu_pipeline.graph.model import Graph, Operator
from edgetpu_pipeline.graph.tensor import Tensor
from edgetpu_pipeline.records.report import Report

_SKETCH_LENGTH = 4


def source_layers(source: Graph) -> tuple[SourceLayer, ...]:
    sketches = ((operator.origin, _sketch(operator, digits=5)) for operator in source.operators)
    return tuple(SourceLayer(layer=layer, weights=weights) for layer, weights in sketches if weights)


def operator_prints(report: Report, built: Graph) -> tuple[OperatorPrint, ...]:
    sqnr_db = {layer.tensor: round(layer.sqnr_db, 1) for layer in report.quantization.layers}
    return tuple(
        OperatorPrint(
            layer=placement.layer,
            kind=placement.kind,
            shape=placement.output_shape,
            runs_on=placement.runs_on,
            weights=_sketch(operator, digits=3),
            scale=_scale(operator),
            sqnr_db=sqnr_db.get(operator.outputs[0].name),
        )
        for placement, operator in zip(report.mapping.operators, built.operators, strict=True)
    )


def _sketch(operator: Operator, digits: int) -> tuple[float, ...]:
    """Sums of the weights under fixed random signs. The distance between sketches follows that between weights."""
    constants = [_values(t) for t in operator.operands if t.is_constant and (t.is_quantized or t.is_float)]
    if not constants:
        return ()
    values = np.nan_to_num(np.concatenate(constants, dtype=np.float32), posinf=0, neginf=0)
    # Unlike the newer generators, RandomState promises the same numbers in every NumPy release.
    signed = values * (2 * np.random.RandomState(0).randint(0, 2, values.size, np.int8) - 1)
    sums = (signed[start::_SKETCH_LENGTH].sum(dtype=np.float64) for start in range(_SKETCH_LENGTH))
    return tuple(rounded(float(total), digits) for total in sums)


def _values(constant: Tensor) -> np.ndarray:
    """A sparse tensor is flat, so its scales by channel do not apply."""
    return np.ravel(np.asarray(constant.data) if constant.sparsity else constant.values)


def _scale(operator: Operator) -> float | None:
    quantization = operator.outputs[0].quantization
    return rounded(quantization.scales[0], 3) if quantization else None
