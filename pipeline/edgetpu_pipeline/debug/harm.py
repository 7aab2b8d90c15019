"""How much an error in a body's outputs matters to the model's user."""

from collections.abc import Sequence

import numpy as np

from edgetpu_pipeline.data.parallel import Arrays
from edgetpu_pipeline.evaluate.losses import OutputFacts, loss_measures, sample_losses
from edgetpu_pipeline.evaluate.losses.base import Answers
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.interpreter import Interpreter


class OutputLoss:
    """The loss that the accuracy gate estimates, between two results of one float body.

    `answers` are the source's final outputs for some samples. They give the measures, and the outputs' layout.
    """

    def __init__(self, facts: OutputFacts, answers: Sequence[Answers], tail: Graph | None) -> None:
        self._measures, self._like = loss_measures(facts, answers), answers[0]
        self._run_tail = Interpreter(tail) if tail else None

    def __call__(self, wanted: Answers, given: Answers) -> float:
        """In points, summed over the measures."""
        return float(np.nan_to_num(sample_losses(self._measures, [wanted], [given]).sum()))

    def answers(self, results: Arrays) -> Answers | None:
        """The final outputs, or None for a body whose tail is not at hand."""
        final = self._run_tail(results) if self._run_tail else results
        if [y.size for y in final] != [like.size for like in self._like]:
            return None
        pairs = zip(final, self._like, strict=True)
        return [(np.moveaxis(y, -1, 1) if y.ndim == 4 and y.shape != z.shape else y).reshape(z.shape) for y, z in pairs]
