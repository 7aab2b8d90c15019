"""The former home of the qparams helpers."""

from edgetpu_pipeline.graph.qparams import is_8_bit, retyped

__all__ = ["is_8_bit", "retyped"]
