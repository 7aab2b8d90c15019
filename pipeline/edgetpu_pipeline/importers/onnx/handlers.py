"""The table of ONNX operators, each with the function that converts it to TFLite operators."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError

Translation = Callable[[Node, Emitter], Tensor | Sequence[Tensor]]
_T = TypeVar("_T", bound=Translation)


class Handler(NamedTuple):
    """Unless `folds` is false, a node whose inputs are all constants is computed at once, and never translated."""

    translation: Translation
    folds: bool


HANDLERS: dict[tuple[str, str], Handler] = {}


def handles(*kinds: str, domain: str = "", folds: bool = True) -> Callable[[_T], _T]:
    def register(translation: _T) -> _T:
        HANDLERS.update({(domain, kind): Handler(translation, folds) for kind in kinds})
        return translation

    return register


def translate(node: Node, new: Emitter) -> tuple[Tensor, ...]:
    """Add the node's operators to `new`, and return its results. Optional ones at the end may be left out."""
    if (handler := HANDLERS.get((node.domain, node.kind))) is None:
        raise UnsupportedError("")
    results = handler.translation(node, new)
    return (results,) if isinstance(results, Tensor) else tuple(results)
