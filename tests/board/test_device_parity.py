"""Parity catches gross faults, and lets through what CPU kernels differ by among themselves."""

import numpy as np
import pytest

from edgetpu_pipeline.board import device_parity as parity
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


def test_where_cpu_kernels_flip_single_values_the_mean_decides(monkeypatch):
    def flipped(values):
        return np.where(np.arange(500) < 3, 255, values).astype(np.uint8)

    changes = {"builtin": np.copy, "xnnpack": flipped}
    monkeypatch.setattr(parity, "Interpreter", lambda _, kernels: lambda feed: (changes[kernels](feed[0]),))
    assert (status(flipped), status(np.zeros_like)) == ("passed", "failed")


def test_a_few_flipped_choices_of_an_arg_max_are_no_gross_fault():
    builder, scores = Builder("choose"), Tensor("scores", (1, 500, 4), "uint8", Quantization.of(0.1))
    classes = Tensor("classes", (1, 500), "int32")
    builder.emit("ARG_MAX", [scores, builder.constant(2, "int32")], classes.shape, classes, output_type="int32")
    model, feed = write_graph(builder.graph([scores], [classes])), np.tile(np.eye(4, dtype=np.uint8), (1, 125, 1))
    right = feed.argmax(axis=-1).astype(np.int32)
    for answer, expected in ((np.where(np.arange(500) < 5, 3, right), "passed"), (np.zeros_like(right), "failed")):
        assert (
            parity.parity_gate(parity.measure_parity(model, [(feed,)], [(answer,)], "edgetpu", None)).status == expected
        )


def test_batches_are_bounded_by_memory_and_by_time():
    frame = Tensor("frame", (1, 512, 512, 3), "uint8")
    assert 0 < batch_size(Graph((frame,), (frame,), ()), 1) * 2 * frame.size <= BATCH_BYTES
    assert batch_size(Graph((VALUES,), (VALUES,), ()), 5000) == 1
