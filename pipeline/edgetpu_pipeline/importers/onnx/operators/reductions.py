"""Reductions, and the position of the largest or smallest."""

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError

# What is applied to each element, how they are reduced, and what is applied to the result.
_REDUCTIONS = {
    "ReduceMean": (None, "MEAN", None),
    "ReduceSum": (None, "SUM", None),
    "ReduceMax": (None, "REDUCE_MAX", None),
    "ReduceMin": (None, "REDUCE_MIN", None),
    "ReduceProd": (None, "REDUCE_PROD", None),
    "ReduceL1": ("ABS", "SUM", None),
    "ReduceL2": ("SQUARE", "SUM", "SQRT"),
    "ReduceSumSquare": ("SQUARE", "SUM", None),
    "ReduceLogSum": (None, "SUM", "LOG"),
}


@handles(*_REDUCTIONS)
def reduction(node: Node, new: Emitter) -> Tensor:
    x, (before, kind, after) = node.input(0), _REDUCTIONS[node.kind]
    if x.dtype == "bool":
        return new.cast(reduction(node.but(inputs=(new.cast(x, "int32"), *node.inputs[1:])), new), "bool")
    if not x.is_float and (before or after):
        raise UnsupportedError(f"computes in {x.dtype}")
    x = new.unary(before, x) if before else x
    x = new.reduce(kind, x, axes, bool(node.get("keepdims", 1))) if (axes := _axes(node)) else x
    return new.unary(after, x) if after else x


@handles("ReduceLogSumExp")
def log_sum_exp(node: Node, new: Emitter) -> Tensor:
    x, axes = node.input(0), _axes(node)
    if not axes:
        return x
    peak = new.reduce("REDUCE_MAX", x, axes)
    total = new.reduce("SUM", new.unary("EXP", new.binary("SUB", x, peak)), axes, bool(node.get("keepdims", 1)))
    return new.binary("ADD", new.unary("LOG", total), new.shaped(peak, total.shape))


@handles("CumSum")
def running_sum(node: Node, new: Emitter) -> Tensor:
    x, (axis,) = node.input(0), node.listed("axis", 1)
    options = {name: bool(node.get(name)) for name in ("exclusive", "reverse")}
    return new.emit("CUMSUM", [x, new.constant(range(x.rank)[axis], "int32")], x.shape, None, **options)


@handles("ArgMax", "ArgMin")
def arg_extreme(node: Node, new: Emitter) -> Tensor:
    x, axis = node.input(0), node.axis(0)
    from_the_end, last = node.get("select_last_index"), x.shape[axis] - 1
    if from_the_end:
        x = new.sliced(x, axis, range(last, -1, -1))
    index = new.result((*x.shape[:axis], *x.shape[axis + 1 :]), "int32")
    kind = "ARG_MAX" if node.kind == "ArgMax" else "ARG_MIN"
    new.append(kind, [x, new.constant(axis, "int32")], [index], output_type="int32")
    if from_the_end:
        index = new.binary("SUB", new.constant(last, "int32"), index)
    return new.shaped(index, (*x.shape[:axis], 1, *x.shape[axis + 1 :])) if node.get("keepdims", 1) else index


def _axes(node: Node) -> list[int]:
    every = range(node.input(0).rank)
    axes = sorted({every[axis] for axis in node.listed("axes", 1)})
    return axes if axes or node.get("noop_with_empty_axes") else list(every)
