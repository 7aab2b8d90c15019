"""Each operator and each way to quantize, exported and imported, against PyTorch's own kernels."""

from functools import partial

import numpy as np
import pytest
from onnx import numpy_helper

from edgetpu_pipeline.errors import InputError
from tests.helpers.qdq import Kept
from tests.importers.pytorch import outcomes

pytestmark = pytest.mark.slow
exported = partial(outcomes.exported, "operators")

FLOAT = """
    small write_to_slices write_to_a_constant write_through_other_views uneven_pool shape_arithmetic resizes chunks
    attention decomposed channels_last half_inside
"""
QUANTIZED = """
    conv conv_per_channel conv_asymmetric conv_reduced_range conv1d conv_transpose linear batch_norm batch_norm_relu
    add add_relu mul cat add_scalar add_scalar_new_scale add_scalar_negative mul_scalar stack
    relu relu6 relu6_in_place hardswish hardsigmoid leaky_relu elu sigmoid tanh layer_norm
    max_pool average_pool global_pool nearest bilinear called_twice no_dequant_stub float_island saturating
    extreme_scales qat_converted qat_fake qat_fake_reduced_range qat_fake_unfused
    fx fx_reference fx_qat_fake decomposed_operators
"""


def kinds(export):
    return [node.op_type for node in export.model.graph.node if node.op_type != "Constant"]


def output_step(export):
    writers = {node.output[0]: node for node in export.model.graph.node}
    last = writers[export.model.graph.output[0].name]
    assert last.op_type == "DequantizeLinear"
    return float(numpy_helper.to_array(writers[last.input[1]].attribute[0].t))


@pytest.mark.parametrize("name", FLOAT.split())
def test_a_float_model_computes_what_pytorch_does(name):
    exported(name).assert_agrees()


@pytest.mark.parametrize("name", QUANTIZED.split())
def test_a_quantized_model_rounds_as_pytorchs_kernels_do(name):
    export = exported(name)
    expected = export.expected["output"]
    steps = np.abs(export.computed()["output"] - expected) / output_step(export)
    assert export.source().quantized
    assert len(np.unique(expected)) > 1
    assert steps.max() < 1.01
    assert steps.mean() < (0.15 if name == "bilinear" else 0.04)  # That kernel rounds each of its terms.


def test_a_write_to_a_slice_becomes_slices_and_joins():
    assert "Concat" in kinds(exported("write_to_slices"))
    assert not any("Scatter" in kind for kind in kinds(exported("write_to_slices")))


def test_weights_arrive_as_their_integers():
    nodes = exported("qat_fake").model.graph.node
    constants = [numpy_helper.to_array(node.attribute[0].t) for node in nodes if node.op_type == "Constant"]
    assert [values.dtype for values in constants if values.ndim == 4 and values.shape[0] == 4] == ["int8", "int8"]


@pytest.mark.parametrize("name", ["qat_fake", "qat_fake_unfused", "fx_qat_fake", "qat_converted", "fx", "called_twice"])
def test_a_build_keeps_every_scale_and_weight(name):
    kept = Kept(exported(name).model, format="torch_function")
    assert kept.is_exact and kept.is_wholly_mapped


def test_a_float_island_stays_float():
    found = kinds(exported("float_island"))
    assert found[:4] == ["QuantizeLinear", "DequantizeLinear", "ConvTranspose", "QuantizeLinear"]


def test_operators_are_named_after_their_modules():
    origins = " ".join(op.origin for op in exported("small").source().graph.operators)
    assert all(path in origins for path in ("stem.0", "stem.2", "head"))


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("small", ["image"], ["output"]),
        ("resizes", ["x"], ["output_0", "output_1"]),
        ("half_inside", ["x"], ["logits"]),
        ("two_inputs", ["left", "right"], ["sum", "parts_0", "parts_1_scores"]),
        ("nested_inputs", ["x_a", "x_b_0"], ["output"]),
    ],
)
def test_ends_are_named_after_arguments_keys_and_fields(name, inputs, outputs):
    export = exported(name)
    graph = export.source().graph
    assert [graph.public_name(tensor) for tensor in graph.inputs] == inputs
    assert [graph.public_name(tensor) for tensor in graph.outputs] == outputs
    export.assert_agrees()


def test_only_what_the_chosen_outputs_need_is_exported():
    assert kinds(exported("one_output")) == ["Relu"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("unsupported", "aten::special_i0 in 0; aten::lgamma in 1; aten::digamma in 1"),
        ("branches", r"\(in 0\) reads a tensor's values"),
        ("through_numpy", "reads a tensor's values"),
        ("refused_arguments", "cannot export 1 to ONNX.*adaptive_max_pool2d"),
        ("random", r"aten::bernoulli.*model\.eval\(\)"),
        ("only_prepared", "only prepared for quantization"),
        ("no_quant_stub", "quantized::conv2d.*Put a QuantStub"),
        ("no_tensors", "returns a str"),
        ("no_shape", "'image'.*--input-shape 1,3,224,224"),
        ("wrong_layout", r"image=1,8,8,3.*at line \d+ of nets.py.*channels first"),
    ],
)
def test_a_fault_is_named_with_its_remedy(name, message):
    with pytest.raises(InputError, match=message):
        exported(name)
