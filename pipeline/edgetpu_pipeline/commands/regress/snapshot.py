"""Reduces a build to what a baseline holds.

Weights are stored as a sketch of a few numbers for each layer. A hash would not do, because another CPU rounds a few
weights the other way, and then every hash would differ.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgetpu_pipeline.commands.regress.baseline import Baseline, BaselinePort, Contract, OperatorPrint, SourceLayer
from edgetpu_pipeline.commands.regress.readings import readings_of, rounded
from edgetpu_pipeline.graph.model import Graph, Operator
from edgetpu_pipeline.graph.tensor import Tensor
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.interface import Interface, TensorInfo
from edgetpu_pipeline.records.quantization import QuantizationSummary
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.support.files import sha256

_HASH_DIGITS = 16
_NOT_OF_THE_MODEL = {"name", "board", "downloads", "gates", "compiler.required"}

_SKETCH_LENGTH = 4


def snapshot(report: Report, recipe: Recipe, source: Graph, built: Graph) -> Baseline:
    return Baseline(
        format_version=1,
        figures=readings_of(report),
        contract=_contract(report.interface),
        hashes={name: digest[:_HASH_DIGITS] for name, digest in report.hashes if digest},
        settings=dict(_settings(recipe.model_dump(exclude_defaults=True))),
        tools=_tools(report),
        methods=_methods(report.quantization),
        source_layers=_source_layers(source),
        operators=_operator_prints(report, built),
    )


def _contract(interface: Interface) -> Contract:
    class_names = json.dumps(interface.class_names).encode()
    outputs = _ports(interface.outputs)
    if interface.tail == "split":  # A tail takes them by position, and each export names inner tensors anew.
        outputs = tuple(port.model_copy(update={"name": "to the tail"}) for port in outputs)
    return Contract(
        inputs=_ports(interface.inputs),
        outputs=outputs,
        front_inputs=_ports(interface.front_inputs),
        state=interface.state,
        tail=interface.tail,
        tail_outputs=_ports(interface.tail_outputs),
        class_names=sha256(class_names)[:_HASH_DIGITS] if interface.class_names else None,
    )


def _ports(tensors: Sequence[TensorInfo]) -> tuple[BaselinePort, ...]:
    return tuple(
        BaselinePort(
            name=tensor.name, dtype=tensor.dtype, shape=tensor.shape, resize=tensor.image and tensor.image.resize
        )
        for tensor in tensors
    )


def _settings(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the recipe's keys without its paths, which differ between checkouts. The hashes cover those files."""
    for key, value in table.items():
        if prefix + key in _NOT_OF_THE_MODEL:
            continue
        items = value if isinstance(value, tuple) else (value,)
        if isinstance(value, Mapping):
            yield from _settings(value, f"{prefix}{key}.")
        elif not any(isinstance(item, Path) for item in items):
            yield f"{prefix}{key}".rstrip("."), ", ".join(map(str, items))


def _methods(quantization: QuantizationSummary) -> tuple[str, ...]:
    strategies = (attempt.rung for attempt in quantization.attempts if attempt.chosen)
    return (*strategies, *(choice.method for choice in quantization.choices if choice.kept))


def _tools(report: Report) -> dict[str, str]:
    on_device = report.device.versions if report.device else {}
    return report.tools | {f"the board's {tool}": version for tool, version in on_device.items()}


def _source_layers(source: Graph) -> tuple[SourceLayer, ...]:
    sketches = ((operator.origin, _sketch(operator, digits=5)) for operator in source.operators)
    return tuple(SourceLayer(layer=layer, weights=weights) for layer, weights in sketches if weights)


def _operator_prints(report: Report, built: Graph) -> tuple[OperatorPrint, ...]:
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
    """Sum the weights under fixed random signs. This random projection roughly preserves distances."""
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
