"""What a file says of its model, which an edit can outdate."""

from dataclasses import replace

from edgetpu_pipeline.graph.model import Graph


def without_descriptions(graph: Graph) -> Graph:
    """For a model whose classes or size have changed, so that its labels and TFLite metadata would mislead."""
    metadata = tuple(entry for entry in graph.envelope.metadata if entry[0] != "TFLITE_METADATA")
    return graph.but(envelope=replace(graph.envelope, metadata=metadata, archive=b""))
