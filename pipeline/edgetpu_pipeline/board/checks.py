"""The checks on a device: latency, heat, the task metric and device parity, and the gates on them."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from edgetpu_pipeline.board import device_parity as parity
from edgetpu_pipeline.board import miscompilation, survey
from edgetpu_pipeline.board.answers import DeviceAnswers, batch_size, collect_answers
from edgetpu_pipeline.board.link import Link, Machine
from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.feeds import Feed
from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.gates import accuracy_gates, latency_gate
from edgetpu_pipeline.evaluate.runners import Built, BuiltModel
from edgetpu_pipeline.graph import Graph, read_graph
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.records.accuracy import Accuracy
from edgetpu_pipeline.records.base import Figure, Gate, Notice, Provenance
from edgetpu_pipeline.records.device import DeviceRun, Latency, Parity
from edgetpu_pipeline.runtime.runner import REMEDIES
from edgetpu_pipeline.support.isolation import isolated
from edgetpu_pipeline.support.progress import announce
from edgetpu_pipeline.support.scratch import scratch_folder

_TIMING_SECONDS = 20
_HOST_RUNS = 20
_RANDOM_SAMPLES = 8
_BYTES_PER_SECOND = 100_000  # The slowest link that a model is waited for.
# A stick is opened only when the model is loaded. These problems show then, and say nothing of the model.
_NO_CORAL = ("device", "driver", "container", "firmware", "permission", "busy")


class DeviceRunError(ToolError):
    """The model did not load on the device, or its run crashed, hung or was cut off."""

    @property
    def gate(self) -> Gate:
        message = f"The checks on the Edge TPU did not finish. {self.cause}"
        return Gate(name="device_run", status="failed", message=message, remedy=self.remedy.partition("\n")[0])


@dataclass(frozen=True)
class DeviceModel:
    """A build as the host knows it. Without a dataset, only latency and device parity are checked."""

    recipe: Recipe
    built: Built
    reference: Graph | None
    dataset: Dataset | None

    @property
    def sample_count(self) -> int:
        """Of the evaluation set."""
        return len(self.dataset.evaluation or ()) if self.dataset else 0

    def feeds(self, answers: Iterator[Feed] | None = None) -> Iterator[Feed]:
        """The evaluation set; failing that, seeded noise, which serves for device parity alone.

        The front runs here. A streaming model's state comes from the device's `answers`.
        """
        tensors = read_graph(self.built.model).inputs
        if self.dataset and self.dataset.evaluation:
            yield from BuiltModel(self.built, self.dataset.inputs).feeds(self.dataset.evaluation, answers)
        else:
            random = np.random.default_rng(0)
            for _ in range(_RANDOM_SAMPLES):
                yield tuple(random.integers(0, 256 if t.is_quantized else 2, t.shape).astype(t.dtype) for t in tensors)


def preflight(machine: Machine, recipe: Recipe, min_runtime_version: int | None, may_be_busy: bool = False) -> None:
    announce(f"Checking {machine.name}")
    with Link(machine, "runner", recipe.board.timeout_seconds) as runner:
        found = runner.call("survey", device=recipe.board.device or "")
    survey.check_ready(found, machine.name, min_runtime_version, may_be_busy)


def run_checks(
    machine: Machine, subject: DeviceModel, models: Sequence[str | bytes], tail: str | bytes | None
) -> DeviceRun:
    """`models` (one, or its segments) and `tail` are paths on the machine, or the files' contents."""
    recipe, graph = subject.recipe, read_graph(subject.built.model)
    device = recipe.board.device or ""
    provenance: Provenance = "cpu" if device == "cpu" else "edgetpu"
    with scratch_folder() as scratch:
        with Link(machine, "runner", recipe.board.timeout_seconds) as runner:
            announce("Timing the model")
            found = runner.call("survey", device=device)
            survey.check_ready(found, machine.name, None)
            with _running_the_model(), survey.naming_the_software(found):
                load_model(runner, models, device, graph)
                latency = _timed(runner, recipe.board.runs, provenance)
                heat = [runner.call("heat")]
                answers = _answers(runner, subject, batch_size(graph, latency.p50.value), scratch / "answers")
                heat.append(runner.call("heat"))
                front_latency, tail_latency = (_time_on_cpu(runner, part) for part in (subject.built.front, tail))
        accuracy, parities, notices = isolated("Scoring the device's answers", _score, subject, answers, provenance)
    gates = (
        *accuracy_gates(accuracy, recipe.gates),
        parity.parity_gate(parities),
        latency_gate(latency, provenance, recipe.gates),
    )
    return DeviceRun(
        provenance=provenance,
        device=survey.device_name(found, on_cpu=provenance == "cpu"),
        latency=latency,
        front_latency=front_latency,
        tail_latency=tail_latency,
        clock=survey.clock(found),
        temperature=_hottest(heat, provenance),
        accuracy=accuracy,
        parity=parities,
        gates=tuple(gate for gate in gates if gate),
        notices=(*(survey.slowdowns(found, heat) if provenance == "edgetpu" else ()), *notices),
        versions=survey.versions(found),
    )


