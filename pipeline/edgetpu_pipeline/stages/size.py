"""Applies `--size` to a source that was read at another size, because its dimensions are fixed."""

from dataclasses import replace

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.inputs import InputSpec, describe_inputs
from edgetpu_pipeline.data.labels.class_names import embedded_class_names
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Tensor, check_limits
from edgetpu_pipeline.graph.descriptions import without_descriptions
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.rewrites.input.size import with_input_size
from edgetpu_pipeline.support.wording import few


def at_size(source: Source, recipe: Recipe) -> Source:
    if (size := recipe.source.size) is None:
        return source
    specs = describe_inputs(recipe, source.graph, dict.fromkeys(range(len(source.graph.inputs)), True))
    images = {at: spec for at, spec in enumerate(specs) if spec.image and len(spec.shape) == 4}
    sizes = {spec.shape[1:3] for spec in images.values()}
    if len(sizes) != 1:
        inputs = few(f"{spec.name} {spec.source_shape}" for spec in specs)
        raise InputError(
            f"--size needs image inputs of rank 4 and of one size, and the model has {inputs}.",
            "Leave it out. --input-shape sets the open dimensions of any input.",
        )
    if (old := sizes.pop()) == size:
        return source
    axes = {at: (2, 3) if spec.channels_first else (1, 2) for at, spec in images.items()}

    def resized(graph: Graph) -> Graph:
        graph = with_input_size(graph, {graph.inputs[at]: dict(zip(axes[at], size, strict=True)) for at in axes})
        check_limits(graph)
        return without_descriptions(graph).with_unique_names()

    reference = resized(source.reference)
    notice = Notice(
        code="size_changed",
        message=f"The model was exported for {old[0]}x{old[1]}, and is built for {size[0]}x{size[1]} with the same "
        "weights. It is compared with the source at the new size, so the drop leaves out what the size costs.",
        remedy="`sweep` with labelled samples shows that.",
    )
    return replace(
        source,
        graph=reference if source.graph is source.reference else resized(source.graph),
        reference=reference,
        notices=(*source.notices, notice),
        class_names=source.class_names or embedded_class_names(source.graph),
        as_exported=source,
    )


def at_input_sizes(dataset: Dataset, graph: Graph) -> Dataset:
    """The same samples, resized for a graph whose images have another size."""
    inputs = tuple(map(_fitted, dataset.inputs, graph.inputs))
    calibration, evaluation = (
        each and replace(each, inputs=inputs) for each in (dataset.calibration, dataset.evaluation)
    )
    return replace(dataset, inputs=inputs, calibration=calibration, evaluation=evaluation)


def _fitted(spec: InputSpec, tensor: Tensor) -> InputSpec:
    if spec.image is None or tensor.rank != 4:
        return spec
    height, width = tensor.shape[2:] if spec.channels_first else tensor.shape[1:3]
    image = spec.image.model_copy(update={"height": height, "width": width})
    return replace(spec, shape=(spec.shape[0], height, width, image.channels), image=image)
