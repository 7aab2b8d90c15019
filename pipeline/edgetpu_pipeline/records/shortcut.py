"""Where a YOLO's body keeps the values that `runtime/shortcut.py` decodes in place of the tail."""

from edgetpu_pipeline.records.base import Record


class BlockStart(Record):
    """A place in one of the body's outputs, which is seen as rows of channels."""

    output: int
    row: int
    channel: int


class HeadLevel(Record):
    """One feature map. Positions are in the units of the tail's boxes."""

    columns: tuple[float, ...]  # The x of each column's centre. A source that was quantized has rounded them.
    rows: tuple[float, ...]
    spans: tuple[float, float]  # The width and height of a box whose bins are all equal.
    bins: BlockStart
    logits: BlockStart


class ShortcutPlan(Record):
    distances: tuple[float, ...]  # What each bin of a box's side stands for, as a share of a level's span.
    classes: int
    levels: tuple[HeadLevel, ...]
