"""Fits a front to a finished body, as a file of its own or, to look at the whole model, at the start of the body."""

from dataclasses import replace

from edgetpu_pipeline.data.front import Front
from edgetpu_pipeline.data.inputs import Normalization
from edgetpu_pipeline.edgetpu.target.loadable import load_problems
from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.rewrites.engine import Draft, run
from edgetpu_pipeline.rewrites.tail.join import int32_indices
from edgetpu_pipeline.rewrites.versions import set_versions


def bind_front(front: Front, body: Graph) -> Graph:
    """A front that gives the body's inputs in their order, types and scales. It takes an image as raw pixels."""
    graph, builder = front.graph, Builder("front")
    inputs, outputs = list(graph.inputs), [x.but() for x in body.inputs]
    for at, source in front.images.items():
        inputs[source] = outputs[at].but(name=inputs[source].name)
        builder.reshape(inputs[source], outputs[at].shape, outputs[at])
    for at, spec in enumerate(front.inputs):
        if spec.image and at not in front.images.values():
            inputs[at] = Tensor(inputs[at].name, inputs[at].shape, "uint8")
            _normalize(inputs[at], spec.image, graph.inputs[at], builder)
    for at, (computed, wanted) in enumerate(zip(graph.outputs, outputs, strict=True)):
        if at not in front.images:
            _convert(computed, wanted, builder)
    bound = graph.but(inputs=tuple(inputs), outputs=tuple(outputs), operators=(*graph.operators, *builder.operators))
    bound = bound.sorted().pruned().with_unique_names()
    return set_versions(run(Draft(bound), [int32_indices]).graph)


def inline_front(bound_front: Graph, body: Graph) -> Graph:
    """One graph, with the front's operators first."""
    front = bound_front.substitute(dict(zip(bound_front.outputs, body.inputs, strict=True)))
    named = tuple((front.public_name(x), x.name) for x in front.inputs)
    signatures = tuple(replace(each, inputs=named) for each in body.envelope.signatures or front.envelope.signatures)
    subgraphs = body.envelope.subgraphs or front.envelope.subgraphs
    envelope = replace(body.envelope, signatures=signatures, subgraphs=subgraphs)
    operators: tuple[Operator, ...] = (*front.operators, *body.operators)
    return body.but(inputs=front.inputs, operators=operators, envelope=envelope).with_unique_names()


def front_notices(bound_front: Graph) -> tuple[Notice, ...]:
    """What would keep the front from running on a board's stock runtime."""
    if not (problems := load_problems(bound_front, "board")):
        return ()
    message = f"The front does not run on a Coral's stock TFLite 2.5: {'; '.join(problems)}."
    remedy = "Run it on a runtime that has these operators, or do their work in your application."
    return (Notice(code="front-needs-other-runtime", message=message, remedy=remedy),)


def _normalize(pixels: Tensor, image: Preprocessing, out: Tensor, builder: Builder) -> None:
    normalization = Normalization.of(image)
    x = builder.unary("CAST", pixels, Tensor(builder.name("pixels"), pixels.shape))
    if normalization.reverses:
        x = builder.emit("REVERSE_V2", [x, builder.constant([x.rank - 1], "int32")], x.shape)
    x = builder.binary("SUB", x, normalization.mean)
    if out.dtype == "float32":
        builder.binary("DIV", x, normalization.std, out)
    else:
        builder.unary("QUANTIZE" if out.is_quantized else "CAST", builder.binary("DIV", x, normalization.std), out)


def _convert(computed: Tensor, wanted: Tensor, builder: Builder) -> None:
    if computed.is_quantized:
        computed = builder.unary("DEQUANTIZE", computed, Tensor(builder.name("real"), computed.shape))
    if wanted.is_quantized:
        builder.unary("QUANTIZE", computed, wanted)
    else:
        builder.reshape(computed, wanted.shape, wanted)
