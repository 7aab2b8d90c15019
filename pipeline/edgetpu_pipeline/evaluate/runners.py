"""Runs the built model and its reference, each from a sample to real-valued outputs in the source's layout."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgetpu_pipeline.data.feeds import Feed, ModelInputs, feed
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.data.streams import ClosedLoop
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph, Tensor, read_graph, write_graph
from edgetpu_pipeline.graph.interpreter import PerThread
from edgetpu_pipeline.graph.kinds import KEEPING_VALUES
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.runtime.tensors import in_source_layout

Outputs = tuple[np.ndarray, ...]
# Stands in for the CPU: takes the model's raw inputs, and gives its raw outputs in the same order.
Runner = Callable[[Iterable[Feed]], Iterator[Outputs]]


@dataclass(frozen=True)
class Built:
    """A model to score. One of ours takes raw pixels; another's takes normalized values, by its own scale."""

    model: bytes
    tail: bytes | None = None
    transposed_outputs: tuple[int, ...] = ()  # NHWC where the source's are NCHW.
    boxes: BoxDecoder | None = None
    takes_pixels: bool = True
    front: bytes | None = None


class BuiltModel:
    def __init__(self, built: Built, inputs: Sequence[InputSpec]) -> None:
        self._built, self._body = built, read_graph(built.model)
        first = read_graph(built.front) if built.front else self._body
        self._inputs = ModelInputs(inputs, first.inputs, built.takes_pixels)
        self._run_front = _OnCpu(built.front, "The front") if built.front else None
        self._tail = read_graph(built.tail) if built.tail else None
        self._run_body = _OnCpu(built.model, "The quantized model")
        self._run_tail = _OnCpu(built.tail, "The tail") if built.tail else None
        self._final = self._tail or self._body

    def __call__(self, sample: Sample) -> Outputs:
        return self.finish(self._run_body(self.feed(sample)))

    def feed(self, sample: Sample) -> Feed:
        """The body's raw inputs, which come through the front."""
        arrays = feed(sample, self._inputs)
        return self._run_front(arrays) if self._run_front else arrays

    def stream(self, samples: Samples) -> Iterator[Outputs]:
        """The outputs of a streaming model, which is given its own state back."""
        loop = ClosedLoop(samples)
        for sample, entry in zip(samples, samples.entries, strict=True):
            loop.after(outputs := self(loop.before(sample, entry)))
            yield outputs

    def feeds(self, samples: Samples, answers: Iterator[Outputs] | None = None) -> Iterator[Feed]:
        """For a body that runs elsewhere. With a state, each feed after the first waits for one of its `answers`."""
        loop = ClosedLoop(samples)
        for sample, entry in zip(samples, samples.entries, strict=True):
            yield self.feed(loop.before(sample, entry))
            if samples.state and answers and (raw := next(answers, None)):
                loop.after(self.finish(raw))

    def finish(self, raw: Outputs) -> Outputs:
        """The body's raw outputs, taken through the tail."""
        final = _real(self._final, self._run_tail(raw) if self._run_tail else raw)
        return tuple(in_source_layout(final, self._built.transposed_outputs))

    def output_scales(self) -> tuple[float | None, ...]:
        """The size of each output's LSB, or None for one that is computed in float."""
        return tuple(map(self._scale, self._final.outputs))

    def _scale(self, output: Tensor) -> float | None:
        path = _copies_of(self._final, output)
        if self._tail and path[-1] in self._tail.inputs:
            path += _copies_of(self._body, self._body.outputs[self._tail.inputs.index(path[-1])])
        return _coarsest_scale(path)


class ReferenceModel:
    """The source, which may itself be quantized."""

    def __init__(self, graph: Graph, inputs: Sequence[InputSpec]) -> None:
        self._graph, self._inputs = graph, ModelInputs(inputs, graph.inputs)
        self._run = _OnCpu(write_graph(graph), "The source model")

    def __call__(self, sample: Sample) -> Outputs:
        return _real(self._graph, self._run(feed(sample, self._inputs)))

    def output_scales(self) -> tuple[float | None, ...]:
        return tuple(_coarsest_scale(_copies_of(self._graph, output)) for output in self._graph.outputs)


class _OnCpu:
    """Runs on any thread, and explains a model that does not run."""

    def __init__(self, model: bytes, label: str) -> None:
        self._local, self._label = PerThread(model), label

    def __call__(self, arrays: Feed) -> Outputs:
        try:
            return self._local.interpreter(arrays)
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"{self._label} does not run on the CPU: {' '.join(str(error).split())[:300]}",
                "`inspect` lists its operators. Custom and Flex operators cannot be scored.",
            ) from error


def shaped_like(wanted: Outputs, given: Outputs) -> Outputs:
    if [array.size for array in wanted] != [array.size for array in given]:
        raise InputError(
            f"The outputs have the shapes {[a.shape for a in given]}, and the source's {[a.shape for a in wanted]}.",
            "Compare a model with the source that it was made from, with its tail beside it if it has one.",
        )
    return tuple(array.reshape(like.shape) for like, array in zip(wanted, given, strict=True))


def _real(graph: Graph, raw: Outputs) -> Outputs:
    return tuple(np.atleast_1d(tensor.real(array)) for tensor, array in zip(graph.outputs, raw, strict=True))


def _coarsest_scale(tensors: Sequence[Tensor]) -> float | None:
    return max((max(t.quantization.scales) for t in tensors if t.quantization and t.is_quantized), default=None)


def _copies_of(graph: Graph, tensor: Tensor) -> list[Tensor]:
    """A tensor, and those before it that hold the same values."""
    path = [tensor]
    while (op := graph.producer(path[-1])) and op.kind in KEEPING_VALUES:
        path.append(op.input(0))
    return path
