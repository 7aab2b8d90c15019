"""Source parity: compares our model's outputs with those of the source's own framework, and gates the difference.

docs/accuracy.md#source-parity derives the bounds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgetpu_pipeline.data.heads import Head, describe_heads
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.gates import judged, not_checked
from edgetpu_pipeline.evaluate.ranked_rows import paired_rows
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel, Outputs, ReferenceModel
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.importers.frameworks import FrameworkRun
from edgetpu_pipeline.records.accuracy import OutputParity, SourceParity
from edgetpu_pipeline.records.base import Figure, Gate, figure_text
from edgetpu_pipeline.runtime.decisions import class_scores, decide
from edgetpu_pipeline.support.wording import amount

MOST_SAMPLES = 32
_MOST_VALUES = 16_000_000
_SELECTING = {"ARG_MAX", "ARG_MIN", "TOPK_V2", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "ROUND", "FLOOR"}

_HALF_LSB = 0.5
_LEVELS = 255
_FLOAT_NOISE = 1e-4  # Relative to an output's magnitude. An LSB is never finer, however little the output varies.
_VALUES_FOR_A_STRAY = 10_000
_TOP = 5
_TIES, _TIED_SHARE = 3, 0.01

_NAME = "source_parity"
_REMEDY = (
    "Look for the layer at fault by ending the model earlier with --outputs, and replace it. "
    "To accept the difference, set `max_source_difference` in [gates]."
)


def parity_samples(samples: Samples, graph: Graph) -> Samples:
    """A few samples from across the set, and fewer if the model's inputs and outputs are large."""
    values = sum(tensor.size for tensor in (*graph.inputs, *graph.outputs))
    count = min(MOST_SAMPLES, max(2, _MOST_VALUES // values))
    return samples.spread(count)


def compare_with_framework(
    run: FrameworkRun,
    samples: Samples,
    inputs: Sequence[InputSpec],
    imported: Graph,
    unrounded: Graph | None,
    built: Built | None,
) -> SourceParity:
    """Compares `built` if it is given, or else `imported`. This runs native code, so call it in a child process."""
    reference = ReferenceModel(imported, inputs)
    model = BuiltModel(built, inputs) if built else None
    theirs = _by_output([_as_real(answer, imported) for answer in run.outputs])
    ours = _answers(model or reference, samples, theirs)
    plain = _answers(ReferenceModel(unrounded, inputs), samples, theirs) if unrounded else None
    ranked = {} if plain else _ranked_answers(imported, theirs, ours)
    outputs = []
    for at, (head, scale) in enumerate(zip(describe_heads(imported, inputs), reference.output_scales(), strict=True)):
        answers = ranked.get(at) or Answers(theirs[at], ours[at], plain[at] if plain else None)
        meaning = replace(head, form="other") if at in ranked else head
        outputs.append(
            compare_output(answers, meaning, scale, is_selected=_is_selected(imported, imported.outputs[at]))
        )
    subject = "built" if built else "imported"
    return SourceParity(framework=run.framework, subject=subject, samples=len(samples), outputs=tuple(outputs))


def _as_real(answer: Sequence[np.ndarray], graph: Graph) -> Outputs:
    sizes, ours = [np.size(array) for array in answer], [tensor.size for tensor in graph.outputs]
    if sizes != ours:
        raise InputError(
            f"The framework's outputs have {sizes} values, and those of the imported model {ours}.",
            "If their sizes depend on the data, end the model before that layer with --outputs.",
        )
    pairs = zip(graph.outputs, map(np.asarray, answer), strict=True)
    return tuple((a if a.dtype.kind == "f" else t.real(a)).reshape(t.shape or (1,)) for t, a in pairs)


def _by_output(answers: Sequence[Outputs]) -> list[np.ndarray]:
    # Infinities, such as masked scores, have to be equal on both sides, and a record holds only finite figures.
    stacks = (np.stack(arrays).astype(np.float64) for arrays in zip(*answers, strict=True))
    return [np.nan_to_num(stack, posinf=1e30, neginf=-1e30) for stack in stacks]


def _answers(model: Callable[[Sample], Outputs], samples: Samples, like: list[np.ndarray]) -> list[np.ndarray]:
    stacks = _by_output([model(sample) for sample in samples])
    return [stack.reshape(theirs.shape) for stack, theirs in zip(stacks, like, strict=True)]


def _is_selected(graph: Graph, output: Tensor) -> bool:
    return any(op.kind in _SELECTING for op in graph.upstream([output]))


@dataclass(frozen=True)
class Answers:
    """One output over all samples: the framework's, ours, and, if the source rounds, ours without that rounding."""

    theirs: np.ndarray
    ours: np.ndarray
    unrounded: np.ndarray | None = None


def _ranked_answers(graph: Graph, theirs: list[np.ndarray], ours: list[np.ndarray]) -> dict[int, Answers]:
    """The outputs whose rows a top-k has chosen, by position, with their tied rows paired."""
    for top_k in reversed([op for op in graph.operators if op.kind == "TOPK_V2"]):
        rows = (1, top_k.outputs[0].shape[-1])
        places = [at for at, y in enumerate(graph.outputs) if y.shape[:2] == rows and top_k in graph.upstream([y])]
        if places and (paired := paired_rows([theirs[at] for at in places], [ours[at] for at in places])):
            return dict(zip(places, map(Answers, *paired), strict=True))
    return {}


def compare_output(answers: Answers, head: Head, scale: float | None, *, is_selected: bool) -> OutputParity:
    """`is_selected` says that an arg-max or a top-k lies before the output, so that a tie may fall either way."""
    if head.decided:
        same = _percent(answers.ours == answers.theirs)
        return OutputParity(name=head.name, identical=same, **_bound_on_share(answers, _HALF_LSB))
    scale = scale or _scale_of_range(answers.theirs)
    in_lsb = np.abs(answers.ours - answers.theirs) / scale
    if is_selected:
        bound = _bound_on_share(answers, _HALF_LSB * scale)
    elif answers.unrounded is None:
        bound = _bound_on_largest(in_lsb)
    else:
        limit = _HALF_LSB + _rounding_noise(answers, lambda difference: difference / scale)
        bound = {"measure": "mean difference", "judged": _lsb_figure(in_lsb.mean()), "limit": limit}
    return OutputParity(
        name=head.name,
        step=scale,
        largest=_lsb_figure(in_lsb.max()),
        mean=_lsb_figure(in_lsb.mean()),
        identical=_percent(in_lsb < _HALF_LSB),
        **_class_agreement(answers, head, scale),
        **bound,
    )


def _scale_of_range(values: np.ndarray) -> float:
    """The scale that 8 bits would give a float output."""
    return max(float(np.ptp(values)) / _LEVELS, _FLOAT_NOISE * float(np.abs(values).max())) or 1.0


def _bound_on_largest(in_lsb: np.ndarray) -> dict[str, Any]:
    """A steep spot, such as a softmax between two near-ties, can amplify float noise in a few values."""
    strays = in_lsb.size // _VALUES_FOR_A_STRAY
    largest = np.partition(in_lsb, -1 - strays, axis=None)[-1 - strays]
    measure = "99.99th percentile" if strays else "largest difference"
    return {"measure": measure, "judged": _lsb_figure(largest), "limit": _HALF_LSB}


def _bound_on_share(answers: Answers, tolerance: float) -> dict[str, Any]:
    ties = _TIED_SHARE + _TIES / answers.theirs.size
    noise = _rounding_noise(answers, lambda difference: difference >= tolerance)
    differing = _percent(np.abs(answers.ours - answers.theirs) >= tolerance)
    return {"measure": "share that differs", "judged": differing, "limit": 100 * (ties + noise)}


def _rounding_noise(answers: Answers, measure: Callable[[np.ndarray], np.ndarray]) -> float:
    """How far apart two faithful roundings of one network may be.

    Each lies about as far from the unrounded network, so they lie at most twice that from each other. A fault moves
    only one of them, so the nearer is the yardstick. With few values, the two distances differ by chance.
    """
    if answers.unrounded is None:
        return 0.0
    nearer = min(float(measure(np.abs(side - answers.unrounded)).mean()) for side in (answers.ours, answers.theirs))
    return nearer * (2 + 4 / math.sqrt(answers.theirs.size))


def _class_agreement(answers: Answers, head: Head, scale: float) -> dict[str, Figure]:
    if head.form == "other" or not (head.channels > 1 or head.gives_classes):
        return {}
    # Where the framework's best classes tie, as 8-bit scores often do, each of them is its answer.
    theirs = np.stack([class_scores(values, head) for values in answers.theirs])
    best = theirs >= theirs.max(axis=-1, keepdims=True) - scale / 100
    chosen = np.stack([decide(values, head) for values in answers.ours])
    agreement = {"top_1": _percent(np.take_along_axis(best, chosen[..., np.newaxis], axis=-1))}
    if head.form == "vector" and head.channels > _TOP:
        ours = np.stack([class_scores(values, head) for values in answers.ours])
        first_five = np.argsort(-ours, axis=-1, kind="stable")[:, :_TOP]
        agreement["top_5"] = _percent(np.take_along_axis(best, first_five, axis=-1).any(axis=-1))
    return agreement


def _lsb_figure(value: float) -> Figure:
    return Figure(value=float(value), unit="steps", provenance="cpu")


def _percent(flags: np.ndarray | np.bool) -> Figure:
    return Figure(value=100 * float(flags.mean()), unit="%", provenance="cpu")


def parity_gate(parity: SourceParity, stated_limit: float | None) -> Gate:
    """`stated_limit` takes the place of each output's own bound."""
    limits = {output.name: output.limit if stated_limit is None else stated_limit for output in parity.outputs}
    worst = max(parity.outputs, key=lambda output: output.judged.value / limits[output.name])
    figure, limit = worst.judged, limits[worst.name]
    message = (
        f"The {parity.subject} model against {parity.framework}: the {worst.measure} in {worst.name} is "
        f"{figure_text(figure)}; the limit is {amount(limit, figure.unit)}."
    )
    return judged(_NAME, figure.value <= limit, figure, limit, message, _REMEDY)


def unchecked_parity_gate(reason: str, remedy: str) -> Gate:
    return not_checked(_NAME, None, reason, remedy)
