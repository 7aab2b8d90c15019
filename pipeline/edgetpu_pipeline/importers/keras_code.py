"""Finds what in a Keras file would run more than arithmetic when it is loaded.

Keras calls any function of TensorFlow that a file names, with the file's own arguments. So what may be named is listed.
"""

import re
import sys
from typing import Any

KNOWN_PACKAGES = ("keras", "tf_keras", "tensorflow", "tensorflow_model_optimization")

_STORED_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
_PURE_NAMESPACE = re.compile(r"(__operators__|bitwise|dtypes|image|linalg|math|nn|quantization|random|signal)\.\w+")
_PURE_MODULE = re.compile(
    r"builtins|(tf_)?keras(\.src)?\.(activations|constraints|initializers|ops|regularizers)(\.\w+)*"
    r"|tensorflow\.python\.ops\.(gen_)?(array|clip|math|nn)_(ops|impl)"
)
# Functions and graph operations, in lower case and without underscores or a version.
_PURE_OPERATIONS = frozenset(
    """abs add addn all any argmax argmin argsort atan atan2 avgpool batchmatmul batchtospace batchtospacend biasadd
    booleanmask broadcastto cast ceil clipbynorm clipbyvalue complex concat constant conv2d converttotensor cos cumsum
    depthtospace depthwiseconv2dnative div divide divnonan einsum elu ensureshape equal erf exp expanddims
    extractimagepatches eye fill floor floordiv floormod gather gathernd greater greaterequal identity leakyrelu less
    lessequal linspace log log1p logicaland logicalnot logicalor logsoftmax matmul max maximum maxpool mean meshgrid min
    minimum mirrorpad mul multiply neg negative norm notequal onehot ones oneslike pack pad pow prod range rank realdiv
    reciprocal reducemax reducemean reducemin reduceprod reducesum relu relu6 repeat reshape resizebilinear
    resizenearestneighbor reverse roll round rsqrt scalarmul scatternd select selu shape sigmoid sign sin size slice
    softmax softplus sort spacetobatch spacetobatchnd spacetodepth split splitv sqrt square squareddifference squeeze
    stack stopgradient stridedslice sub subtract sum tanh tensordot tensorscatterndadd tensorscatterndupdate tile topk
    transpose truediv unpack unstack where zeros zeroslike""".split()  # noqa: SIM905
)


def code_in(item: dict[str, Any]) -> str | None:
    """Describe the code that this object of a model's configuration would run, if any."""
    kind, config = item["class_name"].rpartition(">")[2], item.get("config")
    settings = config if isinstance(config, dict) else {}
    layer = f"the {kind} layer {settings.get('name', '')!r}"
    if kind in _STORED_CODE:
        return layer
    if called := _impure_call(kind, settings):
        return f"{layer}, which calls {called}"
    module, name = str(item.get("module") or ""), str(config if kind == "function" else item.get("spec_name", kind))
    # Where a module lacks the name, Keras 2 looks there for the registered name.
    names = (name, *filter(str.isidentifier, [str(item.get("registered_name"))]))
    return next((f"{module}.{each}" for each in names if module and _is_foreign_call(module, each, kind)), None)


def _impure_call(kind: str, settings: dict[str, Any]) -> str | None:
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        name = str(settings.get("function"))
    elif kind == "TensorFlowOpLayer":
        node = settings.get("node_def")
        name = str(node.get("op") if isinstance(node, dict) else node)
    elif kind in ("ClassMethod", "InstanceMethod"):
        return str(settings.get("method_name") or settings.get("attr_name"))
    else:
        return None
    short = re.sub(r"^(compat\.v[12]\.)?(raw_ops\.)?", "", name)
    plain = re.sub(r"_|v\d$", "", short.lower())
    return None if _PURE_NAMESPACE.fullmatch(short) or plain in _PURE_OPERATIONS else name


def _is_foreign_call(module: str, name: str, kind: str) -> bool:
    """A module's name reaches all that the module has imported, so a known package is not enough."""
    package = module.partition(".")[0]
    if package in KNOWN_PACKAGES:
        is_function = kind == "function" or name[:1].islower()
        return "." in name or (is_function and not _PURE_MODULE.fullmatch(module))
    if module == "builtins":
        return kind != "function" or name in ("eval", "exec", "open", "compile", "__import__", "breakpoint")
    return package in sys.stdlib_module_names and package != "__main__"
