"""How a detector's outputs become boxes."""

from edgetpu_pipeline.records.base import Record


class BoxDecoder(Record):
    layout: str
