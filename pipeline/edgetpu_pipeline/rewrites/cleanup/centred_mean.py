"""The mean of values whose mean was taken off is zero. Keras 3 computes it anyway, in each layer norm and group norm.

    MEAN(SUB(x, MEAN(x)))  ->   0

In float it is rounding noise, and a scale that is calibrated on such noise breaks the kernels that read it.
"""

import numpy as np

from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.rewrites.axes import reduced_axes
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("centred-mean", "The mean of centred values is zero.", ["MEAN"])
def centred_mean(op: Operator, graph: Draft) -> Edit | None:
    centring = graph.producer(op.input(0), "SUB")
    mean = centring and graph.producer(centring.input(1), "MEAN")
    if not (centring and mean and mean.input(0) is centring.input(0) and centring.activation == "NONE"):
        return None
    same_axes = mean.options["keep_dims"] and reduced_axes(op) and reduced_axes(op) == reduced_axes(mean)
    if not same_axes or op.output in graph.outputs:
        return None
    return Edit(op).forward(op.output, op.output.but(data=op.output.stored(np.zeros(op.output.shape))))
