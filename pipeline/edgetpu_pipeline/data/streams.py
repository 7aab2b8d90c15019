"""The samples of a streaming model. They keep their order, and each holds the state that the source has by then."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgetpu_pipeline.data.feeds import ModelInputs, feed
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.listing import Listing
from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.data.samples import Entry, Sample, Samples
from edgetpu_pipeline.data.sources import SampleSource, list_samples
from edgetpu_pipeline.data.state import State
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.support.progress import track


def without_state(graph: Graph, state: State) -> Graph:
    """With only the inputs that samples have to give. It is for describing them, and does not run."""
    return graph.but(inputs=tuple(x for at, x in enumerate(graph.inputs) if at not in dict(state))) if state else graph


def with_state_inputs(fed: Sequence[InputSpec], graph: Graph, state: State) -> tuple[InputSpec, ...]:
    specs = list(fed)
    for at, _ in state:
        x = graph.inputs[at]
        specs.insert(at, InputSpec(graph.public_name(x), x.shape, dtype="float32" if x.is_quantized else x.dtype))
    return tuple(specs)


def list_stream(
    source: SampleSource,
    fed: Sequence[InputSpec],
    graph: Graph,
    state: State,
    scratch: Path,
    limit: int,
    label_columns: Sequence[str],
) -> Listing:
    """The samples of the inputs that are no state. Any recorded states beside them are passed over."""
    if not state:
        return list_samples(source, fed, scratch, limit, label_columns)
    try:
        listing = list_samples(source, with_state_inputs(fed, graph, state), scratch, limit)
    except InputError:
        return list_samples(source, fed, scratch, limit, label_columns)
    listing.entries = [
        replace(entry, parts=tuple(part for at, part in enumerate(entry.parts) if at not in dict(state)))
        for entry in listing.entries
    ]
    return listing


def streamed(frames: Samples, graph: Graph, state: State, scratch: Path) -> Samples:
    """Runs the source in a closed loop, and adds its state to each sample. Call it in a child process.

    The state starts at zero, and again with each file that holds several samples.
    """
    inputs = with_state_inputs(frames.inputs, graph, state)
    run, model = Interpreter(graph), ModelInputs(inputs, graph.inputs)
    entries, step, recording = [], 0, None
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        for entry, frame in zip(frames.entries, track(frames, "Streaming the samples", len(frames)), strict=True):
            if recording != (recording := entry.name.rpartition("[")[0] if entry.name.endswith("]") else ""):
                held = {at: np.zeros(inputs[at].shape, inputs[at].dtype) for at, _ in state}
                step += 1  # A gap in the steps marks a new stream.
            parts, arrays = list(entry.parts), list(frame.arrays)
            for at, values in held.items():
                parts.insert(at, ArrayRow(Path(file.name), file.tell(), values.dtype.str, values.shape))
                arrays.insert(at, values)
                file.write(values.tobytes())
            outputs = run(feed(replace(frame, arrays=tuple(arrays)), model))
            held = _next_state([y.real(each) for y, each in zip(graph.outputs, outputs, strict=True)], inputs, state)
            entries.append(replace(entry, parts=tuple(parts), step=(step := step + 1)))
    return replace(frames, entries=tuple(entries), inputs=inputs, state=state)


def in_order(samples: Samples) -> Samples:
    return replace(samples, entries=tuple(sorted(samples.entries, key=lambda entry: entry.step)))


class ClosedLoop:
    """Gives a model its own state back. Where a stream starts or samples are missing, it gives the source's."""

    def __init__(self, samples: Samples) -> None:
        self._inputs, self._state = samples.inputs, samples.state
        self._held: Mapping[int, np.ndarray] = {}
        self._step = -1

    def before(self, sample: Sample, entry: Entry) -> Sample:
        held = self._held if entry.step == self._step + 1 else {}
        self._step = entry.step
        return replace(sample, arrays=tuple(held.get(at, array) for at, array in enumerate(sample.arrays)))

    def after(self, outputs: Sequence[np.ndarray]) -> None:
        """`outputs` are the final ones, in real values."""
        self._held = _next_state(outputs, self._inputs, self._state)


def _next_state(outputs: Sequence[np.ndarray], inputs: Sequence[InputSpec], state: State) -> dict[int, np.ndarray]:
    return {at: np.asarray(outputs[source], inputs[at].dtype).reshape(inputs[at].shape) for at, source in state}


def only_state(state: State, outputs: int) -> frozenset[int]:
    """The positions of the outputs that are judged by what they do to the others. If all are state, none is."""
    fed_back = frozenset(source for _, source in state)
    return fed_back if len(fed_back) < outputs else frozenset()
