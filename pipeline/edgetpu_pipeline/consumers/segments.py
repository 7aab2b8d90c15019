"""What a model in segments cannot do, since only pycoral's pipeline runner can run it."""

import numpy as np

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe import Recipe


def check_segments(recipe: Recipe) -> None:
    if recipe.compiler.segments > 1 and (consumer := recipe.output.consumer):
        raise InputError(
            f"--for {consumer} makes a model that is loaded from one file, and --segments writes several.",
            "Leave out --segments. Or leave out --for, and run the segments with the build's coral_model.py.",
        )


def check_segment_outputs(recipe: Recipe, model: Graph, is_split: bool) -> None:
    """The runner takes each byte of an output for one element (google-coral/pycoral#36)."""
    wide = [tensor for tensor in model.outputs if np.dtype(tensor.dtype).itemsize > 1]
    if recipe.compiler.segments > 1 and wide:
        raise InputError(
            f"A model in segments can return only 8-bit outputs, and {wide[0].name} is {np.dtype(wide[0].dtype)}.",
            "Leave out --segments." if is_split or not recipe.output.tail else "Leave out --tail, or --segments.",
        )
