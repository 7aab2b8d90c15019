import numpy as np
import pytest

from edgetpu_pipeline.graph import Builder, Tensor, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter


@pytest.mark.parametrize("kernels", ["xnnpack", "builtin", "reference"])
@pytest.mark.parametrize("form", [write_graph, lambda graph: graph], ids=["bytes", "graph"])
def test_work_in_place_after_a_reshape_does_not_spoil_a_tensor_that_is_read_later(kernels, form):
    build, x = Builder(), Tensor("x", (1, 4, 6))
    bent = build.unary("TANH", x)
    shared = build.emit("MUL", [bent, build.constant(2.0)], x.shape)
    scores = build.unary("SOFTMAX", build.reshape(shared, (4, 6)), beta=1.0)
    graph = build.graph([x], [build.unary("NEG", scores), build.unary("NEG", shared)])
    values = np.random.default_rng(0).normal(size=x.shape).astype(np.float32)
    _, later = Interpreter(form(graph), kernels)([values])
    np.testing.assert_allclose(later, -2 * np.tanh(values), atol=1e-5)
