"""Lets a float model that takes uint8 pixels, and casts them before any arithmetic, take the same values as floats.

    x uint8 -> TRANSPOSE -> CAST -> y float32      becomes      x float32 -> TRANSPOSE

The finished model takes bytes either way, and a CAST would stay on the CPU.
"""

from edgetpu_pipeline.graph import Graph, Operator, Tensor

_REAL_VALUED = ("uint8", "int8", "int16", "float16", "float64")
_MOVING = ("TRANSPOSE", "RESHAPE", "EXPAND_DIMS", "STRIDED_SLICE", "GATHER", "PAD")


def without_input_casts(graph: Graph) -> Graph:
    for tensor in graph.inputs:
        uncast, readers = _before_arithmetic(graph, tensor)
        only_cast = all(op.kind == "CAST" and op.output.dtype == "float32" for op in readers)
        is_inside = not any(each in graph.outputs for each in (*uncast, *(y for op in readers for y in op.outputs)))
        if readers and only_cast and is_inside and tensor.dtype in _REAL_VALUED:
            floats = {each: each.but(dtype="float32", quantization=None) for each in uncast}
            floats |= {op.output: floats[op.input(0)] for op in readers}
            graph = graph.splice(dict.fromkeys(readers, ())).substitute(floats)
    return graph


def _before_arithmetic(graph: Graph, tensor: Tensor) -> tuple[list[Tensor], list[Operator]]:
    """An input and all that merely moves it about, and the other operators that read those."""
    uncast, readers = [tensor], []
    for each in uncast:
        for op in graph.consumers(each):
            if op.kind in _MOVING and op.input(0) is each:
                uncast.append(op.output)
            else:
                readers.append(op)
    return uncast, readers
