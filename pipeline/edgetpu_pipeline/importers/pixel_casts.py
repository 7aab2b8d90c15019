"""Lets a float model that takes uint8 pixels, and casts them at once, take the same values as floats.

    x uint8 -> CAST -> y float32      becomes      x float32

The finished model takes bytes either way, and a CAST would stay on the CPU.
"""

from edgetpu_pipeline.graph import Graph

_REAL_VALUED = ("uint8", "int8", "int16", "float16", "float64")


def without_input_casts(graph: Graph) -> Graph:
    for tensor in graph.inputs:
        casts = graph.consumers(tensor)
        only_cast = all(op.kind == "CAST" and op.output.dtype == "float32" for op in casts)
        if casts and only_cast and tensor.dtype in _REAL_VALUED and not any(op.output in graph.outputs for op in casts):
            as_float = tensor.but(dtype="float32", quantization=None)
            replaced = dict.fromkeys((tensor, *(op.output for op in casts)), as_float)
            graph = graph.splice(dict.fromkeys(casts, ())).substitute(replaced)
    return graph
