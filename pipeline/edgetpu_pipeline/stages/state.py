"""The values that stages and passes hand to one another."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from edgetpu_pipeline.consumers.base import Consumer, Delivery, File
from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.front import Front
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Samples
from edgetpu_pipeline.edgetpu.compiler.compiling import Compiled
from edgetpu_pipeline.edgetpu.compiler.run import Compiler
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.evaluate.accuracy import Evaluation
from edgetpu_pipeline.evaluate.losses import OutputFacts
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.recipe.invalidation import Stage, settings_for
from edgetpu_pipeline.recipe.model import Effort, QuantizeSection
from edgetpu_pipeline.records.accuracy import SourceParity
from edgetpu_pipeline.records.base import Gate, Notice
from edgetpu_pipeline.records.quantization import Attempt, LayerError, MethodChoice
from edgetpu_pipeline.records.report import Definitions, InputHashes, Report
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.records.selftest import Selftest
from edgetpu_pipeline.rewrites.engine import Rewritten
from edgetpu_pipeline.selftest.findings import load_selftest
from edgetpu_pipeline.support.cache import StageCache, fingerprint


@dataclass(frozen=True)
class Inputs:
    """A recipe's model and samples, opened and hashed.

    `recipe` is the one given, completed by what the model's file says of its preprocessing. `source` is `imported` with
    the outputs that the consumer reads. `digest` covers the contents of the model and of the calibration set.
    """

    recipe: Recipe
    source: Source
    imported: Source
    dataset: Dataset
    consumer: Consumer
    hashes: InputHashes
    definitions: Definitions
    digest: str

    def key(self, stage: Stage, *more: object) -> str:
        """The cache key of a stage: the contents that it reads, and the recipe fields that invalidate it."""
        evaluation = self.hashes.evaluation if stage >= Stage.EVALUATE else None
        return fingerprint(self.digest, evaluation, settings_for(stage, self.recipe), *more)


@dataclass(frozen=True)
class Context:
    """What every pass is given besides the model. `diagnose` asks to keep the float reference."""

    samples: Samples | None
    target: Target
    consumer: Consumer
    effort: Effort
    keep_float_reference: bool = False
    facts: OutputFacts | None = None
    stated: QuantizeSection = field(default_factory=QuantizeSection)

    def behind(self, front: Front | None) -> "Context":
        """With the samples as the body takes them."""
        return replace(self, samples=front.applied_to(self.samples)) if front and self.samples else self


@dataclass(frozen=True)
class LoweredModel:
    """A model on its way through the passes, with all that was done to it.

    `inputs` says how a sample becomes each input of the body. `tail` is float. `float_reference` is the float graph
    that our quantizer's body approximates, tensor for tensor. `problems` says why a finished model does not count.
    """

    body: Graph
    inputs: tuple[InputSpec, ...]
    tail: Graph | None = None
    pixel_inputs: frozenset[int] = frozenset()  # The positions of the inputs whose normalization is in the body.
    transposed_outputs: tuple[int, ...] = ()
    rewrites: tuple[AppliedRewrite, ...] = ()
    notices: tuple[Notice, ...] = ()
    choices: tuple[MethodChoice, ...] = ()
    layers: tuple[LayerError, ...] = ()
    float_reference: Graph | None = None
    problems: tuple[str, ...] = ()
    runs: bool = True
    logits: frozenset[int] = frozenset()  # The positions of the final outputs that were limited as logits.
    front: Front | None = None
    state_outputs: tuple[int, ...] = ()  # The positions of the final outputs that are fed back.

    def after(self, step: Rewritten) -> "LoweredModel":
        return replace(
            self,
            body=step.graph,
            transposed_outputs=self.transposed_outputs or step.transposed_outputs,
            rewrites=(*self.rewrites, *step.applied),
            notices=(*self.notices, *step.notices),
        )


@dataclass
class Build:
    """One run of the stages. Each stage reads what those before it have set, and sets the fields that name it."""

    recipe: Recipe
    cache: StageCache
    resources: ExitStack  # Keeps the samples readable until the last stage ends.
    selftest: Selftest | None = field(default_factory=load_selftest)  # What was found on this machine.

    compiler: Compiler | None = field(init=False)  # load
    target: Target = field(init=False)  # load
    inputs: Inputs = field(init=False)  # load
    warnings: tuple[Notice, ...] = field(init=False)  # audit
    model: LoweredModel = field(init=False)  # lower
    attempts: tuple[Attempt, ...] = field(init=False)  # lower
    delivery: Delivery = field(init=False)  # deliver
    front: Graph | None = None  # compile: bound to the body that is shipped
    compiled: Compiled = field(init=False)  # compile
    built: Built = field(init=False)  # compile: the bytes that are shipped
    files: list[File] = field(init=False)  # compile
    problems: tuple[str, ...] = field(init=False)  # verify
    evaluation: Evaluation | None = None  # evaluate
    parity: SourceParity | None = None  # source_parity
    parity_gate: Gate | None = None  # source_parity
    report: Report = field(init=False)  # gate

    @property
    def compiler_is_missed(self) -> bool:
        status = self.compiled.record.status
        return status == "failed" or (status == "no_compiler" and self.recipe.compiler.required)
