"""How close a finished model stays to its source, as one figure by which rungs can be ranked."""

import numpy as np

from edgetpu_pipeline.data.feeds import built_feed, source_feed
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.records.base import Figure
from edgetpu_pipeline.rewrites.tail.join import bind_tail, inline_tail
from edgetpu_pipeline.stages.lower import Candidate
from edgetpu_pipeline.support.progress import track
from edgetpu_pipeline.support.sqnr import energy, sqnr_db


def closeness_to_source(model: Candidate, source: Graph, inputs: tuple[InputSpec, ...], samples: Samples) -> Figure:
    """The mean SQNR of the final outputs, so that a large output does not drown a small one."""
    whole = inline_tail(model.body, bind_tail(model.tail, model.body)) if model.tail else model.body
    run_source, run_whole = Interpreter(source), Interpreter(whole)
    signals, noises = np.zeros((2, len(source.outputs)))
    for sample in track(samples, "Comparing the rungs", len(samples)):
        wanted = run_source(source_feed(sample, inputs, source.inputs))
        given = run_whole(built_feed(sample, inputs, whole.inputs))
        for index, (theirs, ours) in enumerate(zip(source.outputs, whole.outputs, strict=True)):
            right, actual = theirs.real(wanted[index]).astype(np.float32), ours.real(given[index])
            if index in model.transposed_outputs:
                right = np.moveaxis(right, 1, -1)
            signals[index] += energy(right)
            noises[index] += energy(actual - right)
    return Figure(value=round(float(np.mean(list(map(sqnr_db, signals, noises)))), 2), unit="dB", provenance="cpu")
