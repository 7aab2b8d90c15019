"""LSTM, GRU and RNN, unrolled. The products with the input are made for all steps at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.loops import MAX_STEPS
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.handlers import handles
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError

_ACTIVATIONS = {"Sigmoid": "LOGISTIC", "Tanh": "TANH", "Relu": "RELU"}


class _Gate(NamedTuple):
    """`fed` is what the input adds at this step. The rest is for the state."""

    fed: Tensor
    weights: np.ndarray
    bias: np.ndarray

    def recalled(self, state: Tensor, new: Emitter) -> Tensor:
        return new.dense(state, self.weights, self.bias)

    def of(self, state: Tensor, activation: str, new: Emitter) -> Tensor:
        return new.unary(activation, new.binary("ADD", self.fed, self.recalled(state, new)))


def _rnn_step(gates: list[_Gate], states: list[Tensor], kinds: list[str], node: Node, new: Emitter) -> list[Tensor]:
    return [gates[0].of(states[0], kinds[0], new)]


def _gru_step(gates: list[_Gate], states: list[Tensor], kinds: list[str], node: Node, new: Emitter) -> list[Tensor]:
    (hidden,), last = states, gates[2]
    update, reset = (gate.of(hidden, kinds[0], new) for gate in gates[:2])
    if node.get("linear_before_reset"):
        recalled = new.binary("MUL", reset, last.recalled(hidden, new))
        candidate = new.unary(kinds[1], new.binary("ADD", last.fed, recalled))
    else:
        candidate = last.of(new.binary("MUL", reset, hidden), kinds[1], new)
    return [new.binary("ADD", candidate, new.binary("MUL", update, new.binary("SUB", hidden, candidate)))]


def _lstm_step(gates: list[_Gate], states: list[Tensor], kinds: list[str], node: Node, new: Emitter) -> list[Tensor]:
    hidden, cell = states
    admit, emit, keep = (gate.of(hidden, kinds[0], new) for gate in gates[:3])
    admitted = new.binary("MUL", admit, gates[3].of(hidden, kinds[1], new))
    cell = new.binary("ADD", new.binary("MUL", keep, cell), admitted)
    return [new.binary("MUL", emit, new.unary(kinds[2], cell)), cell]


class _Cell(NamedTuple):
    step: Callable[[list[_Gate], list[Tensor], list[str], Node, Emitter], list[Tensor]]
    gates: int
    states: int
    activations: list[str]


_CELLS = {
    "RNN": _Cell(_rnn_step, 1, 1, ["Tanh"]),
    "GRU": _Cell(_gru_step, 3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": _Cell(_lstm_step, 4, 2, ["Sigmoid", "Tanh", "Tanh"]),
}


@handles(*_CELLS)
def recurrent(node: Node, new: Emitter) -> list[Tensor]:
    batch_first, directions = node.get("layout"), node.input(1).shape[0]
    if batch_first:
        swapped = [x and new.permuted(x, (1, 0, 2)) if at in (0, 5, 6) else x for at, x in enumerate(node.inputs)]
        node = node.but(inputs=tuple(swapped))
    _check(node)
    runs = [_run(node, direction, new) for direction in range(directions)]
    sequence, *states = (_stacked(parts, new) for parts in zip(*runs, strict=True))
    if batch_first:
        return [new.permuted(sequence, (2, 0, 1, 3)), *(new.permuted(state, (1, 0, 2)) for state in states)]
    return [sequence, *states]


def _check(node: Node) -> None:
    steps = node.input(0).shape[0]
    if steps > MAX_STEPS:
        raise UnsupportedError(f"has {steps} steps, and at most {MAX_STEPS} are unrolled")
    if set(node.listed("sequence_lens", 4)) - {steps}:
        raise UnsupportedError("has sequences of unequal lengths")
    if "clip" in node.attributes or node.get("input_forget") or any(node.listed("peepholes", 7)):
        raise UnsupportedError("has peepholes, clip or input_forget")
    if unknown := sorted(set(node.get("activations", ())) - _ACTIVATIONS.keys()):
        raise UnsupportedError(f"has the activation {unknown[0]}")


def _run(node: Node, direction: int, new: Emitter) -> list[Tensor]:
    """The hidden state at each step, and then the last states, for one direction."""
    x, cell = node.input(0), _CELLS[node.kind]
    steps, batch, _ = x.shape
    weights, recurrences = (np.split(node.constant(at, "weights")[direction], cell.gates) for at in (1, 2))
    units = len(weights[0])
    bias = node.constant(3, "bias")[direction] if node.optional(3) else np.zeros(2 * cell.gates * units)
    biases, state_biases = bias.reshape(2, cell.gates, units)
    fed = [new.shaped(new.dense(x, *pair), (1, steps, batch, units)) for pair in zip(weights, biases, strict=True)]
    names = node.get("activations", cell.activations * 2)[direction * len(cell.activations) :]
    states = [_first_state(node.optional(5 + at), direction, (batch, units), new) for at in range(cell.states)]
    hidden = {}
    for step in range(steps)[:: -1 if direction or node.get("direction") == "reverse" else 1]:
        now = [new.shaped(new.sliced(each, 1, range(step, step + 1)), (batch, units)) for each in fed]
        gates = list(map(_Gate, now, recurrences, state_biases))
        states = cell.step(gates, states, [_ACTIVATIONS[name] for name in names], node, new)
        hidden[step] = states[0]
    return [_stacked([hidden[step] for step in range(steps)], new), *states]


def _first_state(given: Tensor | None, direction: int, shape: tuple[int, int], new: Emitter) -> Tensor:
    if given is None:
        return new.constant(np.zeros(shape))
    return new.shaped(new.sliced(given, 0, range(direction, direction + 1)), shape)


def _stacked(parts: Sequence[Tensor], new: Emitter) -> Tensor:
    """Along a new axis before the last two. They are joined at rank 4 with a batch of 1, which maps."""
    *outer, batch, units = parts[0].shape
    maps = [new.shaped(part, (1, part.size // (batch * units), batch, units)) for part in parts]
    return new.shaped(new.joined(maps, 2), (*outer, len(parts), batch, units))
