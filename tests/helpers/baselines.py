"""Baselines and results of made-up builds, for testing comparisons without building anything."""

import numpy as np

from edgetpu_pipeline.commands.regress.measure import Measurement
from edgetpu_pipeline.commands.regress.results import ModelResult
from edgetpu_pipeline.commands.regress.run import judge
from edgetpu_pipeline.commands.regress.snapshot import snapshot
from edgetpu_pipeline.graph.model import Graph, Operator
from edgetpu_pipeline.graph.tensor import Quantization, Tensor
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.report.verdict import all_gates
from tests.helpers.reports import report


def unchanged(index, values):
    return values


def measured(keys=None, weights=unchanged, source_weights=unchanged, **fields):
    """The build that `report(**fields)` tells of. The two functions may alter each operator's weights."""
    made = report(**fields)
    recipe = Recipe.from_keys({"model": "/home/someone/birds/saved_model", **(keys or {})})
    return Measurement(snapshot(made, recipe, _graph(made, source_weights), _graph(made, weights)), all_gates(made))


def _graph(made, altered):
    operators = []
    for op in made.mapping.operators:
        values = altered(op.index, np.random.RandomState(op.index).randint(-100, 100, 500))
        constant = Tensor.constant("weights", values.astype(np.int8), Quantization.of(0.01))
        output = Tensor(f"tensor{op.index}", op.output_shape, "int8", Quantization.of(0.05))
        operators.append(Operator(op.kind, (constant,), (output,), origin=op.layer))
    return Graph((), (), tuple(operators))


def result(name="birds", day=1, baseline=None, **fields):
    """How `measured(**fields)` fares against `baseline`, or against the plain build."""
    outcome = judge(baseline or measured().snapshot, measured(**fields))
    time = f"2026-01-{day:02}T03:00:00.000+00:00"
    return ModelResult(name=name, time=time, **outcome._asdict())
