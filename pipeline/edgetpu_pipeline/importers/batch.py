"""Gives a model that was exported with a fixed batch the batch of 1 that the Edge TPU needs.

    x [4,32,32,3] -> CONV_2D -> RESHAPE(4,392)      becomes      x [1,32,32,3] -> CONV_2D -> RESHAPE(1,392)

The batch is taken out of every constant that holds it, and both models are run to prove that they agree.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import JOINS
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.importers.static_shapes import with_static_shapes
from edgetpu_pipeline.records.base import Notice

_SHAPE_POSITIONS = {"RESHAPE": 1, "BROADCAST_TO": 1, "TRANSPOSE_CONV": 0}
_BROADCASTING = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SELECT", "SELECT_V2", "BATCH_MATMUL", *JOINS)
_TOLERANCE = 1e-3  # Of an output's largest value.
_TOLERANCE_LSB = 1


def with_batch_of_one(source: Source) -> Source:
    """A model stays as it is if it can map with its batch, or if its first axis is no batch of separate samples."""
    batches = {x.shape[0] if x.rank > 1 else 1 for x in source.reference.inputs}
    computed = (x for x in source.reference.tensors if not x.is_constant)
    if len(batches) != 1 or (batch := batches.pop()) == 1 or not any(x.rank > 3 and x.shape[0] > 1 for x in computed):
        return source
    try:
        reference = _rebatched(source.reference, batch)
        if not _agree(source.reference, reference, batch):
            return source
        graph = reference if source.graph is source.reference else _rebatched(source.graph, batch)
    except (InputError, RuntimeError, ValueError):
        return source
    message = f"The model was exported with a batch of {batch}. It is built with a batch of 1, as the Edge TPU needs."
    notices = (*source.notices, Notice(code="batch_of_one", message=message, level="info"))
    return replace(source, graph=graph, reference=reference, notices=notices, batch=batch)


def check_takes_one_image(inputs: Sequence[InputSpec]) -> None:
    for spec in inputs:
        if spec.image and len(spec.shape) == 4 and spec.shape[0] > 1:
            raise InputError(
                f"The input {spec.name!r} takes {spec.shape[0]} images at once, and the build could not make the "
                "model give the same results for one alone.",
                "Export it for inference, with a batch of 1. If its layers combine images, give it an input for each.",
            )


def _rebatched(graph: Graph, batch: int) -> Graph:
    graph = graph.but(operators=tuple(_for_one_sample(op, batch) for op in graph.operators))
    states = [x for x in graph.tensors if x.is_variable and x.shape[:1] == (batch,)]
    return with_static_shapes(graph, {x: (1, *x.shape[1:]) for x in (*graph.inputs, *states)})


def _for_one_sample(op: Operator, batch: int) -> Operator:
    if op.kind in _SHAPE_POSITIONS:
        shape = list(op.output.shape)
        if (axis := _batch_axis(op.output.shape, batch)) is not None:
            shape[axis] //= batch
        sizes = Tensor.constant(f"{op.output.name}/shape", np.array(shape, np.int32))
        return op.with_input(_SHAPE_POSITIONS[op.kind], sizes)
    if op.kind == "SLICE" and (sizes := op.input(2)).is_constant:
        is_whole = np.equal(op.output.shape, op.input(0).shape)
        return op.with_input(2, sizes.but(data=np.where(is_whole, -1, sizes.values).astype(sizes.dtype)))
    if op.kind in _BROADCASTING:
        repeated = [x for x in op.operands if x.is_constant and x.rank == op.output.rank > 1 and x.shape[0] == batch]
        return op.substitute({x: x.but(shape=(1, *x.shape[1:]), data=np.asarray(x.data)[:1]) for x in repeated})
    return op


def _batch_axis(shape: tuple[int, ...], batch: int) -> int | None:
    """The first axis, perhaps merged with others, or a later one where a sequence has its steps first."""
    if shape and shape[0] % batch == 0 and (shape[0] == batch or shape[1:2] != (batch,)):
        return 0
    return shape.index(batch) if batch in shape else None


def _agree(whole: Graph, single: Graph, batch: int) -> bool:
    """Whether each sample of a random batch gives the same results alone."""
    random = np.random.default_rng(0)
    feed = [_random_batch(x, random) for x in whole.inputs]
    run = Interpreter(single)
    rows = [run([values[at : at + 1] for values in feed]) for at in range(batch)]
    for y, wanted, parts in zip(whole.outputs, Interpreter(whole)(feed), zip(*rows, strict=True), strict=True):
        found, wanted = np.concatenate(parts).astype(np.float64), wanted.astype(np.float64)
        tolerance = _TOLERANCE_LSB if y.is_quantized else _TOLERANCE * np.abs(wanted).max()
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=0, atol=tolerance):
            return False
    return True


def _random_batch(x: Tensor, random: np.random.Generator) -> np.ndarray:
    """Each sample has a level of its own, so that statistics over the batch differ from those of one sample."""
    levels = np.linspace(0.3, 1, x.shape[0]).reshape(-1, *(1,) * (x.rank - 1))
    highest = 1 if x.is_float else np.iinfo(x.dtype).max if x.dtype in ("int8", "uint8") else 2
    return (random.uniform(0, highest, x.shape) * levels).astype(x.dtype)
