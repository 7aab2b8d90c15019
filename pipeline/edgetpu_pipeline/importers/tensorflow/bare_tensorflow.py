"""Reaches TensorFlow's protocol buffers and native converter without loading its Python API.

`import tensorflow` takes four times as long as the converter's own library does, and also imports Keras.
"""

import importlib.util
import os
import sys

from edgetpu_pipeline.importers.interface import DEFAULT_SIGNATURE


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


def convert_to_float(folder: str) -> bytes:
    """A staged SavedModel as a float .tflite. Operations that TFLite lacks are kept, so that they can be named."""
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
