"""From a recipe's [data] to the calibration and evaluation samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgetpu_pipeline.data.bit_depth import settle_bit_depth
from edgetpu_pipeline.data.choosing import Role, at_most, divide, sample_limits, shuffled, sources_by_role
from edgetpu_pipeline.data.features import check_same_order
from edgetpu_pipeline.data.heads import Head, check_logits, describe_heads, head_for
from edgetpu_pipeline.data.inputs import InputSpec, describe_inputs, quantized_input
from edgetpu_pipeline.data.label_kinds import Boxes
from edgetpu_pipeline.data.labels.class_names import embedded_class_names
from edgetpu_pipeline.data.labels.classes import Classes
from edgetpu_pipeline.data.labels.labelling import Labelling, label_samples
from edgetpu_pipeline.data.listing import Listing
from edgetpu_pipeline.data.presets import check_pixel_units, overridden_preset_notices, stated_keys
from edgetpu_pipeline.data.samples import Entry, Samples
from edgetpu_pipeline.data.sources import check_source
from edgetpu_pipeline.data.state import State, find_state
from edgetpu_pipeline.data.streams import list_stream, only_state, streamed, with_state_inputs, without_state
from edgetpu_pipeline.data.survey import settle_inputs, survey
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.base import split_function
from edgetpu_pipeline.records.base import Notice, Task
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.progress import announce
from edgetpu_pipeline.support.watch import Watch
from edgetpu_pipeline.support.wording import few


@dataclass(frozen=True, eq=False)
class Dataset:
    """`class_names` go by the model's class index. `head` is the output that the task's metric reads."""

    inputs: tuple[InputSpec, ...]
    calibration: Samples | None = None
    evaluation: Samples | None = None
    task: str = Task.OTHER
    class_names: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    head: Head | None = None
    state: State = ()

    @property
    def evaluation_is_set_aside(self) -> bool:
        """Whether it was taken from the calibration samples, and so shares their faults."""
        return any(notice.code == "set_aside" for notice in self.notices)

    def fits_detector(self, classes: int) -> bool:
        """Only running a detector counts its classes. If they do not fit, open the data set again with the count."""
        labels = [entry.label for entry in self.evaluation.entries] if self.evaluation else []
        used = [box.category for label in labels if isinstance(label, Boxes) for box in label.objects]
        return not classes or (len(self.class_names) in (0, classes) and max(used, default=0) < classes)


def check_data(recipe: Recipe) -> None:
    """Refuse, before the model is loaded, paths that cannot be right."""
    data = recipe.data
    for section in (recipe.preprocess, *recipe.preprocess.inputs.values()):
        check_pixel_units(section)
    for path in filter(None, (data.calibration, data.evaluation)):
        check_source(path)
    for path in filter(None, (data.labels, data.class_names)):
        if not path.exists():
            raise InputError(f"{path} does not exist.", "Check the path of the labels or the class names.")
    if metric := recipe.evaluate.metric:
        if not split_function(metric):
            raise InputError(f"`evaluate.metric` is {metric}, which names no function.", "Write file.py:function.")
        check_source(metric)


def open_dataset(
    recipe: Recipe, graph: Graph, scratch: Path, watch: Watch | None = None, own: Classes | None = None
) -> Dataset:
    """List, label and hash the samples. They can be read for as long as `scratch` exists.

    `own` is what is known of the model's classes beyond its graph: the source's names, and a detector's count.
    """
    check_data(recipe)
    announce("Listing the samples")
    scratch.mkdir(parents=True, exist_ok=True)
    state, notices = find_state(graph, recipe.data.state)
    dataset = _of_fed_inputs(recipe, graph, state, scratch, watch, own)
    if not state:
        return dataset
    calibration, evaluation = (
        frames and isolated("Streaming the samples", streamed, frames, graph, state, scratch)
        for frames in (dataset.calibration, dataset.evaluation)
    )
    # Now that each sample has its state, any first few of them can be a random choice, as they are for other models.
    calibration = calibration and replace(calibration, entries=tuple(shuffled(calibration.entries, recipe.data.seed)))
    dataset = replace(dataset, calibration=calibration, evaluation=evaluation, notices=(*notices, *dataset.notices))
    return replace(dataset, inputs=with_state_inputs(dataset.inputs, graph, state), state=state)


def _of_fed_inputs(
    recipe: Recipe, whole: Graph, state: State, scratch: Path, watch: Watch | None, own: Classes | None
) -> Dataset:
    """The samples of the inputs that are no state."""
    graph, in_order = without_state(whole, state), bool(state)
    # Until the samples show otherwise, every input that could be an image is one.
    hopeful = describe_inputs(recipe, graph, dict.fromkeys(range(len(graph.inputs)), True))
    heads = _scored_heads(recipe, graph, hopeful, state)
    sources, notices = sources_by_role(recipe.data)
    limits = sample_limits(recipe.data, sets_aside="evaluation" not in sources)
    listings = {
        role: list_stream(source, hopeful, whole, state, scratch, limits[role], recipe.data.label_columns)
        for role, source in sources.items()
    }
    check_same_order(listings.values())
    labelling = _attach_labels(listings, recipe, graph, own or Classes(None), heads, scratch)
    chosen = {
        role: replace(listing, entries=at_most(listing.entries, limits[role], recipe.data.seed, in_order))
        for role, listing in listings.items()
    }
    inputs, entries, assumed = _surveyed(chosen, recipe, graph, hopeful, watch or Watch())
    listed = sum(len(listing.entries) for listing in listings.values())
    calibration, evaluation, divided = divide(entries, listed, recipe.data, in_order)
    notices += [notice for listing in listings.values() for notice in listing.notices]
    return Dataset(
        inputs,
        Samples(tuple(calibration), inputs, scratch / "decoded") if calibration else None,
        Samples(tuple(evaluation), inputs) if evaluation else None,
        labelling.task,
        labelling.class_names,
        (*notices, *labelling.notices, *assumed, *divided),
        head_for(labelling.task, heads),
    )


def _scored_heads(recipe: Recipe, graph: Graph, inputs: Sequence[InputSpec], state: State) -> tuple[Head, ...]:
    """The outputs that labels may describe: the one that the recipe names, or all but the state."""
    heads, fed_back = describe_heads(graph, inputs, recipe.evaluate.output), only_state(state, len(graph.outputs))
    check_logits(describe_heads(graph, inputs), recipe.evaluate.logits)
    return tuple(head for head in heads if head.index not in fed_back) or heads


def _attach_labels(
    listings: Mapping[Role, Listing], recipe: Recipe, graph: Graph, own: Classes, heads: Sequence[Head], scratch: Path
) -> Labelling:
    """Put the labels into the entries of the listing that is scored."""
    scored = listings.get("evaluation") or listings.get("calibration")
    own = Classes(own.count, own.names or embedded_class_names(graph))
    labelling = label_samples(scored, "evaluation" in listings, recipe, own, heads, scratch)
    if scored and labelling.labels:
        scored.entries = [replace(e, label=label) for e, label in zip(scored.entries, labelling.labels, strict=True)]
    return labelling


def _surveyed(
    listings: Mapping[Role, Listing], recipe: Recipe, graph: Graph, hopeful: Sequence[InputSpec], watch: Watch
) -> tuple[tuple[InputSpec, ...], dict[Role, list[Entry]], list[Notice]]:
    """Hash the samples, and settle from what they hold how each input is fed."""
    surveys = watch.hashed(
        (file for listing in listings.values() for entry in listing.entries for file in entry.files),
        lambda: [survey(listing.origin, listing.entries, hopeful) for listing in listings.values()],
    )
    inputs, settled, assumed = settle_inputs(recipe, graph, hopeful, surveys)
    inputs, deep = settle_bit_depth(inputs, [entry for entries in settled for entry in entries])
    notices = [*assumed, *deep, *_normalization_notices(recipe, graph, inputs)]
    return inputs, dict(zip(listings, settled, strict=True)), notices


def _normalization_notices(recipe: Recipe, graph: Graph, inputs: Sequence[InputSpec]) -> list[Notice]:
    if stated_keys(recipe.preprocess).keys() & {"mean", "std"} and not any(spec.image for spec in inputs):
        raise InputError(
            f"A mean or std is stated, but no input is an image: {few(f'{s.name} {s.shape}' for s in inputs)}.",
            "Leave them out, and give arrays that hold the values the model takes.",
        )
    sections = (recipe.preprocess, *recipe.preprocess.inputs.values())
    notices = [notice for section in sections for notice in overridden_preset_notices(section)]
    for spec, tensor in zip(inputs, graph.inputs, strict=True):
        if spec.image and not spec.declared and spec.dtype == "float32" and not quantized_input(graph, tensor):
            message = f"No normalization is stated, so the source's input {spec.name} is given pixels from 0 to 255."
            remedy = (
                "If it was trained on other values, state --mean and --std, or a --preset. `raw` confirms this one."
            )
            notices.append(Notice(code="normalization_assumed", message=message, remedy=remedy))
    return notices
