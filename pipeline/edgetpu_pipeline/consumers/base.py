"""What a build does for the program that will run its model. This base class serves a program of the user's own."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from edgetpu_pipeline.consumers.metadata import with_archive
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.detection.operators import ssd_decoder, with_ssd_outputs
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe.model import OutputSection
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.records.report import Role
from edgetpu_pipeline.rewrites.tail.join import bind_tail, inline_tail, tail_notices
from edgetpu_pipeline.rewrites.tail.split import Split

TailMode = Literal["split", "inline", "none"]
File = tuple[Role, str, bytes]


@dataclass(frozen=True)
class Subject:
    """The model that is being built. `boxes` describes the source's outputs; `archive` is the zip that trails it."""

    name: str
    inputs: tuple[InputSpec, ...]
    output_shapes: tuple[tuple[int, ...], ...]
    class_names: tuple[str, ...] = ()
    boxes: BoxDecoder | None = None
    archive: bytes = b""

    @property
    def compiled_name(self) -> str:
        return f"{self.name}_quant_edgetpu.tflite"

    @property
    def labels_name(self) -> str:
        return f"{self.name}_labels.txt"


@dataclass(frozen=True)
class Settings:
    input_type: str
    output_type: str
    tail: TailMode


@dataclass(frozen=True)
class Delivery:
    """`model` goes to the compiler. Its last `tail_operators` are an inline tail; `tail` is a split one."""

    model: Graph
    tail: Graph | None = None
    tail_operators: int = 0
    files: tuple[File, ...] = ()
    notices: tuple[Notice, ...] = ()

    @property
    def tail_mode(self) -> TailMode:
        return "split" if self.tail else "inline" if self.tail_operators else "none"


@dataclass(frozen=True)
class Consumer:
    """A build calls `adapt`, `shape`, `deliver` and `finish`, in that order."""

    subject: Subject
    stated: OutputSection

    title: ClassVar[str] = "The program"
    # The values that the program can read, with the default first.
    input_types: ClassVar[tuple[str, ...]] = ("uint8", "int8")
    output_types: ClassVar[tuple[str, ...]] = ("uint8", "int8")
    tails: ClassVar[tuple[TailMode, ...]] = ("split", "inline", "none")
    # Numbered labels let a name start with a number without being misread.
    numbers_labels: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for key, readable in ("input_type", self.input_types), ("output_type", self.output_types), ("tail", self.tails):
            if (value := getattr(self.stated, key)) and value not in readable:
                raise InputError(
                    f"{self.title} cannot read this model with `{key}` set to {value}: it needs {readable[0]}.",
                    f"Leave out --{key.replace('_', '-')}, or `{key}` in the recipe.",
                )

    @property
    def settings(self) -> Settings:
        stated = self.stated
        return Settings(
            stated.input_type or self.input_types[0],
            stated.output_type or self.output_types[0],
            stated.tail or self.tails[0],
        )

    @property
    def boxes(self) -> BoxDecoder | None:
        """How the adapted outputs hold boxes."""
        return self.subject.boxes

    def adapt(self, source: Graph) -> Graph:
        """The source with the outputs that the program reads. Accuracy is then measured on these."""
        return source

    def shape(self, split: Split) -> Split:
        """The body and the tail, divided as the program needs. This comes before quantization."""
        return split

    def deliver(self, body: Graph, tail: Graph | None) -> Delivery:
        """From the finished body and the float tail."""
        bound = tail and self._bound(tail, body)
        notices = (*self._notices(), *(tail_notices(bound) if bound else ()))
        if bound and self.settings.tail == "inline":
            return Delivery(inline_tail(body, bound), None, len(bound.operators), self._files(), notices)
        return Delivery(body, bound, 0, self._files(), notices)

    def finish(self, compiled: bytes) -> bytes:
        """The compiler drops the zip of labels and the like that trails a model, so it is put back."""
        return with_archive(compiled, self._archive())

    def _bound(self, tail: Graph, body: Graph) -> Graph:
        return bind_tail(tail, body)

    def _archive(self) -> bytes:
        return self.subject.archive

    def _files(self) -> tuple[File, ...]:
        names = (" ".join(name.split()) for name in self.subject.class_names)
        lines = [f"{index} {name}\n" if self.numbers_labels else f"{name}\n" for index, name in enumerate(names)]
        return (("labels", self.subject.labels_name, "".join(lines).encode()),) if lines else ()

    def _notices(self) -> tuple[Notice, ...]:
        return ()


@dataclass(frozen=True)
class SsdConsumer(Consumer):
    """A program that reads a detector's four SSD outputs by position. Any detector can be given them."""

    tails = ("inline",)

    @property
    def boxes(self) -> BoxDecoder | None:
        return self.subject.boxes and ssd_decoder(self.subject.boxes)

    def adapt(self, source: Graph) -> Graph:
        return with_ssd_outputs(source, self.subject.boxes) if self.subject.boxes else source


def sole_image(subject: Subject, title: str, channels: tuple[int, ...] = (3,)) -> Preprocessing:
    """The one NHWC image that a program feeds, or an error."""
    first = subject.inputs[0]
    is_one_picture = len(subject.inputs) == 1 and len(first.shape) == 4 and first.shape[0] == 1
    if not (is_one_picture and first.image and first.image.channels in channels):
        shapes = ", ".join(str(spec.shape) for spec in subject.inputs)
        raise InputError(
            f"{title} feeds a model one RGB image, but this one takes {shapes}.",
            "Leave out --for, and run the model from a program of your own.",
        )
    return first.image


def unreadable(subject: Subject, title: str, wanted: str) -> InputError:
    shapes = ", ".join(map(str, subject.output_shapes))
    return InputError(
        f"{title} reads {wanted}, and this model's outputs are not in a layout that we can turn into that: {shapes}.",
        "If it is a detector, state `box_layout` under [evaluate]; docs/detectors.md lists them. Else leave out --for.",
    )
