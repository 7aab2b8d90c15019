"""Writes small QDQ models by hand, and takes a quantized ONNX model through the rung that keeps its scales."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgetpu_pipeline.consumers.base import Consumer, Subject
from edgetpu_pipeline.data.feeds import Feeds, ModelInputs
from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.onnx.runtime import run_onnx
from edgetpu_pipeline.importers.onnx.source import source_from_onnx
from edgetpu_pipeline.recipe.model import OutputSection
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.stages.lower import PREQUANTIZED, run_passes
from edgetpu_pipeline.stages.state import Context, LoweredModel
from tests.helpers.old_runtimes import run_on
from tests.helpers.samples import samples_of


class Net:
    """Values are names. `dtype` is that of the activations, whose zero points are given as in uint8."""

    def __init__(self, dtype="uint8", opset=21):
        self.dtype, self.opset = dtype, opset
        self.nodes, self.inputs, self.constants = [], [], []
        self.random = np.random.default_rng(0)

    def input(self, *shape, dtype="float32"):
        name = f"input_{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def constant(self, values, dtype="float32"):
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, kind, *inputs, name=None, **attributes):
        name = name or f"{kind.lower()}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def grid(self, scale, zero_point=128, dtype=None):
        dtype = dtype or self.dtype
        return self.constant(scale), self.constant(np.subtract(zero_point, 128 * (dtype == "int8")), dtype)

    def rounded(self, x, scale, zero_point=128, dtype=None, **attributes):
        grid = self.grid(scale, zero_point, dtype)
        return self("DequantizeLinear", self("QuantizeLinear", x, *grid, **attributes), *grid, **attributes)

    def source(self, *shape, scale=0.02, zero_point=120):
        return self.rounded(self.input(*shape), scale, zero_point)

    def stored(self, steps, scales, zero_points=0, dtype="int8", **attributes):
        zero_points = self.constant(np.broadcast_to(zero_points, np.shape(scales)), dtype)
        return self("DequantizeLinear", self.constant(steps, dtype), scales, zero_points, **attributes)

    def weights(self, shape, scheme="per-channel", axis=0, input_scale=0.02):
        """Weights and an int32 bias. The scheme is per-channel, per-tensor, asymmetric or per-channel asymmetric."""
        channels = shape[axis]
        scales = self.random.uniform(0.5, 1, channels if "channel" in scheme else ()).astype(np.float32)
        scales /= np.float32(74 * np.sqrt(np.prod(shape) / channels))
        steps = self.random.integers(-128, 128, shape)
        if "asymmetric" in scheme:
            weights = self.stored(steps + 128, scales, self.random.integers(110, 127, scales.shape), "uint8", axis=axis)
        else:
            weights = self.stored(steps, scales, axis=axis)
        bias = self.random.integers(-4000, 4000, channels)
        return weights, self.stored(bias, scales * np.float32(input_scale), dtype="int32", axis=0)

    def conv(self, x, inputs, outputs, kernel=3, scheme="per-channel", input_scale=0.02, **attributes):
        shape = (outputs, inputs // attributes.get("group", 1), kernel, kernel)
        attributes.setdefault("pads", [kernel // 2] * 4)
        return self("Conv", x, *self.weights(shape, scheme, input_scale=input_scale), **attributes)

    def floats(self, *shape):
        return self.constant(self.random.normal(0, 1 / np.sqrt(np.prod(shape[1:])), shape))

    def model(self, *outputs):
        ends = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, ends, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def image(shape, name="input_0", **preprocessing):
    """A channels-first image input."""
    _, channels, height, width = shape
    settings = Preprocessing(height=height, width=width, channels=channels, **preprocessing)
    return InputSpec(name, (1, height, width, channels), settings, channels_first=True, declared=True)


def _plain_input(x, as_it_is):
    """A feature map comes in NHWC, as an image does."""
    is_turned = x.rank == 4 and not as_it_is
    return InputSpec(x.name, tuple(np.take(x.shape, (0, 2, 3, 1))) if is_turned else x.shape, None, is_turned)


def _drawn(inputs, count, seed):
    random = np.random.default_rng(seed)

    def draw(spec):
        if spec.image:
            return random.integers(0, 256, spec.shape, np.uint8)
        return random.standard_normal(spec.shape, np.float32)

    return samples_of(inputs, [list(map(draw, inputs)) for _ in range(count)])


def job_for(graph, inputs=None, *, calibrate=False, as_they_are=True, **output):
    """Where `inputs` has no entry, the input takes plain values."""
    stated = zip(graph.inputs, inputs or [None] * len(graph.inputs), strict=True)
    inputs = tuple(spec or _plain_input(x, as_they_are) for x, spec in stated)
    consumer = Consumer(Subject("net", inputs, ()), OutputSection(**output))
    return inputs, Context(_drawn(inputs, 24, seed=2) if calibrate else None, Target(), consumer, "fast")


def from_quantized(graph, job):
    return run_passes(PREQUANTIZED, LoweredModel(graph, job[0]), job[1])


class Kept:
    """A model with the source's scales, and samples to try it on. With `calibrate`, the build gets others."""

    def __init__(self, model, inputs=None, *, format="onnx", count=4, as_they_are=False, **options):
        self.model, self.source = model, source_from_onnx(model, SourceSection(), format)
        job = job_for(self.source.graph, inputs, as_they_are=as_they_are, **options)
        self.inputs, self.samples = job[0], _drawn(job[0], count, seed=1)
        self.built = from_quantized(self.source.graph, job)
        self.body = self.built.body

    @property
    def kinds(self):
        return [op.kind for op in self.body.operators]

    @property
    def notices(self):
        return {notice.code: notice for notice in (*self.source.notices, *self.built.notices)}

    @property
    def is_exact(self):
        return all(rewrite.exact for rewrite in self.built.rewrites)

    @property
    def is_wholly_mapped(self):
        return self.is_body_mapped and not self.built.tail

    @property
    def is_body_mapped(self):
        return not (self.built.problems or predict(self.body, Target()).cpu_op_indices)

    def source_feeds(self):
        return list(Feeds(self.samples, ModelInputs(self.inputs, self.source.reference.inputs)))

    def differences(self, runtime="2.5", wanted=None):
        """From onnxruntime's answers, or from `wanted`, in steps of our outputs. `runtime` may name today's kernels."""
        wanted = wanted or run_onnx(self.model, SourceSection(), self.source_feeds())
        feeds = list(Feeds(self.samples, ModelInputs(self.inputs, self.body.inputs, takes_pixels=True)))
        given = run_on(runtime, self.body, feeds) if runtime[0] == "2" else map(Interpreter(self.body, runtime), feeds)
        found = []
        for theirs, ours in zip(wanted, given, strict=True):
            for at, (y, stored) in enumerate(zip(self.body.outputs, ours, strict=True)):
                values = np.moveaxis(y.real(stored), -1, 1) if at in self.built.transposed_outputs else y.real(stored)
                right = self.source.reference.outputs[at].real(theirs[at])
                found.append((np.abs(values - right.reshape(values.shape)) / y.quantization.scale).ravel())
        return np.concatenate(found).round(2)
