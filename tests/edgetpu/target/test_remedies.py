"""After a build, no remedy advises what the build has tried."""

import pytest

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.remedies import after_a_build
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Graph
from tests.edgetpu.target.test_rules import REFUSED, UNKNOWN

_CASES = [*REFUSED, *((rule, operator, 16) for rule, operator in UNKNOWN)]


@pytest.mark.parametrize(("rule", "operator", "compiler"), _CASES, ids=[case[0] for case in _CASES])
def test_a_built_model_gets_a_remedy_that_is_left_to_the_user(rule, operator, compiler):
    graph = Graph(operator.computed_inputs, operator.outputs, (operator,))
    (placed,) = after_a_build(predict(graph, Target(compiler or 16), as_quantized=compiler is None)).operators
    assert placed.rule == rule
    assert placed.remedy or placed.expected_on_cpu
    assert not [words for words in ("build", "batch of 1", "quantize the") if words in placed.remedy.lower()]
