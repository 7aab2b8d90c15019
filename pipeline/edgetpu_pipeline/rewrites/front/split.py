"""Cuts a model in two: a front for the host, which takes the source's inputs, and the body, which takes its outputs.

before:  wave -> RFFT2D -> COMPLEX_ABS -> LOG -> CONV_2D -> ...
front:   wave -> RFFT2D -> COMPLEX_ABS -> LOG
body:    CONV_2D -> ...
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.front import Front
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.data.streams import only_state
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Envelope, Graph, Operator, Signature, Tensor
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.rewrites.front.causes import (
    BOUNDED,
    FEATURES,
    SPECTROGRAM,
    STATE,
    STATED,
    FrontCause,
    find_causes,
)
from edgetpu_pipeline.rewrites.front.features import scale_features
from edgetpu_pipeline.rewrites.front.region import crossing, up_to_the_layers
from edgetpu_pipeline.rewrites.front.state import bound_state, dividing_operators
from edgetpu_pipeline.rewrites.region import is_layer
from edgetpu_pipeline.rewrites.tail.split import part_envelope
from edgetpu_pipeline.support.wording import few


@dataclass(frozen=True)
class FrontSplit:
    body: Graph
    front: Front | None = None
    applied: tuple[AppliedRewrite, ...] = ()


def split_front(
    graph: Graph, inputs: Sequence[InputSpec], target: Target, samples: Samples | None = None, until: str | None = None
) -> FrontSplit:
    """For float and quantized graphs. A model that needs no front is its own body. `until` names a layer to include."""
    images = [x for x, spec in zip(graph.inputs, inputs, strict=True) if spec.image]
    causes = find_causes(graph, images, target) | dict.fromkeys(_named(graph, until) if until else (), STATED)
    causes = dict.fromkeys(dividing_operators(graph, samples.state if samples else ()), STATE) | causes
    bounds: tuple[AppliedRewrite, ...] = ()
    taken = up_to_the_layers(graph, graph.upstream(y for op in causes for y in op.outputs))
    _check_a_body_is_left(graph, taken, causes)
    if samples and not any(x.is_quantized and not x.is_constant for x in graph.tensors):
        features = [x for at, x in enumerate(graph.inputs) if x not in images and at not in dict(samples.state)]
        feeds, ignored = Feeds(samples, ModelInputs.unquantized(inputs)), only_state(samples.state, len(graph.outputs))
        with suppress(RuntimeError, ValueError):  # Later stages name the operator that does not run.
            graph, scaling = scale_features(
                graph, taken, features, feeds, ignored, [graph.inputs[at] for at, _ in samples.state]
            )
            causes, taken = causes | dict.fromkeys(scaling, FEATURES), taken | scaling
            if samples.state:
                graph, bounding, sqnr = bound_state(graph, taken, samples)
                taken, bounds = taken.union(bounding), _bounds_applied(bounding, sqnr)
    if not taken:
        return FrontSplit(graph)
    return FrontSplit(*_cut(graph, taken, inputs), (*_applied(graph, causes), *bounds))


def _named(graph: Graph, layer: str) -> list[Operator]:
    if named := [op for op in graph.operators if f"/{layer.strip('/')}/" in f"/{op.origin}/"]:
        return named
    first = dict.fromkeys(op.origin for op in graph.operators)
    raise InputError(
        f"`output.front_until` is {layer!r}, and the model has no such layer. It may have merged with the one before.",
        f"Its first layers are {few(first, 8)}.",
    )


def _check_a_body_is_left(graph: Graph, taken: Collection[Operator], causes: Mapping[Operator, FrontCause]) -> None:
    if not taken or any(is_layer(op, graph) for op in graph.operators if op not in taken):
        return
    if SPECTROGRAM in causes.values() and STATED not in causes.values():
        raise InputError(
            "The whole model is a spectrogram. Its powers span more than 8 bits can hold, so it has to run in float, "
            "and no layer is left for the Edge TPU.",
            "Run it on the CPU, and build the network that reads it. Or export the two as one model, "
            "and the build makes the spectrogram its front.",
        )
    raise InputError("The front would hold every layer, and leave none for the Edge TPU.", "Name an earlier layer.")


def _cut(graph: Graph, taken: Collection[Operator], inputs: Sequence[InputSpec]) -> tuple[Graph, Front]:
    between = crossing(graph, taken)
    handed = {x: x.but(name=f"body_input_{position}") for position, x in enumerate(between)}
    # A graph's input cannot be its output too, so what merely passes through either half is copied.
    through_front, through_body = Builder(), Builder()
    for x in between:
        if x in graph.inputs:
            through_front.reshape(x, x.shape, handed[x])
        if x in graph.outputs:
            through_body.reshape(handed[x], x.shape, x)
    computed = {old: new for old, new in handed.items() if old not in graph.inputs}
    in_front = (*(op.substitute(computed) for op in graph.operators if op in taken), *through_front.operators)
    in_body = (*(op.substitute(handed) for op in graph.operators if op not in taken), *through_body.operators)
    body = Graph(tuple(handed.values()), graph.outputs, in_body, graph.name, part_envelope(graph, in_body))
    signature = Signature(inputs=tuple((graph.public_name(x), x.name) for x in graph.inputs))
    envelope = Envelope(signatures=(signature,), subgraphs=part_envelope(graph, in_front).subgraphs)
    front = Graph(graph.inputs, body.inputs, in_front, "front", envelope)
    images = {
        at: graph.inputs.index(x)
        for at, x in enumerate(between)
        if x in graph.inputs and inputs[graph.inputs.index(x)].image and not set(graph.consumers(x)).intersection(taken)
    }
    specs = (_spec(x, inputs[images[at]] if at in images else None) for at, x in enumerate(body.inputs))
    return body.with_unique_names(), Front(front.with_unique_names(), tuple(inputs), tuple(specs), images)


def _spec(x: Tensor, image: InputSpec | None) -> InputSpec:
    if image:
        return replace(image, name=x.name)
    return InputSpec(x.name, x.shape, dtype="float32" if x.is_quantized else x.dtype)


def _bounds_applied(bounding: Sequence[Operator], sqnr: float) -> tuple[AppliedRewrite, ...]:
    layers = tuple(dict.fromkeys(op.origin for op in bounding))
    figure = Figure(value=round(sqnr, 1), unit="dB", provenance="cpu")
    applied = AppliedRewrite(name=BOUNDED.name, reason=BOUNDED.reason, layers=layers, exact=False, sqnr=figure)
    return (applied,) if bounding else ()


def _applied(graph: Graph, causes: Mapping[Operator, FrontCause]) -> tuple[AppliedRewrite, ...]:
    return tuple(
        AppliedRewrite(
            name=cause.name,
            reason=cause.reason,
            layers=tuple(dict.fromkeys(op.origin for op in graph.operators if causes.get(op) is cause)),
        )
        for cause in dict.fromkeys(causes.values())
    )
