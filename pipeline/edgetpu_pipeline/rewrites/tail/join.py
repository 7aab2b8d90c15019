"""Fits a float tail to a finished body, as a file of its own or at the end of the body's."""

from collections.abc import Mapping
from dataclasses import replace

from edgetpu_pipeline.edgetpu.target.loadable import load_problems
from edgetpu_pipeline.graph import Builder, Graph, Operator, Quantization, Tensor
from edgetpu_pipeline.graph.kinds import DETECTION_POSTPROCESS
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite, run
from edgetpu_pipeline.rewrites.versions import set_versions


def bind_tail(tail: Graph, body: Graph) -> Graph:
    """A tail that takes the body's outputs as they come: in their order, types and scales."""
    builder = Builder()
    inputs = tuple(output.but() for output in body.outputs)
    real = {}
    for given, wanted in zip(inputs, tail.inputs, strict=True):
        real[wanted] = given
        if given.is_quantized:
            real[wanted] = builder.unary("DEQUANTIZE", given, wanted.but(name=f"{wanted.name}/real"))
    tail = tail.substitute(real)
    bound = tail.but(inputs=inputs, operators=(*builder.operators, *tail.operators))
    return set_versions(run(Draft(bound), [int32_indices]).graph.with_unique_names())


def inline_tail(body: Graph, bound_tail: Graph) -> Graph:
    """One graph, with the tail's operators last."""
    tail = bound_tail.substitute(dict(zip(bound_tail.inputs, body.outputs, strict=True)))
    named = tuple((tail.public_name(tensor), tensor.name) for tensor in tail.outputs)
    signatures = tuple(replace(each, outputs=named) for each in body.envelope.signatures)
    subgraphs = body.envelope.subgraphs or tail.envelope.subgraphs  # Each half has all of the source's, or none.
    envelope = replace(body.envelope, signatures=signatures, subgraphs=subgraphs)
    whole = body.but(outputs=tail.outputs, operators=(*body.operators, *tail.operators), envelope=envelope)
    return whole.with_unique_names()


def tail_notices(bound_tail: Graph) -> tuple[Notice, ...]:
    """What would keep the tail from running on a board's stock runtime."""
    custom = [op.label for op in bound_tail.operators if op.custom_code not in (None, DETECTION_POSTPROCESS)]
    builtin = bound_tail.but(operators=tuple(op for op in bound_tail.operators if op.kind != "CUSTOM"))
    problems = [f"{name} is a custom operator" for name in dict.fromkeys(custom)]
    problems += [problem.rstrip(".") for problem in load_problems(builtin, "board")]
    if not problems:
        return ()
    message = f"The tail does not run on a Coral's stock TFLite 2.5: {'; '.join(problems)}."
    remedy = "Run it on a runtime that has these operators, or end the model before them with --outputs."
    return (Notice(code="tail-needs-other-runtime", message=message, remedy=remedy),)


def with_quantized_outputs(bound_tail: Graph, dtype: str, qparams: Mapping[Tensor, Quantization]) -> Graph:
    """For programs that cannot read floats: the outputs in `qparams` become integers, under the same names."""
    builder = Builder()
    quantized = {y: builder.unary("QUANTIZE", y, y.but(dtype=dtype, quantization=each)) for y, each in qparams.items()}
    outputs = tuple(quantized.get(y, y) for y in bound_tail.outputs)
    return bound_tail.but(outputs=outputs, operators=(*bound_tail.operators, *builder.operators)).with_unique_names()


@rewrite("int32-indices", "TFLite 2.5 has no arithmetic on int64.", ["ADD", "SUB", "MUL", "DIV"])
def int32_indices(op: Operator, graph: Draft) -> Edit | None:
    """Indices into a tensor fit in 32 bits.

    before:  a, b (int64) -> ADD -> y
    after:   a, b -> CAST -> ADD (int32) -> CAST -> y
    """
    if op.output.dtype != "int64":
        return None
    edit = Edit(op)

    def narrowed(x: Tensor) -> Tensor:
        if x.is_constant:
            return edit.constant(x.values, "int32")
        return edit.unary("CAST", x, edit.like(x).but(dtype="int32"), in_data_type="int64", out_data_type="int32")

    result = edit.like(op.output).but(dtype="int32")
    edit.add(op.but(inputs=tuple(map(narrowed, op.operands)), outputs=(result,)))
    edit.unary("CAST", result, op.output, in_data_type="int32", out_data_type="int64")
    return edit
