"""The former home of the kernel rules."""

from edgetpu_pipeline.graph.kernels import (
    UnsupportedOperatorError,
    activations,
    check_supported,
    is_supported,
    kernel_of,
    real_outputs,
)

__all__ = ["UnsupportedOperatorError", "activations", "check_supported", "is_supported", "kernel_of", "real_outputs"]
