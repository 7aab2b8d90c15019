"""What was changed in the graph."""

from edgetpu_pipeline.records.base import Figure, Record


class AppliedRewrite(Record):
    name: str
    reason: str
    layers: tuple[str, ...] = ()
    exact: bool = True
    sqnr: Figure | None = None  # Of an approximate rewrite: the outputs after it against those before.
