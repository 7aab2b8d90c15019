"""Runs our model on the samples that the source's framework has answered, and compares the two."""

from collections.abc import Callable, Sequence

import numpy as np

from edgetpu_pipeline.data.heads import describe_heads
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.samples import Sample, Samples
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel, Outputs, ReferenceModel
from edgetpu_pipeline.evaluate.source_parity.differences import Answers, compare_output
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.importers.frameworks import FrameworkRun
from edgetpu_pipeline.records.parity import SourceParity

MOST_SAMPLES = 32
_MOST_VALUES = 16_000_000
_SELECTING = {"ARG_MAX", "ARG_MIN", "TOPK_V2", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "ROUND", "FLOOR"}


def parity_samples(samples: Samples, graph: Graph) -> Samples:
    """A few, spread over the set; fewer if the model's inputs and outputs are large."""
    values = sum(tensor.size for tensor in (*graph.inputs, *graph.outputs))
    count = min(MOST_SAMPLES, max(2, _MOST_VALUES // values))
    return samples[:: max(1, len(samples) // count)][:count]


def compare_with_framework(
    run: FrameworkRun,
    samples: Samples,
    inputs: Sequence[InputSpec],
    imported: Graph,
    unrounded: Graph | None,
    built: Built | None,
) -> SourceParity:
    """Of `built`, if it is given, and else of `imported`. This runs native code, so call it in a child process."""
    reference = ReferenceModel(imported, inputs)
    model = BuiltModel(built, inputs) if built else None
    theirs = _by_output([_as_real(answer, imported) for answer in run.outputs])
    ours = _answers(model or reference, samples, theirs)
    plain = _answers(ReferenceModel(unrounded, inputs), samples, theirs) if unrounded else None
    outputs = []
    for at, (head, step) in enumerate(zip(describe_heads(imported, inputs), reference.steps(), strict=True)):
        answers = Answers(theirs[at], ours[at], plain[at] if plain else None)
        outputs.append(compare_output(answers, head, step, is_selected=_is_selected(imported, imported.outputs[at])))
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
