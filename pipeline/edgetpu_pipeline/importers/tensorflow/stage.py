"""Hands a source to the staging for its format."""

from pathlib import Path

from edgetpu_pipeline.importers.keras_file import check_is_stateless, read_keras_file
from edgetpu_pipeline.importers.source import Format
from edgetpu_pipeline.importers.tensorflow.bare_tensorflow import start_tensorflow
from edgetpu_pipeline.importers.tensorflow.staged import Staged
from edgetpu_pipeline.recipe.source import SourceSection


def stage(path: Path, format: Format, options: SourceSection, folder: Path) -> Staged:
    """Write the source into the empty `folder`. This needs a process of its own."""
    is_keras = format in ("keras", "h5")
    start_tensorflow(whole=is_keras)
    if is_keras:
        check_is_stateless(read_keras_file(path, format))  # Before TensorFlow's long import.
        from edgetpu_pipeline.importers.tensorflow.keras_model import stage_keras

        return stage_keras(path, format, options, folder)
    if format == "graph_def":
        from edgetpu_pipeline.importers.tensorflow.graph_def import stage_graph_def

        return stage_graph_def(path, options, folder)
    from edgetpu_pipeline.importers.tensorflow.saved_model import stage_saved_model

    return stage_saved_model(path, options, folder)
