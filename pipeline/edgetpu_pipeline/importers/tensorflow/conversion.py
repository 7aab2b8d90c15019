"""The work of the TensorFlow child process: prepare the source as a SavedModel, and convert that to a float .tflite.

Where it can, this reaches TensorFlow's protocol buffers and native converter without loading the Python API, because
`import tensorflow` takes four times as long as the converter's own library does, and also imports Keras.
"""

import importlib.util
import os
import re
import sys
from contextlib import chdir
from pathlib import Path

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.interface import DEFAULT_SIGNATURE
from edgetpu_pipeline.importers.keras_file import check_is_stateless, read_keras_file
from edgetpu_pipeline.importers.source import Format
from edgetpu_pipeline.importers.tensorflow.prepared import PreparedModel
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support import progress

_UNKNOWN_OPERATION = re.compile(r"Op type not registered '(\w+)'")
_BAD_WEIGHTS = re.compile(r"RestoreV2|checkpoint|variables\.(data|index)|sstable|Checksum does not match")


def convert(path: Path, format: Format, options: SourceSection, scratch: Path) -> tuple[bytes, PreparedModel]:
    prepared = prepare_model(path, format, options, scratch)
    progress.announce(f"Converting {path.name}")
    try:
        with chdir(prepared.folder):  # TensorFlow takes the brackets in a path for a pattern.
            return _convert_to_float("."), prepared
    except Exception as error:  # The converter raises nothing more specific.
        print(error, file=sys.stderr)  # In full, for the log.
        raise _explain(path, str(error).replace(str(scratch), str(path)), options) from error


def first_error(diagnostics: str) -> str:
    """The converter's first complaint, without the chain of call sites around it."""
    complaint = re.search(r"error: (?:loc\(.*\): )?(.+)", diagnostics)
    return (complaint[1] if complaint else diagnostics.strip().partition("\n")[0])[:400]


def _explain(path: Path, diagnostics: str, options: SourceSection) -> InputError:
    if unknown := _UNKNOWN_OPERATION.search(diagnostics):
        return InputError(
            f"{path} uses the operation {unknown[1]}, which comes from a library other than TensorFlow.",
            "Export only the part of the model that does not use it.",
        )
    if _BAD_WEIGHTS.search(diagnostics):
        return InputError(
            f"The weights of {path} are truncated, damaged or from another model: {first_error(diagnostics)}",
            "Copy or export the whole folder again.",
        )
    check = "Check that the model can take --input-shape. " if options.input_shapes else ""
    return InputError(
        f"TensorFlow cannot convert {path}: {first_error(diagnostics)}",
        f"{check}Export the network alone, for inference, without its pre- and post-processing.",
    )


def prepare_model(path: Path, format: Format, options: SourceSection, folder: Path) -> PreparedModel:
    """Write the source into the empty `folder` as a SavedModel. This needs a process of its own."""
    is_keras = format in ("keras", "h5")
    start_tensorflow(whole=is_keras)
    if is_keras:
        check_is_stateless(read_keras_file(path, format))  # Before TensorFlow's long import.
        from edgetpu_pipeline.importers.tensorflow.keras_model import prepare_keras

        return prepare_keras(path, format, options, folder)
    if format == "graph_def":
        from edgetpu_pipeline.importers.tensorflow.graph_def import prepare_graph_def

        return prepare_graph_def(path, options, folder)
    from edgetpu_pipeline.importers.tensorflow.saved_model import prepare_saved_model

    return prepare_saved_model(path, options, folder)


def start_tensorflow(*, whole: bool) -> None:
    """Call this first in the child. Unless `whole`, the package's `__init__` never runs, and `tf.*` is empty."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # With a GPU, Keras traces operations that only cuDNN has.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # Folded constants should not depend on the processor.
    spec = importlib.util.find_spec("tensorflow")
    if spec is None:
        raise ModuleNotFoundError("TensorFlow is not installed")
    if not whole:
        sys.modules["tensorflow"] = importlib.util.module_from_spec(spec)


def _convert_to_float(folder: str) -> bytes:
    """A prepared SavedModel as a float .tflite. Operations that TFLite lacks are kept, so that they can be named."""
    from tensorflow.python import pywrap_tensorflow  # noqa: F401 - loads the library that the converter links to

    # isort: split
    from tensorflow.compiler.mlir.lite import converter_flags_pb2, model_flags_pb2
    from tensorflow.compiler.mlir.lite.python import _pywrap_converter_api
    from tensorflow.compiler.mlir.quantization.tensorflow.python.pywrap_function_lib import PyFunctionLibrary

    model = model_flags_pb2.ModelFlags(
        saved_model_dir=folder,
        saved_model_version=1,
        saved_model_tags=["serve"],
        saved_model_exported_names=[DEFAULT_SIGNATURE],
    )
    flags = converter_flags_pb2.ConverterFlags(
        input_format="TENSORFLOW_GRAPHDEF",
        output_format="TFLITE",
        inference_type="FLOAT",
        inference_input_type="FLOAT",
        drop_control_dependency=True,
        canonicalizing_inf_as_min_max_float=True,
        enable_composite_direct_lowering=True,
        guarantee_all_funcs_one_use=True,  # Lets static shapes reach a function that is called twice.
        default_to_single_batch_in_tensor_list_ops=True,  # Recurrent layers note an open batch on their lists.
        allow_custom_ops=True,
        enable_select_tf_ops=True,
        allow_all_select_tf_ops=True,
    )
    return _pywrap_converter_api.Convert(
        model.SerializeToString(), flags.SerializeToString(), None, quantization_py_function_library=PyFunctionLibrary()
    )
