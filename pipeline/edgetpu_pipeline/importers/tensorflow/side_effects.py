"""TensorFlow runs a SavedModel's initializer and its restore operation as it loads it, whatever they hold."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.tensorflow import protos

INITIALIZER = "__saved_model_init_op"
_OLDER_INITIALIZERS = ("saved_model_main_op", "legacy_init_op")
# Operations that write files, call Python or use the network. Several kinds of data set do.
_SIDE_EFFECT = re.compile(
    r"WriteFile|^Save|MergeV2Checkpoints|^Print|^Debug|PyFunc|Summary|Dataset|Rpc|^Remote|^_?Send"
)


def check_loading_is_harmless(meta_graph: Any, path: Path) -> None:
    if found := next((node for node in _run_at_loading(meta_graph) if _SIDE_EFFECT.search(node.op)), None):
        raise InputError(
            f"Loading {path} would run its operation {found.op} ({found.name!r}), which can act outside the model.",
            "If you trust the file, add --trust-code. Or export the network alone.",
        )


def _run_at_loading(meta_graph: Any) -> Iterator[Any]:
    roots = [meta_graph.saver_def.restore_op_name]
    if INITIALIZER in meta_graph.signature_def:
        roots += [info.name for info in meta_graph.signature_def[INITIALIZER].outputs.values()]
    for key in set(_OLDER_INITIALIZERS) & set(meta_graph.collection_def):
        roots += meta_graph.collection_def[key].node_list.value
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    functions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
    pending = [nodes[name] for name in sorted(protos.needed_nodes(nodes, roots))]
    while pending:
        yield (node := pending.pop())
        called = [function.name for value in node.attr.values() for function in (value.func, *value.list.func)]
        for name in (node.op, *called):
            if name in functions:
                pending.extend(functions.pop(name).node_def)
