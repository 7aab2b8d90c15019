"""One file for each family of ONNX operators. Importing this package enters them all in the table of handlers."""

from edgetpu_pipeline.importers.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    einsum,
    indexing,
    matrices,
    movement,
    normalization,
    pooling,
    recurrent,
    reductions,
    resize,
    sequences,
    shapes,
)
