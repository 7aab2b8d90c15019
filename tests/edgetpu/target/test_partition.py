import numpy as np

from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Builder, Envelope, Graph, Tensor
from tests.edgetpu.graphs import activation, chain, weights

CUT = chain("CONV_2D", "LEAKY_RELU", "CONV_2D", "LEAKY_RELU", "CONV_2D", "CONV_2D")


def test_the_summary_names_the_first_culprit_and_what_it_strands():
    mapping = predict(CUT, Target())
    assert (mapping.cpu_op_indices, mapping.cut_op_indices, mapping.culprit_index) == ((1, 2, 3, 4, 5), (1,), 1)
    assert mapping.stranded_compute.value == 75
    assert "LEAKY_RELU in layer1" in mapping.summary and "75% of the compute" in mapping.summary
    assert "layer3" not in mapping.summary


def test_with_several_subgraphs_only_the_refused_stay_behind():
    mapping = predict(CUT, Target(multiple_subgraphs=True))
    assert (mapping.cpu_op_indices, mapping.subgraphs, mapping.stranded_compute.value) == ((1, 3), 3, 0)


def test_a_branch_later_in_the_file_maps_if_it_does_not_depend_on_the_cut():
    builder, x = Builder(), activation(1, 4)
    trunk = builder.unary("RELU", x)
    cut, free = builder.unary("LEAKY_RELU", trunk), builder.unary("TANH", trunk)
    joined = builder.binary("ADD", cut, free)
    assert predict(builder.graph([x], [joined]), Target()).cpu_op_indices == (1, 3)


def test_refused_operators_before_the_first_mapped_one_block_nothing():
    mapping = predict(chain("LEAKY_RELU", "ELU", "CONV_2D", "LEAKY_RELU", "CONV_2D"), Target())
    assert (mapping.cpu_op_indices, mapping.cut_op_indices, mapping.culprit_index) == ((0, 1, 3, 4), (0, 3), 3)


def test_an_unknown_operator_is_listed_and_strands_nothing():
    mapping = predict(chain("CONV_2D", "LOG_SOFTMAX", "CONV_2D"), Target())
    assert (mapping.cpu_op_indices, mapping.unknown_op_indices) == ((), (1,))
    assert "wholly mapped" in mapping.summary and "unknown" in mapping.summary


def test_an_inline_tail_is_no_fault():
    mapping = predict(CUT, Target(), tail_operators=5)
    assert (len(mapping.cpu_op_indices), mapping.culprit_index, mapping.stranded_compute.value) == (5, None, 0)


def test_a_detectors_post_processing_and_its_conversions_are_no_fault():
    builder, x = Builder(), activation(1, 4)
    real = builder.unary("DEQUANTIZE", builder.unary("RELU", x), activation(1, 4, dtype="float32"))
    graph = builder.graph([x], [builder.unary("CUSTOM", real)])
    decoder = graph.operators[-1]
    mapping = predict(graph.splice({decoder: [decoder.but(custom_code="TFLite_Detection_PostProcess")]}), Target())
    assert [place.expected_on_cpu for place in mapping.operators] == [False, True, True]
    assert mapping.culprit_index is None and not mapping.obstacles


def test_a_float16_model_maps_only_once_quantized():
    builder, x = Builder(), activation(1, 8, 8, 4, dtype="float32")
    stored = Tensor.constant("stored", np.ones((4, 3, 3, 4), np.float16))
    unpacked = builder.unary("DEQUANTIZE", stored, Tensor("unpacked", stored.shape))
    graph = builder.graph([x], [builder.conv(x, unpacked)])
    assert predict(graph, Target()).cpu_op_indices == (0, 1)
    assert predict(graph, Target(), as_quantized=True).cpu_op_indices == ()
    assert predict(graph, Target(15)).obstacles == ("compiler 15 takes no float model",)


def test_a_file_that_cannot_load_is_said_to_be_rejected_even_for_an_unused_code():
    graph = chain("RELU").but(envelope=Envelope(unused_codes=(("TILE", None, 3),)))
    assert "reject this file: TILE has version 3" in predict(graph, Target()).summary


def test_a_shape_computed_at_run_time_is_an_obstacle():
    builder, x = Builder("flatten"), activation(1, 2, 2, 1)
    shape = builder.emit("SHAPE", [x], (4,), activation(4, dtype="int32"))
    flat = builder.emit("RESHAPE", [x, shape], (1, 4))
    (obstacle,) = predict(builder.graph([x], [builder.dense(flat, weights(2, 4))]), Target()).obstacles
    assert "RESHAPE gives in flatten is computed at run time" in obstacle


def test_a_graph_without_operators_is_no_trouble():
    x = activation(1, 4)
    assert predict(Graph((x,), (x,), ()), Target()).subgraphs == 0
