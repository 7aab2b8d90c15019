"""Gives each part of a streaming model's state a scale of its own, and a bound where it needs one.

An LSTM's cell can count up without end, although its TANH saturates at about 4. A bound changes how soon such a cell
forgets, so it is approximate, and is chosen by running the samples in a closed loop.

    before:  state -> STRIDED_SLICE -> cell -> ...
    after:   state -> STRIDED_SLICE -> MINIMUM(bound) -> MAXIMUM(-bound) -> cell -> ...
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from edgetpu_pipeline.data.feeds import Feeds, ModelInputs, feed
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.data.state import State
from edgetpu_pipeline.data.streams import ClosedLoop, in_order, only_state
from edgetpu_pipeline.graph import Builder, Graph, Operator, Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.graph.kinds import SLICES, SPLITS
from edgetpu_pipeline.rewrites.front.region import crossing, leading_operators, readers_of
from edgetpu_pipeline.rewrites.front.rounding import centred_sqnr, reading, rounding_within
from edgetpu_pipeline.rewrites.measure import channel_peaks
from edgetpu_pipeline.rewrites.region import lineage

_STEPS = 400
_BOUNDS = (4, 6, 8, 12, 16, 24, 32, 64)
_WORTH_A_BOUND_DB = 1.0


def dividing_operators(graph: Graph, state: State) -> list[Operator]:
    """Those that take a packed state apart."""
    found = []
    for x in (graph.inputs[at] for at, _ in state):
        cuts = [op for op in leading_operators(graph) if op.kind in (*SLICES, *SPLITS) and x in _sources(op, graph)]
        found += cuts if sum(len(op.outputs) for op in cuts) > 1 else []
    return found


def _sources(op: Operator, graph: Graph) -> list[Tensor]:
    return list(lineage(op.data_input, graph))


def bound_state(graph: Graph, taken: Collection[Operator], samples: Samples) -> tuple[Graph, list[Operator], float]:
    """The graph, its new operators for the front, and the SQNR of the stream with those bounds and 8-bit parts."""
    inputs = [graph.inputs[at] for at, _ in samples.state]
    of_state = readers_of(inputs, graph)
    parts = [
        x for x in crossing(graph, taken) if x.dtype == "float32" and (x in inputs or graph.producer(x) in of_state)
    ]
    stream = in_order(samples)[:_STEPS]
    peaks = _peaks(graph, parts, samples)
    wanted, ignored = list(_outputs(graph, stream)), only_state(samples.state, len(graph.outputs))

    def sqnr(limits: Mapping[Tensor, float]) -> float:
        rounding = rounding_within(graph, {x: (-limit, limit) for x, limit in limits.items()})
        return centred_sqnr(wanted, _outputs(rounding, stream), ignored)

    bounds: dict[Tensor, float] = {}
    for x in sorted((x for x in peaks if peaks[x] > 2 * _BOUNDS[0]), key=lambda x: -peaks[x]):
        scores = {bound: sqnr({**bounds, x: bound}) for bound in _BOUNDS if bound < peaks[x]}
        best = max(scores, key=lambda bound: scores[bound])
        if scores[best] > sqnr({**bounds, x: peaks[x]}) + _WORTH_A_BOUND_DB:
            bounds[x] = best
    return *_bounded(graph, bounds, taken), sqnr(bounds) if bounds else 0.0


def _peaks(graph: Graph, parts: list[Tensor], samples: Samples) -> dict[Tensor, float]:
    copies = Builder("observed")  # An input cannot be an output too.
    outputs = [copies.reshape(x, x.shape) for x in parts]
    probe = graph.but(operators=(*graph.operators, *copies.operators))
    peaks = channel_peaks(probe, outputs, Feeds(samples, ModelInputs.unquantized(samples.inputs)))
    return {x: float(peaks[y].max()) for x, y in zip(parts, outputs, strict=True) if y in peaks}


def _outputs(graph: Graph, stream: Samples) -> Iterator[tuple[np.ndarray, ...]]:
    run, loop, model = Interpreter(graph), ClosedLoop(stream), ModelInputs.unquantized(stream.inputs)
    for at, entry in enumerate(stream.entries):
        loop.after(outputs := run(feed(loop.before(stream[at], entry), model)))
        yield outputs


def _bounded(graph: Graph, bounds: Mapping[Tensor, float], taken: Collection[Operator]) -> tuple[Graph, list[Operator]]:
    added, bounded = [], {}
    for x, bound in bounds.items():
        builder = Builder(x.name)
        bounded[x] = builder.binary("MAXIMUM", builder.binary("MINIMUM", x, bound), -bound)
        added += builder.operators
    rest = (op if op in taken else reading(op, bounded) for op in graph.operators)
    return graph.but(operators=(*added, *rest)).sorted(), added
