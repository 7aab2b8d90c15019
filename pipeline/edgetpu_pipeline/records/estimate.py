"""What can be told of a build's accuracy without labels."""

from typing import Literal

LossKind = Literal["classes", "mask", "boxes", "scores", "coordinates", "embedding", "sequence", "values"]
