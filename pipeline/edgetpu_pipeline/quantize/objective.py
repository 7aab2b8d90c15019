"""What the quantizer is to keep: the measures of loss in a model's final outputs, and which outputs are logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.parallel import Arrays
from edgetpu_pipeline.data.samples import Sample
from edgetpu_pipeline.evaluate.losses import Measure, OutputFacts, loss_measures, sample_losses
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.quantize.logits import with_sigmoids
from edgetpu_pipeline.quantize.scoring import Ending, float_results
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.wording import listed

# In points: a little under the accuracy gate's default. A recipe's own gates judge a build, and never change it.
MOST_LOSS = 1.5

_DETECTION_KINDS = {"boxes", "scores", "coordinates"}


@dataclass(frozen=True)
class OutputUse:
    """What the build knows of the final outputs. `transposed` ones are NHWC where the source's are NCHW."""

    facts: OutputFacts
    transposed: tuple[int, ...] = ()
    most_loss: float | None = None  # In points. Beyond it a small head may move to the tail; with None, it never does.


@dataclass(frozen=True)
class Objective:
    """`tail_with_sigmoids` ends in those that the application applies to the outputs at the positions `logits`."""

    ending: Ending = field(default_factory=Ending)
    tail_with_sigmoids: Graph | None = None
    measures: tuple[Measure, ...] = ()
    notices: tuple[Notice, ...] = ()
    logits: frozenset[int] = frozenset()
    most_loss: float | None = None

    def judge(self, exact: Sequence[Arrays]) -> Callable[[Sequence[Arrays]], float]:
        """Takes the float body's outputs. The result gives the loss in another body's, summed over the measures."""
        wanted = self.ending(exact)
        return lambda results: float(sample_losses(self.measures, wanted, self.ending(results)).mean(0).sum())

    @property
    def is_detection(self) -> bool:
        kinds = {measure.kind for measure in self.measures}
        return "boxes" in kinds or ("coordinates" in kinds and kinds <= _DETECTION_KINDS)

    @property
    def fires_rarely(self) -> bool:
        """Whether any output has scores for many anchors, as a detector or a heat map does."""
        return any(measure.kind in ("boxes", "scores") for measure in self.measures)


def objective_for(
    body: Graph, tail: Graph | None, inputs: Sequence[InputSpec], samples: Sequence[Sample], use: OutputUse | None
) -> Objective:
    if use is None:
        return Objective(tail_with_sigmoids=tail)
    ending, facts = Ending(tail, use.transposed), use.facts
    try:
        answers = ending(float_results(body, inputs, samples))
    except RuntimeError:  # The tail has a custom operator. If it is the body that fails, calibration says so.
        return Objective(tail_with_sigmoids=with_sigmoids(body, tail, facts.logits), logits=facts.logits)
    logits = facts.logits_in(answers)
    inferred = logits - facts.logits
    notices = (_inference_notice([facts.heads[at].name for at in sorted(inferred)]),) if inferred else ()
    measures = loss_measures(facts, answers)
    return Objective(ending, with_sigmoids(body, tail, logits), measures, notices, logits, use.most_loss)


def _inference_notice(names: Sequence[str]) -> Notice:
    return Notice(
        code="logits_inferred",
        message=f"The values of {listed(names)} look like logits that a sigmoid follows, so the built model limits "
        "them to about ±8.5, beyond which a sigmoid is constant.",
        remedy="If that is right, confirm it with --logits. If you use the values themselves, set `infer_logits = "
        "false` under [quantize].",
    )
