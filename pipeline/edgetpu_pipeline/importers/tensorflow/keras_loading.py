"""Loads a Keras file with the Keras that wrote it."""

import contextlib
import importlib
import json
import os
import re
import runpy
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.importers.keras_file import KerasFile, check_is_defined, missing_definition, read_keras_file
from edgetpu_pipeline.importers.source import Format
from edgetpu_pipeline.recipe.source import SourceSection

_QUANTIZATION_WRAPPERS = {"QuantizeLayer", "QuantizeWrapper", "QuantizeWrapperV2"}
_OPTIMIZATION_WRAPPERS = {*_QUANTIZATION_WRAPPERS, "PruneLowMagnitude", "ClusterWeights"}
_UNKNOWN_OBJECT = re.compile(r"(?:Unknown [\w ]+: |Could not locate \w+ |activation function identifier: )'?(\w+)")


def load_keras_model(path: Path, format: Format, options: SourceSection, scratch: Path) -> Any:
    file = read_keras_file(path, format)
    # This also decides what `tf.keras` means in the user's own definitions.
    os.environ["TF_USE_LEGACY_KERAS"] = "0" if file.is_keras_3 else "1"
    keras = importlib.import_module("keras" if file.is_keras_3 else "tf_keras")
    definitions = _run_definitions(options.custom_objects) if options.custom_objects else {}
    if file.is_keras_3 and format == "h5" and (operations := _mark_operations(file)):
        definitions |= operations
        loadable = _with_config(path, file, scratch)
    else:
        loadable = _with_suffix(path, f".{format}", scratch)
    with _optimization_scopes(path, file), keras.utils.custom_object_scope(definitions):
        if not options.trust_code:
            check_is_defined(path, file, keras.saving.get_registered_object)
        try:
            if format == "keras" and file.class_names() & _QUANTIZATION_WRAPPERS:
                return _load_quantization_aware(keras, loadable, file, options)
            return keras.models.load_model(str(loadable), compile=False, safe_mode=not options.trust_code)
        except Exception as error:  # Keras, and any layer's code, may raise anything.
            raise explain_failure(path, "load", error) from error


def explain_failure(path: Path, verb: str, error: Exception) -> InputError:
    if unknown := _UNKNOWN_OBJECT.findall(str(error)):
        return missing_definition(path, unknown[-1])
    # Keras wraps the error of a layer in one that quotes the whole model.
    reason = " ".join(re.sub(r"\x1b\[\d+m", "", str(error).rpartition("Exception encountered: ")[2]).split())
    return InputError(
        f"Keras cannot {verb} {path}: {reason[:400]}",
        "Export a SavedModel where the model was trained, and give that: it does not depend on a version of Keras.",
    )


def _load_quantization_aware(keras: Any, path: Path, file: KerasFile, options: SourceSection) -> Any:
    """Keras cannot load a QAT model from a .keras file, for two reasons. This works around both.

    It builds each layer twice, which doubles its ranges. And a wrapper's saved variables begin with copies of its
    layer's weights, which a new wrapper does not have.
    """
    for item in file.objects():
        item.pop("build_config", None)
    model = keras.saving.deserialize_keras_object(
        {**file.config, "compile_config": None}, safe_mode=not options.trust_code
    )
    for layer in model._flatten_layers():
        if type(layer).__name__ in _QUANTIZATION_WRAPPERS:
            layer.load_own_variables = partial(_load_last_variables, layer)
    model.load_weights(str(path))
    return model


def _load_last_variables(layer: Any, store: Any) -> None:
    own = layer._trainable_weights + layer._non_trainable_weights
    for index, variable in enumerate(own, start=len(store) - len(own)):
        variable.assign(store[str(index)])


def _with_suffix(path: Path, suffix: str, scratch: Path) -> Path:
    """Keras goes by the suffix, though its older releases wrote HDF5 under any name."""
    if path.is_dir() or path.suffix == suffix:
        return path
    return Path(shutil.copyfile(path, scratch / f"model{suffix}"))


def _mark_operations(file: KerasFile) -> dict[str, type]:
    """Rename the operations between layers, as in `x + 3`, and return their classes.

    Keras 3 writes them to HDF5 by their bare names, and then takes them for layers: it cannot read its own file.
    """
    modules = [importlib.import_module(f"keras.src.ops.{name}") for name in ("numpy", "nn", "core", "math", "image")]
    classes = {}
    for item in file.objects():
        if item.get("inbound_nodes") and "trainable" not in item["config"]:
            for module in modules:
                if found := getattr(module, item["class_name"], None):
                    item["class_name"] += "Operation"
                    classes[item["class_name"]] = found
    return classes


def _with_config(path: Path, file: KerasFile, scratch: Path) -> Path:
    import h5py

    copy = Path(shutil.copyfile(path, scratch / "model.h5"))
    with h5py.File(copy, "r+") as hdf5:
        hdf5.attrs["model_config"] = json.dumps(file.config)
    return copy


def _run_definitions(file: Path) -> dict[str, Any]:
    sys.path.insert(0, str(file.parent))
    sys.dont_write_bytecode = True
    try:
        names = runpy.run_path(str(file), run_name=file.stem)
    except (Exception, SystemExit) as error:  # It is the user's own code.
        raise InputError(
            f"Running {file} failed: {type(error).__name__}: {error}",
            "--custom-objects takes a Python file that defines or imports the model's layers and functions.",
        ) from error
    return {name: value for name, value in names.items() if callable(value)}


@contextlib.contextmanager
def _optimization_scopes(path: Path, file: KerasFile) -> Iterator[None]:
    """Register the wrappers of quantization-aware training (QAT), pruning and clustering, if the model has any."""
    if not file.class_names() & _OPTIMIZATION_WRAPPERS:
        yield
        return
    try:
        import tensorflow_model_optimization as tfmot
    except ImportError as error:
        raise ToolError(
            f"{path} has layers from tensorflow-model-optimization, which is not installed.",
            "Run `pip install tensorflow-model-optimization`, or give the model as a SavedModel.",
        ) from error
    with (
        tfmot.quantization.keras.quantize_scope(),
        tfmot.sparsity.keras.prune_scope(),
        tfmot.clustering.keras.cluster_scope(),
    ):
        yield
