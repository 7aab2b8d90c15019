"""A source in the one form that the converter is given."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Staged:
    """A SavedModel with the default signature alone, and what it cannot say itself: the source's names and order."""

    folder: Path
    signature: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    output_nodes: tuple[str, ...]  # What computes each output. The converter does not keep these names.
