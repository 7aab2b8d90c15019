"""pycoral's adapters. They run one file, copy raw pixels into it, and read its outputs by position."""

from dataclasses import dataclass

from edgetpu_pipeline.consumers.base import File, SsdConsumer
from edgetpu_pipeline.graph import Graph, Quantization
from edgetpu_pipeline.rewrites.region import maker
from edgetpu_pipeline.rewrites.tail.join import bind_tail, with_quantized_outputs

_EXAMPLE = '''\
"""Needs pycoral from Coral's own packages. The one on PyPI is an unrelated project."""

import sys

from PIL import Image
from pycoral.adapters import {adapters}
from pycoral.utils.edgetpu import make_interpreter

interpreter = make_interpreter({path!r})
interpreter.allocate_tensors()
image = Image.open(sys.argv[1]).convert({mode!r}).resize(({width}, {height}))
pixels = common.input_tensor(interpreter)
pixels.flat = bytearray(image.tobytes())
del pixels  # The interpreter will not run while its buffers are held.
interpreter.invoke()
print({reading})
'''
_READINGS = {
    "classify": "classify.get_classes(interpreter, top_k=5)",
    "detect": "detect.get_objects(interpreter, score_threshold=0.4)",
    "segment": "segment.get_output(interpreter)",
    "common": "common.output_tensor(interpreter, 0)",
}
_SMALLEST_MASK_SIDE = 8


@dataclass(frozen=True)
class Pycoral(SsdConsumer):
    title = "pycoral"
    input_types = ("uint8",)
    output_types = ("uint8",)  # Its segmentation adapter casts to uint8, which would wrap int8.
    numbers_labels = True

    @property
    def _adapter(self) -> str:
        if self.subject.boxes:
            return "detect"
        shape = self.subject.output_shapes[0]
        if len(shape) in (3, 4) and min(shape[1:3]) >= _SMALLEST_MASK_SIDE:
            return "segment"
        return "classify" if sum(size > 1 for size in shape) == 1 else "common"

    def _bound(self, tail: Graph, body: Graph) -> Graph:
        """The segmentation adapter would cut float scores down to whole numbers, so they become bytes again."""
        bound = bind_tail(tail, body)
        scores = bound.outputs[0]
        if self._adapter != "segment" or not scores.is_float or scores.rank != 4:
            return bound
        last = maker(scores, bound)
        while last and last.kind.startswith("RESIZE"):
            scores = last.input(0)
            last = maker(scores, bound)
        if last and last.kind in ("LOGISTIC", "SOFTMAX"):
            return with_quantized_outputs(bound, "uint8", {bound.outputs[0]: Quantization.of(1 / 255)})
        qparams = bound.inputs[0].quantization if last is None and len(bound.inputs) == 1 else None
        return with_quantized_outputs(bound, "uint8", {bound.outputs[0]: qparams} if qparams else {})

    def _files(self) -> tuple[File, ...]:
        image = self.subject.inputs[0].image
        if image is None:
            return super()._files()
        example = _EXAMPLE.format(
            adapters=", ".join(sorted({"common", self._adapter})),
            path=self.subject.compiled_name,
            mode="RGB" if image.channels == 3 else "L",
            width=image.width,
            height=image.height,
            reading=_READINGS[self._adapter],
        )
        return (*super()._files(), ("consumer", f"{self.subject.name}_pycoral.py", example.encode()))