@contextmanager
def _running_the_model() -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        if error.remedy.startswith(tuple(REMEDIES[kind] for kind in _NO_CORAL)):
            raise
        raise DeviceRunError(error.cause, error.remedy) from error


def with_difference_traced(run: DeviceRun, machine: Machine, subject: DeviceModel) -> DeviceRun:
    """Trace a failed device parity gate to an operator. This compiles several times, so a deploy leaves it out."""
    if run.provenance != "edgetpu" or not any(gate.name == "parity" and gate.status == "failed" for gate in run.gates):
        return run
    board = subject.recipe.board

    def on_device(model: bytes, source: Graph, feeds: list[Feed]) -> list[Feed]:
        with Link(machine, "runner", board.timeout_seconds) as runner:
            load_model(runner, [model], (board.device or "").partition(",")[0], source)
            return [tuple(runner.call("run", feeds=[feed])[0]) for feed in feeds]

    feeds = list(islice(subject.feeds(), miscompilation.SAMPLES))
    finding = miscompilation.trace_difference(read_graph(subject.built.model), feeds, on_device, subject.recipe)
    return run.model_copy(update={"notices": (*run.notices, finding)})


def load_model(runner: Link, models: Sequence[str | bytes], device: str, graph: Graph) -> None:
    runner.call(
        "load",
        files=models,
        device=device,
        inputs=[tensor.name for tensor in graph.inputs],
        outputs=[tensor.name for tensor in graph.outputs],
        patience=sum(map(len, models)) // _BYTES_PER_SECOND,
    )


def _timed(runner: Link, runs: int, provenance: Provenance) -> Latency:
    times = runner.call("time", runs=runs, seconds=_TIMING_SECONDS, patience=_TIMING_SECONDS)
    figures = {
        name: Figure(value=round(times[name], 4), unit="ms", provenance=provenance)
        for name in ("first", "p50", "p90", "p99")
    }
    return Latency(runs=times["runs"], **figures)


def _answers(runner: Link, subject: DeviceModel, size: int, file: Path) -> DeviceAnswers:
    """A streaming model runs one sample at a time, since each needs the answer to the one before."""
    latest: deque[Feed] = deque(maxlen=1)
    size = 1 if subject.dataset and subject.dataset.evaluation and subject.dataset.evaluation.state else size
    feeds = subject.feeds(iter(latest.pop, None))
    return collect_answers(runner, feeds, subject.sample_count or _RANDOM_SAMPLES, size, file, latest.append)


def _time_on_cpu(runner: Link, part: str | bytes | None) -> Latency | None:
    """Times a front or a tail, which also proves that the device's own interpreter loads it."""
    if not part:
        return None
    runner.call("load", files=[part], device="cpu")
    return _timed(runner, _HOST_RUNS, "cpu")


def _hottest(heat: Sequence[Mapping[str, Any]], provenance: Provenance) -> Figure | None:
    readings = [reading[provenance] for reading in heat if reading[provenance] is not None]
    return Figure(value=max(readings), unit="°C", provenance=provenance) if readings else None


def _score(
    subject: DeviceModel, answers: DeviceAnswers, provenance: Provenance
) -> tuple[Accuracy | None, tuple[Parity, ...], tuple[Notice, ...]]:
    announce("Comparing with the CPU")
    feeds, limit = islice(subject.feeds(iter(answers)), parity.SAMPLES), subject.recipe.gates.max_parity_steps
    parities = parity.measure_parity(subject.built.model, feeds, answers, provenance, limit)
    if not (subject.dataset and subject.sample_count):
        message = "No evaluation samples were used: accuracy is not checked, and device parity only on noise."
        remedy = "Leave out --skip-accuracy." if subject.recipe.board.skip_accuracy else "Give samples with --eval."
        return None, parities, (Notice(code="no_device_samples", message=message, remedy=remedy),)
    evaluation = evaluate(subject.built, subject.reference, subject.dataset, subject.recipe, answers, provenance)
    return evaluation.accuracy, parities, tuple(evaluation.notices)
