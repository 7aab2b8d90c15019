"""Makes every shape static, and turns arithmetic on shapes into constants.

    x [?,7,7,8] -> SHAPE -> STRIDED_SLICE -> PACK -> RESHAPE(x)      becomes      x [1,7,7,8] -> RESHAPE(x, [1,392])

The interpreter does the inference: it gives every shape, and every value that follows from shapes alone.
"""

from collections.abc import Mapping

import numpy as np

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor, check_limits
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS, READ_ONLY_THE_SHAPE
from edgetpu_pipeline.importers.interface import Shape

_VARIES = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "CUSTOM")
_WIDENS_THE_BATCH = ("SPACE_TO_BATCH_ND", "TILE", "BROADCAST_TO")
_SHAPED_BY_DATA = ("WHERE", "UNIQUE", "WHILE", "IF")
# The first input that decides the result's shape by its values.
_FIRST_SIZE_INPUT = {
    **dict.fromkeys(("RANGE", "FILL"), 0),
    **dict.fromkeys(("RESHAPE", "SLICE", "STRIDED_SLICE", "TILE", "BROADCAST_TO", "TOPK_V2", "PAD", "PADV2"), 1),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), 1),
}


def with_static_shapes(graph: Graph, resized: Mapping[Tensor, Shape] | None = None) -> Graph:
    """Only shapes that depend on the input's values stay open."""
    graph = graph.substitute({tensor: tensor.but(shape=shape) for tensor, shape in (resized or {}).items()})
    _check_sizes(graph)
    foldable, unsettled = _classify(graph)
    static = [op for op in graph.operators if op.outputs and op.output not in unsettled]
    if resized or foldable or any(_has_stale_shape(op) for op in static):
        graph = _with_inferred(graph, [tensor for op in static for tensor in op.outputs], foldable)
    marked_open = [tensor for tensor in graph.tensors if tensor.shape_signature and tensor not in unsettled]
    return graph.substitute({tensor: tensor.but(shape_signature=None) for tensor in marked_open})


def _check_sizes(graph: Graph) -> None:
    check_limits(graph)
    for tensor in graph.inputs:
        if min(tensor.shape, default=1) < 1:
            raise InputError(
                f"The input {graph.public_name(tensor)!r} has no elements, in the shape {tensor.shape}.",
                "Check --input-shape.",
            )


def _classify(graph: Graph) -> tuple[list[Operator], set[Tensor]]:
    """The operators that compute from shapes alone, and the tensors whose shapes depend on the data."""
    foldable: list[Operator] = []
    from_shapes: set[Tensor] = set()
    unsettled: set[Tensor] = set()
    for op in graph.operators:
        unknown = [tensor for tensor in op.computed_inputs if tensor not in from_shapes]
        sizes = op.inputs[_FIRST_SIZE_INPUT.get(op.kind, len(op.inputs)) :]
        if op.kind in _SHAPED_BY_DATA or any(t in unsettled or t in sizes for t in unknown):
            unsettled.update(op.outputs)
        elif op.kind in _VARIES or any(tensor in graph.outputs for tensor in op.outputs):
            continue
        elif op.kind in READ_ONLY_THE_SHAPE or (op.computed_inputs and not unknown):
            foldable.append(op)
            from_shapes.update(op.outputs)
    return foldable, unsettled


def _has_stale_shape(op: Operator) -> bool:
    """A file holds 1 in each open dimension, which is right only for the batch, and no shapes for SSD's results."""
    if op.custom_code == DETECTION_POSTPROCESS:
        return not op.output.shape
    signature = op.output.shape_signature or ()
    if -1 not in signature:
        return False
    if op.kind == "RESHAPE":
        return op.output.size != op.input(0).size
    if op.kind == "FULLY_CONNECTED":
        return op.output.size * op.input(1).shape[1] != op.input(0).size * op.input(1).shape[0]
    return -1 in signature[1:] or op.kind in _WIDENS_THE_BATCH or op.options.get("axis") == 0


def _with_inferred(graph: Graph, settled: list[Tensor], foldable: list[Operator]) -> Graph:
    # The interpreter cannot hand out an empty array, so shapes are read with an axis added.
    builder = Builder()
    axis = builder.constant(0, "int32")
    probes = [Tensor("shape", (tensor.rank + 1,), "int32") for tensor in settled]
    for tensor, probe in zip(settled, probes, strict=True):
        widened = builder.emit("EXPAND_DIMS", [tensor, axis], (1, *tensor.shape))
        builder.append("SHAPE", [widened], [probe], out_type="int32")
    shapes = _run(graph.but(operators=(*graph.operators, *builder.operators)), probes)
    inferred = {tensor: tensor.but(shape=shape[1:]) for tensor, shape in zip(settled, shapes, strict=True)}

    constants = [tensor for op in foldable for tensor in op.outputs]
    filled = [tensor for tensor in constants if inferred[tensor].size]
    values = dict(zip(filled, _run(graph, filled), strict=True)) if filled else {}
    for tensor in constants:
        inferred[tensor] = inferred[tensor].but(data=values.get(tensor, np.empty(0, tensor.dtype)))
    return graph.splice(dict.fromkeys(foldable, ())).substitute(inferred).pruned()


def _run(graph: Graph, outputs: list[Tensor]) -> tuple[np.ndarray, ...]:
    probe = graph.but(outputs=tuple(outputs)).pruned()
    # XNNPACK is the only one to know MediaPipe's operators; the others say more clearly what does not fit.
    has_custom = any(op.custom_code for op in probe.operators)
    try:
        interpreter = Interpreter(probe, "xnnpack" if has_custom else "builtin")
        return interpreter([np.zeros(tensor.shape, tensor.dtype) for tensor in graph.inputs])
    except (RuntimeError, ValueError) as error:
        shapes = " and ".join(",".join(map(str, tensor.shape)) for tensor in graph.inputs)
        raise InputError(
            f"The model cannot run on an input of {shapes}: {' '.join(str(error).split())[:300]}",
            "Check --input-shape. Networks that halve their input several times often need a multiple of 32.",
        ) from error
