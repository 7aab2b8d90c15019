"""One measure of loss for each kind of output, in points. It needs no labels, only the source's own answers.

    measures = loss_measures(OutputFacts.of(source, dataset, recipe, boxes), wanted)
    losses = sample_losses(measures, wanted, given)  # A row for each sample, and a column for each measure.

`wanted` and `given` hold each sample's final outputs, as real values in the source's order and layout. The mean of a
column estimates the points of accuracy that the build has lost, and the gate judges the largest such mean. Run the
source as `with_scores(source)`, so that an output of class numbers is judged by the scores behind it.
"""

from edgetpu_pipeline.evaluate.losses.base import Measure, sample_losses
from edgetpu_pipeline.evaluate.losses.kinds import OutputFacts, loss_measures, with_scores

__all__ = ["Measure", "OutputFacts", "loss_measures", "sample_losses", "with_scores"]
