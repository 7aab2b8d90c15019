"""The stages of a build, in order. The passes within `lower` are listed in stages/lower.py."""

from contextlib import ExitStack
from pathlib import Path

from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.stages.compile import compile, deliver
from edgetpu_pipeline.stages.fallback import lower
from edgetpu_pipeline.stages.load import audit, load
from edgetpu_pipeline.stages.measure import evaluate, source_parity
from edgetpu_pipeline.stages.publish import publish
from edgetpu_pipeline.stages.state import Build
from edgetpu_pipeline.stages.summarize import gate
from edgetpu_pipeline.stages.verify import verify
from edgetpu_pipeline.support.cache import StageCache

STAGES = (
    load,  # Import the model as a graph, and open and hash the samples.
    audit,  # Warn of bad samples before the long work starts.
    lower,  # Rewrite and quantize, with one strategy after another until the result is full-integer.
    deliver,  # Join or bind the tail, and add the files that the consumer reads.
    compile,  # Predict the mapping, and run edgetpu_compiler if there is one. A retry may change the graph.
    verify,  # So the form is checked only now, on the graph that is shipped.
    evaluate,  # Measure the shipped bytes against the source, on the CPU.
    source_parity,  # Compare with the source's own framework, since a fault in the import is in both sides of that.
    gate,  # Judge all that was found, and make the report.
    publish,  # Write all of the build's files, or none.
)


def build_edgetpu(recipe: Recipe | str | Path, *, use_cache: bool = True) -> Report:
    """Build a recipe, or the one at a path, into its output folder, and return the report.

    A failed gate is no exception: everything is written, and `passed` is False. Bad input raises `InputError`, and
    leaves the folder as it was. A tool that fails, or a required compiler that is missing, raises `ToolError`.
    """
    recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
    with ExitStack() as resources:
        build = Build(recipe, StageCache(reuse=use_cache), resources)
        for stage in STAGES:
            stage(build)
    return build.report
