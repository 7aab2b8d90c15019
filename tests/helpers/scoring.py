"""Models whose answers a test dictates: they hand their input on, so the samples are the outputs."""

import numpy as np

from edgetpu_pipeline.evaluate.accuracy import evaluate
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import Builder, Quantization, Tensor, write_graph
from tests.helpers.datasets import opened, recipe_of


def echo_model(shape, ending=None, span=None):
    """Gives its input, or `ending` of it. With a `span`, the output is uint8 over that range."""
    builder, x = Builder(), Tensor("x", shape)
    y = (
        builder.reshape(x, shape)
        if ending is None
        else builder.unary(ending, x, **({"beta": 1.0} if ending == "SOFTMAX" else {}))
    )
    if span:
        y = builder.unary("QUANTIZE", y, Tensor("y", shape, "uint8", Quantization.covering(*span, "uint8")))
    return builder.graph([x], [y])


def scored(tmp_path, values, labels=None, answers=None, ending=None, span=None, **keys):
    """The reference gives `values`. The built model gives `answers`, or else the same, quantized over `span`."""
    values = np.asarray(values, np.float32)
    shape = (1, *values.shape[1:])
    np.savez(tmp_path / "set.npz", x=values, **({} if labels is None else {"labels": labels}))
    keys = {"eval": tmp_path / "set.npz", "preprocess__arrays": "values", **keys}
    reference = echo_model(shape, ending)
    built = Built(write_graph(echo_model(shape, ending, span)))
    runner = None if answers is None else replaying(np.asarray(answers, np.float32))
    return evaluate(built, reference, opened(tmp_path, reference, **keys), recipe_of(**keys), runner)


def replaying(answers):
    return lambda feeds: ((answer[np.newaxis],) for _, answer in zip(feeds, answers, strict=True))


def figures(evaluation):
    """Each metric's value for the reference and for the built model."""
    return {m.name: (m.reference and m.reference.value, m.built.value) for m in evaluation.accuracy.metrics}
