"""Float inputs and outputs cost an operator on the CPU each. The model can take and give its own integers.

    before:  float -> QUANTIZE -> ... -> DEQUANTIZE -> float
    after:   int8 -> ... -> int8

Some models take bytes and cast them first. The cast is a DEQUANTIZE with scale 1, which then cancels out.

    before:  uint8 -> CAST -> QUANTIZE -> ...
    after:   uint8 -> QUANTIZE -> ...
"""

from edgetpu_pipeline.graph import Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kinds import REARRANGING, SLICES
from edgetpu_pipeline.graph.qparams import is_8_bit, same_qparams
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("float-input", "A float input is converted on the CPU.", ["QUANTIZE"])
def float_input(op: Operator, graph: Draft) -> Edit | None:
    if not (op.input(0).is_float and is_8_bit(op.output)):
        return None
    chain = [op.input(0)]
    while step := graph.private_producer(chain[-1], *REARRANGING, *SLICES, "PAD"):
        chain.append(step.input(0))
    readers = graph.consumers(chain[0])
    if chain[-1] not in graph.inputs or any(reader.kind != "QUANTIZE" for reader in readers):
        return None
    if len(chain) > 1 and not graph.sole_consumer(chain[-1]):
        return None
    if op is not max(readers, key=lambda reader: _scale(reader.output)):
        return None  # The coarsest scale serves all the readers.
    edit = Edit(op)
    for tensor in chain:
        edit.substitute(tensor, tensor.but(dtype=op.output.dtype, quantization=op.output.quantization))
    return edit.forward(op.output, edit.substituted[chain[0]])


@rewrite("cast-input", "An input's bytes are cast to float on the CPU.", ["CAST"])
def cast_input(op: Operator, graph: Draft) -> Edit | None:
    x = op.input(0)
    if not (x in graph.inputs and graph.sole_consumer(x) and x.dtype in ("uint8", "int8") and op.output.is_float):
        return None
    counted = x.but(quantization=Quantization.of(1.0))
    edit = Edit(op).substitute(x, counted)
    edit.unary("DEQUANTIZE", counted, op.output)
    return edit


@rewrite("float-output", "A float output is converted on the CPU.", ["DEQUANTIZE"])
def float_output(op: Operator, graph: Draft) -> Edit | None:
    x, old = op.input(0), op.output
    if old not in graph.outputs or graph.consumers(old) or x.is_constant or not is_8_bit(x):
        return None
    new = old.but(dtype=x.dtype, quantization=x.quantization)
    return Edit(op).substitute(old, new).forward(new, x)


@rewrite("float-detour", "Values are converted to float and straight back, on the CPU.", ["QUANTIZE"])
def float_detour(op: Operator, graph: Draft) -> Edit | None:
    before = graph.producer(op.input(0), "DEQUANTIZE")
    if not (before and is_8_bit(x := before.input(0)) and not x.is_constant and is_8_bit(op.output)):
        return None
    if same_qparams(x, op.output):
        return Edit(op).forward(op.output, x)
    return Edit(op).add(op.with_input(0, x))


def _scale(tensor: Tensor) -> float:
    return tensor.quantization.scale if tensor.quantization else 0.0
