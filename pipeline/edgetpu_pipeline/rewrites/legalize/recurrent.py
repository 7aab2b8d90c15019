"""A short recurrent layer is unrolled, into dense layers and arithmetic for each step.

    UNIDIRECTIONAL_SEQUENCE_LSTM(x of 1 x steps x features)
        ->   for each gate, a 1x1 CONV_2D(x), for all steps at once
             for each step and gate, ADD(its slice of that, CONV_2D(h)), then LOGISTIC, TANH, MUL and ADD
             CONCATENATION(h of each step)

The state starts at zero for each sample. A quantized layer stays as it is, since the fused form maps.
"""

from collections.abc import Iterator, Sequence

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.graph.kinds import CLAMPS
from edgetpu_pipeline.graph.layers import LSTM_BIASES, LSTM_INPUT_WEIGHTS, LSTM_STATE_WEIGHTS
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite

_MOST_STEPS = 128

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_PEEPHOLES_PROJECTION_AND_NORMS = (9, 10, 11, 16, 17, 20, 21, 22, 23)


class _Gate:
    """One affine function of a step's input and the last state."""

    def __init__(self, op: Operator, steps: Tensor, positions: Sequence[int], new: Edit) -> None:
        input_weights, self._state_weights, bias = (op.input(position).values for position in positions)
        self._new = new
        self._from_inputs = new.conv(steps, input_weights[:, None, None, :], bias)

    def at(self, step: int, state: Tensor | None) -> Tensor:
        own = self._new.slice(self._from_inputs, 2, step, step + 1)
        if state is None:
            return own
        return self._new.binary("ADD", own, self._new.conv(state, self._state_weights[:, None, None, :]))


@rewrite("recurrent", "Unrolled, a short recurrent layer is plain arithmetic.", [LSTM, "UNIDIRECTIONAL_SEQUENCE_RNN"])
def recurrent(op: Operator, graph: Draft) -> Edit | None:
    x = op.input(0)
    batch, length = x.shape[1::-1] if op.options["time_major"] else x.shape[:2]
    if x.dtype != "float32" or batch != 1 or length > _MOST_STEPS or not is_plain(op, graph):
        return None
    new = Edit(op)
    steps = new.shaped(x, (1, 1, length, x.shape[2]))
    states = _lstm(op, steps, new) if op.kind == LSTM else _rnn(op, steps, new)
    return new.joined(list(states), 2, op.output)


def is_plain(op: Operator, graph: Draft) -> bool:
    if any(not tensor.is_variable or len(graph.consumers(tensor)) > 1 for tensor in op.computed_inputs[1:]):
        return False
    if op.kind != LSTM:
        return op.activation in ("NONE", "TANH", *CLAMPS)
    has_extras = any(op.optional_input(position) for position in _PEEPHOLES_PROJECTION_AND_NORMS)
    has_all_gates = op.inputs[LSTM_INPUT_WEIGHTS[0]] is not None
    return has_all_gates and not has_extras and op.activation in ("TANH", *CLAMPS)


def _rnn(op: Operator, steps: Tensor, new: Edit) -> Iterator[Tensor]:
    gate, state = _Gate(op, steps, (1, 2, 3), new), None
    for step in range(steps.shape[2]):
        state = gate.at(step, state)
        state = state if op.activation == "NONE" else new.unary(op.activation, state)
        yield state


def _lstm(op: Operator, steps: Tensor, new: Edit) -> Iterator[Tensor]:
    gates = [_Gate(op, steps, at, new) for at in zip(LSTM_INPUT_WEIGHTS, LSTM_STATE_WEIGHTS, LSTM_BIASES, strict=True)]
    functions = ("LOGISTIC", "LOGISTIC", op.activation, "LOGISTIC")
    limit = op.options["cell_clip"]
    state: Tensor | None = None
    cell: Tensor | None = None
    for step in range(steps.shape[2]):
        admit, keep, news, show = (new.unary(f, gate.at(step, state)) for f, gate in zip(functions, gates, strict=True))
        admitted = new.binary("MUL", admit, news)
        cell = admitted if cell is None else new.binary("ADD", new.binary("MUL", keep, cell), admitted)
        # Under TANH the cell grows by at most 1 in each step.
        if limit and (op.activation != "TANH" or step + 1 > limit):
            cell = new.scaled(new.binary("MUL", cell, 1 / limit, activation="RELU_N1_TO_1"), limit)
        state = new.binary("MUL", show, new.unary(op.activation, cell))
        yield state
