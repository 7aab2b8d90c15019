"""Turns samples of the source's inputs into samples of the body's, by running the front."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from edgetpu_pipeline.data.feeds import ModelInputs, feed
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Entry, Sample, Samples
from edgetpu_pipeline.graph import Graph, write_graph
from edgetpu_pipeline.graph.interpreter import PerThread


@dataclass(frozen=True)
class Front:
    """What runs on the host before the body. `graph` takes normalized values, as the source does.

    `images` are those that pass through unchanged: for a position among the body's inputs, that among the source's.
    """

    graph: Graph
    inputs: tuple[InputSpec, ...]
    body_inputs: tuple[InputSpec, ...]
    images: Mapping[int, int] = field(default_factory=dict)

    def applied_to(self, samples: Samples) -> Samples:
        """These run native code as they are read, so use them in a child process."""
        kept = {each.name: getattr(samples, each.name) for each in fields(Samples)}
        kept |= {"inputs": self.body_inputs, "state": ()}
        return _BodySamples(**kept, source=samples, front=self, local=PerThread(write_graph(self.graph)))


@dataclass(frozen=True, eq=False, kw_only=True)
class _BodySamples(Samples):
    source: Samples
    front: Front
    local: PerThread

    def _load(self, entry: Entry) -> Sample:
        sample, graph, images = self.source._load(entry), self.front.graph, self.front.images
        results = self.local.interpreter(feed(sample, ModelInputs(self.front.inputs, graph.inputs)))
        arrays = tuple(
            sample.arrays[images[at]] if at in images else tensor.real(result)
            for at, (tensor, result) in enumerate(zip(graph.outputs, results, strict=True))
        )
        return Sample(sample.name, arrays, sample.label, sample.size)
