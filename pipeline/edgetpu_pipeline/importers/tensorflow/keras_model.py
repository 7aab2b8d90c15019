"""Prepares a Keras model: traces it for inference on static shapes, and freezes its weights."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.interface import choose_inputs, choose_outputs, declared_shape, settle_shapes
from edgetpu_pipeline.importers.source import Format
from edgetpu_pipeline.importers.tensorflow import protos
from edgetpu_pipeline.importers.tensorflow.keras_loading import explain_failure, load_keras_model
from edgetpu_pipeline.importers.tensorflow.prepared import PreparedModel
from edgetpu_pipeline.recipe.source import SourceSection


def prepare_keras(path: Path, format: Format, options: SourceSection, folder: Path) -> PreparedModel:
    model = load_keras_model(path, format, options, folder)
    _compute_in_float32(model)
    layout, specs = _input_specs(model, options)
    try:
        graph_def, input_tensors, output_tensors = _freeze(model, layout, specs)
    except Exception as error:  # Any layer's code may raise anything.
        raise explain_failure(path, "run", error) from error
    inputs = {name: input_tensors[name] for name in choose_inputs(list(input_tensors), options.inputs)}
    outputs = {name: output_tensors[name] for name in choose_outputs(list(output_tensors), options.outputs)}
    return protos.prepare_frozen(graph_def, inputs, outputs, folder)


def _compute_in_float32(model: Any) -> None:
    """TFLite has no kernels for the 16-bit floats of mixed-precision training."""
    for layer in model._flatten_layers():
        if layer.dtype_policy.name.startswith("mixed_"):
            if hasattr(layer, "_set_dtype_policy"):  # Keras 2
                layer._set_dtype_policy("float32")
            else:
                layer.dtype_policy = "float32"


def _input_specs(model: Any, options: SourceSection) -> tuple[Any, dict[str, Any]]:
    """The inputs' names, nested as the model takes them, and a static TensorSpec for each name."""
    import tensorflow as tf

    if not getattr(model, "inputs", None):
        return _subclass_input_spec(options)
    nested = getattr(model, "_inputs_struct", None)  # Keras 3
    nested = getattr(model, "_nested_inputs", model.inputs[0]) if nested is None else nested
    tensors = dict(_named(nested, [tensor._keras_history[0].name for tensor in model.inputs]))
    # A Keras model takes any batch, whatever it was built with.
    declared = {name: declared_shape((None, *tensor.shape[1:])) for name, tensor in tensors.items()}
    shapes = settle_shapes(declared, options.input_shapes, options.size)
    specs = {name: tf.TensorSpec(shapes[name], tensor.dtype) for name, tensor in tensors.items()}
    for name, spec in specs.items():
        protos.check_input_type(name, spec.dtype.as_datatype_enum)
    names = {id(tensor): name for name, tensor in tensors.items()}
    return tf.nest.map_structure(lambda tensor: names[id(tensor)], nested), specs


def _subclass_input_spec(options: SourceSection) -> tuple[Any, dict[str, Any]]:
    import tensorflow as tf

    if not options.input_shapes:
        raise InputError(
            "The model does not declare its inputs, as is usual for a subclass of keras.Model.",
            "Give --input-shape [name=]1,224,224,3 for each, in the order in which it takes them.",
        )
    specs = {name or "input": tf.TensorSpec(shape) for name, shape in options.input_shapes.items()}
    return list(specs) if len(specs) > 1 else next(iter(specs)), specs


def _freeze(model: Any, layout: Any, specs: Mapping[str, Any]) -> tuple[Any, dict[str, str], dict[str, str]]:
    """The frozen GraphDef, and the tensors in it that stand for each input and output."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2_as_graph

    output_names: list[str] = []

    def infer(*tensors: Any) -> list[Any]:
        by_name = dict(zip(specs, tensors, strict=True))
        results = model(tf.nest.map_structure(by_name.get, layout), training=False)
        outputs = dict(_named(results, _output_layers(model)))
        output_names[:] = outputs
        return list(outputs.values())

    traced = tf.function(infer).get_concrete_function(*specs.values())
    frozen, graph_def = convert_variables_to_constants_v2_as_graph(traced, lower_control_flow=False)
    inputs = {name: tensor.name for name, tensor in zip(specs, frozen.inputs, strict=False)}
    return graph_def, inputs, {name: tensor.name for name, tensor in zip(output_names, frozen.outputs, strict=True)}


def _output_layers(model: Any) -> list[str]:
    return [tensor._keras_history[0].name for tensor in getattr(model, "outputs", None) or ()]


def _named(nested: Any, layer_names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Tensors in the order in which they were written, named by their keys, or else by their layers."""
    import tensorflow as tf

    if isinstance(nested, Mapping) and not any(map(tf.nest.is_nested, nested.values())):
        yield from ((str(key), tensor) for key, tensor in nested.items())
        return
    tensors = tf.nest.flatten(nested)
    names = layer_names if len(layer_names) == len(tensors) else ["output"] * len(tensors)
    for position, (name, tensor) in enumerate(zip(names, tensors, strict=True)):
        yield f"{name}_{position}" if names.count(name) > 1 else name, tensor
