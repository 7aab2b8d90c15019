"""An ONNX model, float or quantized, as a Source."""

from collections.abc import Iterator

import onnx

from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.graph.qparams import is_8_bit
from edgetpu_pipeline.importers.onnx.convert import convert_onnx
from edgetpu_pipeline.importers.onnx.quantized.operators import DYNAMIC
from edgetpu_pipeline.importers.onnx.quantized.passes import (
    has_unsupported_qparams,
    in_one_type,
    with_hidden_relus,
    with_input_qparams,
    with_plain_constants,
    with_unsupported_rounding_in_float,
    with_usable_qparams,
    without_unsupported_rounding,
)
from edgetpu_pipeline.importers.pixel_casts import without_input_casts
from edgetpu_pipeline.importers.source import Format, Source
from edgetpu_pipeline.importers.suppression import suppression_notice
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.wording import counted, few


def source_from_onnx(model: onnx.ModelProto, section: SourceSection, format: Format) -> Source:
    """Both graphs of a quantized source compute in float, between a QUANTIZE and a DEQUANTIZE wherever it rounds.

    Only `reference` can be run. `graph` has the qparams of the weights and the int32 biases, for `fuse_qdq`.
    """
    graph = without_input_casts(with_input_qparams(convert_onnx(model, section)))
    notices = tuple(_notices(model, graph))
    if not section.outputs and set(map(graph.public_name, graph.outputs)) != {y.name for y in model.graph.output}:
        notices += (suppression_notice(graph),)
    if format == "onnx" and model.producer_name != "pytorch":  # PyTorch spells out every ReLU.
        graph = with_hidden_relus(graph)
    reference = with_plain_constants(with_unsupported_rounding_in_float(graph))
    graph = without_unsupported_rounding(graph)
    if not _rounds_to_8_bits(graph):
        return Source(with_plain_constants(graph), reference, format, quantized=False, notices=notices)
    return Source(in_one_type(with_usable_qparams(graph)), reference, format, quantized=True, notices=notices)


def _rounds_to_8_bits(graph: Graph) -> bool:
    return any(is_8_bit(tensor) and not tensor.is_constant for tensor in graph.tensors)


def _notices(model: onnx.ModelProto, graph: Graph) -> Iterator[Notice]:
    if any(node.op_type in DYNAMIC for node in model.graph.node):
        yield Notice(
            code="dynamic_quantization",
            message="The model finds scales for its activations as it runs, and the Edge TPU needs them in advance. "
            "They are calibrated, as for a float model with these weights.",
            remedy="The float model that it was made from has finer weights, and is the better source.",
            level="info",
        )
    if unsupported := [op for op in graph.operators if op.kind == "QUANTIZE" and has_unsupported_qparams(op.output)]:
        yield Notice(
            code="grids_not_kept",
            message=f"The model rounds {counted(len(unsupported), 'activation')} to other than 8 bits, or with a "
            f"scale for each channel ({few(op.origin for op in unsupported)}). "
            "The Edge TPU supports neither, so those are calibrated in 8 bits.",
            remedy="To choose those scales yourself, quantize the activations to 8 bits, with one scale for each.",
        )
