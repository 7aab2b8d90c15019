"""Picks the consumer that a recipe names."""

from collections.abc import Sequence

from edgetpu_pipeline.consumers.base import Consumer, Subject, unreadable
from edgetpu_pipeline.consumers.frigate import frigate
from edgetpu_pipeline.consumers.pycoral import Pycoral
from edgetpu_pipeline.consumers.ultralytics import Ultralytics
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.attachments import description_in
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.records.detection import BoxDecoder


def consumer_for(
    recipe: Recipe, source: Graph, inputs: Sequence[InputSpec], class_names: Sequence[str], boxes: BoxDecoder | None
) -> Consumer:
    """Raises InputError if that program cannot read this model, or the recipe asks for what it cannot read."""
    archive = source.envelope.archive
    names = tuple(class_names or map(str, description_in(archive).get("names", {}).values()))
    subject = Subject(recipe.name, tuple(inputs), tuple(y.shape for y in source.outputs), names, boxes, archive)
    if recipe.output.frigate_model_type and recipe.output.consumer != "frigate":
        raise InputError("`frigate_model_type` is set, but the build is not for Frigate.", "Add --for frigate.")
    match recipe.output.consumer:
        case "frigate":
            return frigate(subject, recipe.output, source)
        case "ultralytics":
            return Ultralytics(subject, recipe.output)
        case "pycoral" if recipe.task == Task.DETECTION and boxes is None:
            raise unreadable(subject, Pycoral.title, "a detector's boxes, classes and scores")
        case "pycoral":
            return Pycoral(subject, recipe.output)
        case _:
            return Consumer(subject, recipe.output)
