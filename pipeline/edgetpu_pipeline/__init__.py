"""From a trained model and real samples to a checked, full-integer model on a Coral Edge TPU.

    from edgetpu_pipeline import Recipe, build_edgetpu

    report = build_edgetpu(Recipe.load("models/fashion_mnist"))

The names in `__all__` are the public interface. Everything else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgetpu_pipeline.errors import InputError, PipelineError, ToolError
from edgetpu_pipeline.version import __version__

if TYPE_CHECKING:
    from edgetpu_pipeline.build import build_edgetpu
    from edgetpu_pipeline.recipe import Recipe
    from edgetpu_pipeline.records.base import Figure, Gate, Notice
    from edgetpu_pipeline.records.report import Report

__all__ = [
    "Figure",
    "Gate",
    "InputError",
    "Notice",
    "PipelineError",
    "Recipe",
    "Report",
    "ToolError",
    "__version__",
    "build_edgetpu",
]

# Imported on first use, so that each task pays only for what it needs.
_HOMES = {
    "build_edgetpu": "build",
    "Recipe": "recipe",
    "Report": "records.report",
    "Figure": "records.base",
    "Gate": "records.base",
    "Notice": "records.base",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
