"""Work is counted in function calls, which do not depend on the machine. Four times the graph may cost five."""

import cProfile

import numpy as np
import pytest

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Tensor
from edgetpu_pipeline.quantize.saturation import live_ranges
from edgetpu_pipeline.rewrites.passes import simplify

WEIGHTS = np.ones((4, 1, 1, 4))


def chain(block, count):
    build = Builder()
    x = image = Tensor("image", (1, 4, 4, 4))
    for number in range(count):
        build.origin = f"block_{number}"
        x = block(build, x)
    return build.graph([image], [x])


def mixer_block(build, x):
    """One layer works across the width and one across the channels, so no layout is free of transposes."""
    across = build.transpose(build.conv(build.transpose(x, (0, 1, 3, 2)), WEIGHTS), (0, 1, 3, 2))
    x = build.binary("ADD", x, across)
    return build.binary("ADD", x, build.conv(x, WEIGHTS))


def refused_branch(build, x):
    """Each is a cut of its own."""
    build.conv(build.unary("SIN", x), WEIGHTS)
    return x


def clamp(build, x):
    return build.unary("RELU", x)


def calls_in(work, graph):
    with cProfile.Profile() as profile:
        work(graph)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("work", "block", "count"),
    [
        (lambda graph: simplify(graph, Target()), mixer_block, 8),
        (lambda graph: predict(graph, Target(), as_quantized=True), refused_branch, 80),
        (lambda graph: live_ranges(graph, None, {}), clamp, 80),
    ],
    ids=["rewrites", "partition", "flat clipping"],
)
def test_work_grows_no_faster_than_the_graph(work, block, count):
    work(chain(block, 1))  # Whatever is done only once.
    assert calls_in(work, chain(block, 4 * count)) < 5 * calls_in(work, chain(block, count))
