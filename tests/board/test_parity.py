"""Parity catches gross faults, and lets through what CPU kernels differ by among themselves."""

import numpy as np
import pytest

from edgetpu_pipeline.board import parity
from edgetpu_pipeline.board.answers import BATCH_BYTES, batch_size
from edgetpu_pipeline.graph import Builder, Graph, Quantization, Tensor, write_graph

VALUES = Tensor("values", (1, 500), "uint8", Quantization.of(0.1))
FEEDS = [(np.random.default_rng(seed).integers(20, 200, (1, 500), np.uint8),) for seed in range(4)]


def identity():
    builder = Builder("same")
    return write_graph(builder.graph([VALUES], [builder.reshape(VALUES, VALUES.shape)]))


def status(change, limit=None):
    answers = [(change(values),) for (values,) in FEEDS]
    return parity.parity_gate(parity.measure_parity(identity(), FEEDS, answers, "edgetpu", limit)).status


def one_value_off(values):
    return np.where(np.arange(500) == 7, values + 50, values)


@pytest.mark.parametrize(
    ("change", "limit", "expected"),
    [
        (lambda values: values + 8, None, "passed"),
        (lambda values: values + 9, None, "failed"),
        (one_value_off, None, "failed"),
        (np.zeros_like, None, "failed"),
        (lambda values: values + 9, 10, "passed"),
        (np.zeros_like, 255, "not_checked"),
    ],
)
def test_the_floor_and_an_override(change, limit, expected):
    assert status(change, limit) == expected


def test_the_bound_grows_with_the_spread_between_cpu_kernels(monkeypatch):
    offsets = {"builtin": 0, "xnnpack": 10}
    monkeypatch.setattr(parity, "Interpreter", lambda _, kernels: lambda feed: (feed[0] + offsets[kernels],))
    assert (status(lambda values: values + 30), status(lambda values: values + 31)) == ("passed", "failed")


def test_a_few_flipped_choices_of_an_arg_max_are_no_gross_fault():
    classes = np.arange(1000, dtype=np.int32) % 20
    tensor, flipped = Tensor("classes", (1000,), "int32"), np.where(np.arange(1000) < 10, 19, classes)
    assert parity._steps(tensor, classes, flipped, ranked=False) < parity.FLOOR_STEPS
    assert parity._steps(tensor, classes, np.zeros_like(classes), ranked=False) > parity.FLOOR_STEPS


def test_batches_are_bounded_by_memory_and_by_time():
    frame = Tensor("frame", (1, 512, 512, 3), "uint8")
    assert 0 < batch_size(Graph((frame,), (frame,), ()), 1) * 2 * frame.size <= BATCH_BYTES
    assert batch_size(Graph((VALUES,), (VALUES,), ()), 5000) == 1
