"""Runs an ONNX model in onnxruntime. This is native code: on a user's model, use it inside `isolation.isolated`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from edgetpu_pipeline.errors import ToolError
from edgetpu_pipeline.graph.interpreter import usable_cores
from edgetpu_pipeline.importers.onnx.constants import constant
from edgetpu_pipeline.importers.onnx.interface import Part, names_read, select_part
from edgetpu_pipeline.recipe.source import SourceSection

_FIRST_IR_WITH_PLAIN_WEIGHTS = 4  # Before it, weights had to be listed among the inputs.
_FATAL_ONLY = 4
_PROVIDERS = ("CPUExecutionProvider",)


def run_onnx(
    model: onnx.ModelProto, section: SourceSection, feeds: Iterable[Sequence[np.ndarray]]
) -> list[tuple[np.ndarray, ...]]:
    """The outputs for each feed. Both are as in the graph that `convert_onnx` gives."""
    part = select_part(model, section)
    types = {name: onnx.helper.tensor_dtype_to_np_dtype(code) for name, code in part.types.items()}
    session = _session(part)
    results = []
    for feed in feeds:
        named = {name: _as_type(values, dtype) for (name, dtype), values in zip(types.items(), feed, strict=True)}
        try:
            outputs = session.run(part.outputs, named)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise _runtime_error(error) from error
        results.append(tuple(constant("", values).values for values in outputs))
    return results


def _session(part: Part) -> Any:
    import onnxruntime

    content = _as_model(part).SerializeToString()
    optimized, as_written = onnxruntime.SessionOptions(), onnxruntime.SessionOptions()
    for options in (optimized, as_written):
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = usable_cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without VNNI, the fast int8 kernels saturate at 16 bits. The setting against that fails on some models.
    optimized.add_session_config_entry("session.x64quantprecision", "1")
    as_written.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with suppress(Exception):
        return onnxruntime.InferenceSession(content, optimized, _PROVIDERS, enable_fallback=False)
    try:
        return onnxruntime.InferenceSession(content, as_written, _PROVIDERS, enable_fallback=False)
    except Exception as error:
        raise _runtime_error(error) from error


def _as_model(part: Part) -> onnx.ModelProto:
    read = {*part.outputs, *(name for node in part.nodes for name in names_read(node))}
    graph = onnx.helper.make_graph(
        part.nodes,
        "part",
        [onnx.helper.make_tensor_value_info(name, part.types[name], shape) for name, shape in part.shapes.items()],
        [onnx.ValueInfoProto(name=name) for name in part.outputs],
        [tensor for tensor in part.model.graph.initializer if tensor.name in read],
    )
    opsets = part.model.opset_import
    # Exporters stamp the newest IR version that they know, which onnxruntime may not know yet.
    version = max(onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True), _FIRST_IR_WITH_PLAIN_WEIGHTS)
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=version, functions=part.model.functions)


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rounds = values.dtype.kind == "f" and dtype.kind in "iu"
    return np.asarray(np.rint(values) if rounds else values, dtype)


def _runtime_error(error: Exception) -> ToolError:
    return ToolError(
        f"onnxruntime cannot run the model: {' '.join(str(error).split())[:300]}",
        "Update onnxruntime, or export the model with an opset that it knows.",
    )
