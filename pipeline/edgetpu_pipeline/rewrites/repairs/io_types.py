"""Gives a quantized model uint8 or int8 inputs and outputs. The two differ by 128, so no value changes.

before:  int8 -> CONV_2D -> int8
after:   uint8 -> QUANTIZE -> CONV_2D -> QUANTIZE -> uint8
"""

from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.qparams import is_8_bit, retyped, same_qparams


def with_io_types(graph: Graph, input_type: str, output_type: str) -> Graph:
    """Inputs and outputs that are not quantized to 8 bits, such as indices, stay as they are."""
    for position in range(len(graph.inputs)):
        graph = with_input_type(graph, graph.inputs[position], input_type)
    for position in range(len(graph.outputs)):
        graph = _with_output_type(graph, graph.outputs[position], output_type)
    return graph.with_unique_names()


def with_input_type(graph: Graph, old: Tensor, dtype: str) -> Graph:
    if not is_8_bit(old) or old.dtype == dtype:
        return graph
    new = retyped(old, dtype)
    reader = graph.sole_consumer(old)
    if reader and reader.kind == "QUANTIZE":
        if same_qparams(new, reader.output) and reader.output not in graph.outputs:
            return graph.splice({reader: ()}).substitute({old: new, reader.output: new})
        return graph.substitute({old: new})
    inner = old.but(name=f"{old.name}_{old.dtype}")
    inputs = tuple(new if tensor is old else tensor for tensor in graph.inputs)
    graph = graph.substitute({old: inner})
    return graph.but(inputs=inputs, operators=(_conversion(new, inner, old.name), *graph.operators))


def _with_output_type(graph: Graph, old: Tensor, dtype: str) -> Graph:
    if not is_8_bit(old) or old.dtype == dtype:
        return graph
    new = retyped(old, dtype)
    writer = graph.producer(old)
    if writer and writer.kind == "QUANTIZE" and not graph.consumers(old):
        source = writer.input(0)
        if same_qparams(new, source) and source not in (*graph.inputs, *graph.outputs):
            return graph.splice({writer: ()}).substitute({old: new, source: new})
        return graph.substitute({old: new})
    inner = old.but(name=f"{old.name}_{old.dtype}") if writer else old
    outputs = tuple(new if tensor is old else tensor for tensor in graph.outputs)
    graph = graph.substitute({old: inner})
    conversion = _conversion(inner, new, writer.origin if writer else old.name)
    return graph.but(outputs=outputs, operators=(*graph.operators, conversion))


def _conversion(x: Tensor, out: Tensor, origin: str) -> Operator:
    builder = Builder(origin)
    builder.unary("QUANTIZE", x, out)
    return builder.operators[0]
