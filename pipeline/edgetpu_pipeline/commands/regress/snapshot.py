"""A build, boiled down to what a baseline holds."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgetpu_pipeline.commands.regress.baseline import Baseline, BaselinePort, Contract
from edgetpu_pipeline.commands.regress.fingerprint import operator_prints, source_layers
from edgetpu_pipeline.commands.regress.readings import readings_of
from edgetpu_pipeline.graph.model import Graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.interface import Interface, TensorInfo
from edgetpu_pipeline.records.quantization import QuantizationSummary
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.support.files import sha256

_HASH_DIGITS = 16
_NOT_OF_THE_MODEL = {"name", "board", "downloads", "gates", "compiler.required"}


def snapshot(report: Report, recipe: Recipe, source: Graph, built: Graph) -> Baseline:
    return Baseline(
        format_version=1,
        figures=readings_of(report),
        contract=_contract(report.interface),
        hashes={name: digest[:_HASH_DIGITS] for name, digest in report.hashes if digest},
        settings=dict(_settings(recipe.model_dump(exclude_defaults=True))),
        tools=_tools(report),
        methods=_methods(report.quantization),
        source_layers=source_layers(source),
        operators=operator_prints(report, built),
    )


def _contract(interface: Interface) -> Contract:
    class_names = json.dumps(interface.class_names).encode()
    outputs = _ports(interface.outputs)
    if interface.tail == "split":  # A tail takes them by position, and each export names inner tensors anew.
        outputs = tuple(port.model_copy(update={"name": "to the tail"}) for port in outputs)
    return Contract(
        inputs=_ports(interface.inputs),
        outputs=outputs,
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
    """The recipe's keys, less its paths: those differ from one checkout to the next, and the hashes stand for them."""
    for key, value in table.items():
        if prefix + key in _NOT_OF_THE_MODEL:
            continue
        items = value if isinstance(value, tuple) else (value,)
        if isinstance(value, Mapping):
            yield from _settings(value, f"{prefix}{key}.")
        elif not any(isinstance(item, Path) for item in items):
            yield f"{prefix}{key}".rstrip("."), ", ".join(map(str, items))


def _methods(quantization: QuantizationSummary) -> tuple[str, ...]:
    rungs = (attempt.rung for attempt in quantization.attempts if attempt.chosen)
    return (*rungs, *(choice.method for choice in quantization.choices if choice.kept))


def _tools(report: Report) -> dict[str, str]:
    on_device = report.device.versions if report.device else {}
    return report.tools | {f"the board's {tool}": version for tool, version in on_device.items()}
