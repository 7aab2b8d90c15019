"""Why an operator at the start of a model must run on the host. All is judged by structure, not by names."""

from collections.abc import Collection
from dataclasses import dataclass

from edgetpu_pipeline.edgetpu.target.rules import judge
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph, Operator, Tensor
from edgetpu_pipeline.rewrites.front.region import leading_operators, readers_of
from edgetpu_pipeline.rewrites.front.spectrogram import spectrogram_operators
from edgetpu_pipeline.rewrites.passes import legalizable

_LOOK_UPS = ("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "ONE_HOT")
# A rewrite could make these map, but they are used on values that span more than 8 bits can.
_BETTER_IN_FLOAT = ("EXP", "LOG", "POW", "SQRT")


@dataclass(frozen=True)
class FrontCause:
    name: str
    reason: str


UNMAPPABLE = FrontCause("front-unmappable", "The model starts with operators that do not map, so they go to the front.")
LOOK_UP = FrontCause("front-look-up", "Indices do not fit in 8 bits, so the front looks them up.")
SPECTROGRAM = FrontCause("front-spectrogram", "A spectrum spans more than 8 bits can hold, so the front computes it.")
FEATURES = FrontCause("front-features", "One scale cannot serve features in their own units, so the front scales each.")
STATE = FrontCause("front-state", "The front divides the state, so that each part has a scale of its own.")
BOUNDED = FrontCause("front-state-bound", "A part of the state grows far beyond what matters, so the front bounds it.")
STATED = FrontCause("front-stated", "The recipe keeps these layers on the host.")


def find_causes(graph: Graph, images: Collection[Tensor], target: Target) -> dict[Operator, FrontCause]:
    """`images` are the inputs that hold pictures. Work on those goes to the front only if it cannot be made to map."""
    on_images = readers_of(images, graph)
    is_quantized = any(tensor.is_quantized and not tensor.is_constant for tensor in graph.tensors)
    # In a quantized model, later passes take over what is done to the pixels.
    leading = [op for op in leading_operators(graph) if op.computed_inputs and not (is_quantized and op in on_images)]
    refused = [op for op in leading if judge(op, target, as_quantized=True).status == "refused"]
    in_float = {op for op in refused if op.kind in _BETTER_IN_FLOAT and op not in on_images}
    mendable = legalizable(graph, target) - in_float if refused else frozenset()
    causes = {op: UNMAPPABLE for op in refused if op not in mendable}
    for op in filter(_looks_up, leading):
        causes |= dict.fromkeys(graph.upstream(op.outputs), LOOK_UP)
    return causes | dict.fromkeys(spectrogram_operators(graph) - on_images, SPECTROGRAM)


def _looks_up(op: Operator) -> bool:
    return op.kind in _LOOK_UPS and any(not (x.is_float or x.is_quantized) for x in op.computed_inputs)
