"""A predict_net and an init_net -> one ONNX model. What Caffe2 holds in 8 bits is rounded there by Q and DQ nodes."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.caffe2 import ends
from edgetpu_pipeline.importers.caffe2.files import SHAPES_FILE, find_nets
from edgetpu_pipeline.importers.caffe2.fills import filled, is_fill, stated_qparams
from edgetpu_pipeline.importers.caffe2.netdef import Op, read_net
from edgetpu_pipeline.importers.caffe2.operators import HANDLERS, relu
from edgetpu_pipeline.importers.caffe2.writer import Blob, Writer
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support.wording import counted, few

_INVALID_OPERATOR_ERRORS = (
    ValueError,
    LookupError,
    ArithmeticError,
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
)


def read_caffe2(path: Path, section: SourceSection) -> onnx.ModelProto:
    """Inputs and outputs keep their blobs' names and layouts, and are float even where the net's own are Int8."""
    if not (nets := find_nets(path)):
        raise InputError(f"{path} holds no Caffe2 model.", "Give the folder with predict_net.pb and init_net.pb.")
    predict, init = map(read_net, nets)
    outputs = ends.output_names(predict, section.outputs)
    ops, given = ends.needed_ops(predict.ops, outputs)
    _check_supported([*ends.needed_ops(init.ops, given)[0], *ops])
    last_fills = {name: op for op in init.ops for name in op.outputs}
    inputs = ends.input_names(ops, given, last_fills, section)

    writer = Writer(reserved=(*inputs, *outputs))
    blobs: dict[str, Blob] = {}
    _translate(ends.needed_ops(init.ops, given.difference(inputs))[0], blobs, writer)
    for name, shape in ends.input_shapes(inputs, ops, last_fills, nets[0].with_name(SHAPES_FILE), section).items():
        blobs[name] = writer.add_input(name, shape)
        if (dummy := last_fills.get(name)) and dummy.is_int8:  # The net begins quantized, with these qparams.
            with _working_on(dummy, writer):
                blobs[name] = writer.rounded(blobs[name], stated_qparams(dummy))
    _translate(ops, blobs, writer)
    for name in outputs:
        with _working_on(next(op for op in reversed(ops) if name in op.outputs), writer):
            writer.add_output(name, _read(blobs, name))
    return writer.model()


def _check_supported(ops: Sequence[Op]) -> None:
    layers: dict[str, list[str]] = {}
    for op in ops:
        if op.kind not in HANDLERS and not is_fill(op):
            layers.setdefault(op.type, []).append(op.layer)
    if layers:
        listed = ", ".join(f"{kind} (in {few(names)})" for kind, names in layers.items())
        raise InputError(
            f"The Caffe2 net has operators that are not supported: {listed}.",
            "Choose blobs before them with --outputs, and do the rest in your application.",
        )


def _translate(ops: Sequence[Op], blobs: dict[str, Blob], writer: Writer) -> None:
    """Operators work in place, so `blobs` holds the latest value of each name."""
    for op in ops:
        with _working_on(op, writer):
            result = filled(op) if is_fill(op) else _computed(op, [_read(blobs, name) for name in op.inputs], writer)
        for name in op.outputs[1:]:  # Masks, old shapes and the like, which serve training.
            blobs.pop(name, None)
        blobs[op.layer] = result


def _read(blobs: dict[str, Blob], name: str) -> Blob:
    if name not in blobs:
        raise ValueError(f"{name!r} is not the result of any layer")
    return blobs[name]


def _computed(op: Op, operands: Sequence[Blob], writer: Writer) -> Blob:
    handler = HANDLERS[op.kind]
    try:
        inspect.signature(handler).bind(writer, op, *operands)
    except TypeError as error:
        raise ValueError(f"it cannot take {counted(len(operands), 'input')}") from error
    result = handler(writer, op, *operands)
    if op.has_relu:
        result = relu(writer, op, result)
    if op.is_int8 and op.kind != "Dequantize" and result.qparams is None:
        result = writer.rounded(result, stated_qparams(op))
    return result


@contextmanager
def _working_on(op: Op, writer: Writer) -> Iterator[None]:
    """Name the new nodes after the operator, and blame it for whatever does not fit."""
    writer.layer = op.layer
    try:
        yield
    except _INVALID_OPERATOR_ERRORS as error:
        raise InputError(
            f"The {op.type} that writes {op.layer!r} cannot run: {str(error)[:300]}.",
            "Check --input-shape, which is in the net's own layout, and that the two nets were exported together.",
        ) from error
