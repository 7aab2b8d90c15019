"""Gets the last node of a TensorFlow 1 SSD graph past the converter, whose session has no kernel for it.

It is restated as TensorFlow 2 exports it: an empty function, marked as implementing the operation. The converter
puts TFLite's own operator in the place of such a function.
"""

from typing import Any

from tensorflow.core.framework import types_pb2

OPERATION = "TFLite_Detection_PostProcess"
RESULTS = ("boxes", "classes", "scores", "count")
_ARGUMENTS = ("box_encodings", "class_predictions", "anchors")


def restate_as_function(graph_def: Any, node: Any) -> None:
    function = graph_def.library.function.add()
    function.signature.name = f"postprocess_{len(graph_def.library.function)}"
    marker = function.attr["_implements"].func
    marker.name = OPERATION
    marker.attr["use_regular_nms"].b = False  # Early exports leave it out.
    for key, value in node.attr.items():
        if not key.startswith("_"):
            marker.attr[key].CopyFrom(value)
    for name in _ARGUMENTS:
        function.signature.input_arg.add(name=name, type=types_pb2.DT_FLOAT)
    for name in RESULTS:
        function.signature.output_arg.add(name=name, type=types_pb2.DT_FLOAT)
        stand_in = function.node_def.add(name=f"{OPERATION}/{name}", op="Const")
        stand_in.attr["dtype"].type = stand_in.attr["value"].tensor.dtype = types_pb2.DT_FLOAT
        function.ret[name] = f"{stand_in.name}:output:0"

    node.op = "PartitionedCall"
    node.ClearField("attr")
    node.attr["f"].func.name = function.signature.name
    node.attr["Tin"].list.type.extend(argument.type for argument in function.signature.input_arg)
    node.attr["Tout"].list.type.extend(result.type for result in function.signature.output_arg)
