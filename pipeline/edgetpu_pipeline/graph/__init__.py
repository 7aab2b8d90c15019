"""The model as tensors and operators, and its .tflite form."""

from edgetpu_pipeline.graph.builder import Builder
from edgetpu_pipeline.graph.model import Envelope, Graph, Operator, Signature
from edgetpu_pipeline.graph.reader import check_limits, is_tflite, load_graph, read_graph
from edgetpu_pipeline.graph.tensor import Quantization, Sparsity, Tensor
from edgetpu_pipeline.graph.writer import write_graph

__all__ = [
    "Builder",
    "Envelope",
    "Graph",
    "Operator",
    "Quantization",
    "Signature",
    "Sparsity",
    "Tensor",
    "check_limits",
    "is_tflite",
    "load_graph",
    "read_graph",
    "write_graph",
]
