"""A .tflite file that is to be scored: whose it is, its front and tail, and how it lines up with a source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from edgetpu_pipeline.data.inputs import plain_name
from edgetpu_pipeline.edgetpu.compiler.compiled import is_compiled
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import Graph, Tensor, load_graph, read_graph, write_graph
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.rewrites.front.join import inline_front
from edgetpu_pipeline.rewrites.tail.join import inline_tail
from edgetpu_pipeline.support.files import read_bytes, sha256

OUR_MARK = "edgetpu-pipeline"  # How the description of a model that we built begins.


@dataclass(frozen=True)
class ModelFile:
    """`report` is that of the build that wrote this very file, if it lies beside it."""

    path: Path
    body: Graph
    tail: Graph | None = None
    tail_path: Path | None = None
    report: Report | None = None
    front: Graph | None = None
    front_path: Path | None = None

    @classmethod
    def open(cls, path: Path) -> "ModelFile":
        content = read_bytes(path)
        body = read_graph(content, str(path))
        if is_compiled(body):
            raise InputError(
                f"{path} is compiled for the Edge TPU, and cannot run on a CPU.",
                "Score it on a Coral with `benchmark`, or give the NAME_quant.tflite that it was compiled from.",
            )
        report = _report_beside(path, sha256(content))
        return cls(path, body, *_part_beside(path, body, "tail"), report, *_part_beside(path, body, "front"))

    @property
    def is_ours(self) -> bool:
        return self.report is not None or self.body.envelope.description.startswith(OUR_MARK)

    @property
    def whole(self) -> Graph:
        whole = inline_tail(self.body, self.tail) if self.tail else self.body
        return inline_front(self.front, whole) if self.front else whole

    def as_built(self, source: Graph | None, boxes: BoxDecoder | None, takes_pixels: bool) -> Built:
        """With its inputs and outputs in the source's order, which other converters do not keep."""
        lined_up = self
        transposed: tuple[int, ...] = ()
        if source:
            final = self.tail or self.body
            final = final.but(outputs=self._matched(final, final.outputs, source, source.outputs, "outputs"))
            body = self.body if self.tail else final
            first = self.front or body
            first = first.but(inputs=self._matched(first, first.inputs, source, source.inputs, "inputs"))
            body = body if self.front else first
            lined_up = replace(self, body=body, tail=self.tail and final, front=self.front and first)
            pairs = enumerate(zip(final.outputs, source.outputs, strict=True))
            transposed = tuple(n for n, (own, its) in pairs if own.shape != its.shape and _is_transposed(own, its))
        if source and self.report:  # Shapes cannot show that an output with equal sides was transposed.
            transposed = self.report.interface.transposed_outputs
        front, tail = (write_graph(part) if part else None for part in (lined_up.front, lined_up.tail))
        return Built(write_graph(lined_up.body), tail, transposed, boxes, takes_pixels, front)

    def _matched(
        self, graph: Graph, own: Sequence[Tensor], source: Graph, wanted: Sequence[Tensor], side: str
    ) -> tuple[Tensor, ...]:
        """By name where the shapes allow a choice, and else in the order given."""
        left, matched = list(own), []
        for tensor in wanted:
            fitting = [each for each in left if _may_be(each, tensor)]
            named = [e for e in fitting if plain_name(graph.public_name(e)) == plain_name(source.public_name(tensor))]
            if fitting:
                matched.append((named or fitting)[0])
                left.remove(matched[-1])
        if left or len(matched) < len(wanted):
            raise InputError(
                f"The {side} of {self.path.name} are {[t.shape for t in own]}, but the source's are "
                f"{[t.shape for t in wanted]}.",
                "Compare a file with the source that it was made from, and keep any front and tail beside it.",
            )
        return tuple(matched)


def _may_be(own: Tensor, source: Tensor) -> bool:
    """A file does not state the shapes that SSD's post-processing gives."""
    same_sizes = [size for size in own.shape if size != 1] == [size for size in source.shape if size != 1]
    return same_sizes or not own.shape or _is_transposed(own, source)


def _is_transposed(own: Tensor, source: Tensor) -> bool:
    return source.rank == 4 and own.shape == tuple(source.shape[axis] for axis in (0, 2, 3, 1))


def _part_beside(path: Path, body: Graph, role: Literal["front", "tail"]) -> tuple[Graph | None, Path | None]:
    file = path.with_name(f"{path.stem.removesuffix('_quant')}_{role}.tflite")
    if not file.is_file():
        return None, None
    part = load_graph(file)
    given, taken = (part.outputs, body.inputs) if role == "front" else (body.outputs, part.inputs)
    if [(t.shape, t.dtype) for t in given] == [(t.shape, t.dtype) for t in taken] and _is_built(path, body, role):
        return part, file
    if path.stem.endswith("_quant"):
        fault = "give the inputs" if role == "front" else "take the outputs"
        raise InputError(f"{file} does not {fault} of {path.name}.", "They are from different builds.")
    return None, None  # This is the source, which lies beside what was built from it.


def _is_built(path: Path, body: Graph, role: str) -> bool:
    """A source that lies beside its build may well have inputs like the front's outputs."""
    return role == "tail" or path.stem.endswith("_quant") or body.envelope.description.startswith(OUR_MARK)


def _report_beside(path: Path, digest: str) -> Report | None:
    try:
        report = Report.load(path.parent)
    except InputError:
        return None
    return report if any(file.sha256 == digest for file in report.files_of("quantized")) else None
