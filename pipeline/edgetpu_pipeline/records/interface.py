"""How an application talks to a built model."""

from typing import Literal

from edgetpu_pipeline.records.base import Record
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.records.shortcut import ShortcutPlan


class TensorInfo(Record):
    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None = None
    zero_point: int | None = None
    image: Preprocessing | None = None  # Set on an input whose bytes are an image's pixels.


class ClassOutput(Record):
    """The final output that holds a classifier's or a segmenter's classes. `data/heads.py` explains the fields."""

    index: int
    form: Literal["vector", "map", "other"]
    channels_first: bool = False
    ending: str = ""
    decided: bool = False


class Interface(Record):
    task: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    front_inputs: tuple[TensorInfo, ...] = ()  # The source's, where a front takes them. `inputs` are the body's.
    # For each state: the position of a source input, and that of the final output which it takes in the next call.
    state: tuple[tuple[int, int], ...] = ()
    tail: Literal["split", "inline", "none"] = "none"
    tail_outputs: tuple[TensorInfo, ...] = ()  # Of a split tail.
    transposed_outputs: tuple[int, ...] = ()  # Final outputs that are NHWC where the source's were NCHW.
    class_names: tuple[str, ...] = ()  # By the model's own class index.
    head: ClassOutput | None = None
    boxes: BoxDecoder | None = None
    shortcut: ShortcutPlan | None = None  # Set where the build verified that it gives the tail's boxes.
    consumer: str | None = None
