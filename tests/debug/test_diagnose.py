import json

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline import Recipe
from edgetpu_pipeline.commands.diagnose import diagnose
from edgetpu_pipeline.debug.comparison import Comparison
from edgetpu_pipeline.debug.layers import layer_errors
from edgetpu_pipeline.graph import Builder, Quantization, Tensor, write_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from tests.helpers.small_project import classifier, run, write_labels


def by_min_and_max(graph, *, stretch=1.0):
    """Another tool's int8 file: plain ranges, the stem's times `stretch`, and none of the float tensors' names."""
    pictures = [np.float32(np.asarray(Image.open(f"calibration/{n:03}.png"))[None] / 127.5 - 1) for n in range(30)]
    results = [op.output for op in graph.operators]
    seen = zip(*(Interpreter(graph.but(outputs=tuple(results)))([x]) for x in pictures), strict=True)
    grids = {
        t: Quantization.covering(np.min(v), np.max(v) * (stretch if t is results[0] else 1))
        for t, v in zip(results, seen, strict=True)
    }
    grids |= {graph.inputs[0]: Quantization.covering(-1, 1), graph.outputs[0]: Quantization.of(1 / 256, -128)}
    new = {
        t: Tensor(f"{t.name.split('/')[0]}/Other_{n}", t.shape, "int8", grid)
        for n, (t, grid) in enumerate(grids.items())
    }
    for op in graph.operators:
        if len(op.inputs) == 3:
            x, weights, bias = op.inputs
            axis = 3 if op.kind == "DEPTHWISE_CONV_2D" else 0
            peaks = np.abs(np.moveaxis(weights.data, axis, 0)).reshape(bias.size, -1).max(axis=1)
            scales = (peaks.max(keepdims=True) if op.kind == "FULLY_CONNECTED" else peaks) / 127
            for tensor, dtype, grid in (
                (weights, "int8", Quantization(tuple(scales), (0,) * len(scales), axis)),
                (bias, "int32", Quantization(tuple(scales * grids[x].scale), (0,) * len(scales))),
            ):
                new[tensor] = Builder().constant(grid.quantize(tensor.data, dtype), dtype, grid)
    return graph.substitute(new)


def diagnosed(project, source, quantized=None, **keys):
    (project / "colours.tflite").write_bytes(write_graph(source))
    if quantized:
        (project / "theirs.tflite").write_bytes(write_graph(quantized))
    diagnosis = diagnose(Recipe.load(".", keys), quantized and project / "theirs.tflite")
    return diagnosis, {notice.code: notice for notice in diagnosis.findings}


def test_a_healthy_model_has_no_findings_to_act_on(project):
    result = run("diagnose", "--recipe", ".", "--json")
    findings = json.loads(result.stdout)["findings"]
    assert {finding["code"] for finding in findings} == {"preprocessing_fits", "little_loss"}


def test_an_outlier_channel_is_named_with_its_layer_and_takes_the_blame(project):
    source = classifier(outlier=150)
    diagnosis, findings = diagnosed(project, source, by_min_and_max(source))
    assert "stem has the outlier channel 1," in findings["outlier_channel"].message
    assert findings["outlier_channel"].level == "warning"
    stem, middle = diagnosis.layers[:2]
    assert stem.loss_share > 0.7
    assert middle.own_sqnr_db > middle.sqnr_db + 10, "the next layer only inherits the error"


def test_an_outlier_that_our_quantizer_evens_out_is_named_as_harmless(project):
    _, findings = diagnosed(project, classifier(outlier=150))
    assert findings["outlier_channel"].level == "info"


def test_a_collapse_is_named_with_the_layer_that_loses_the_signal(project):
    _, findings = diagnosed(project, classifier(), by_min_and_max(classifier(), stretch=2000))
    assert "scores has collapsed" in findings["collapse"].message
    assert "lost at stem" in findings["collapse"].message


def test_a_range_that_is_too_narrow_is_named_as_saturation(project):
    _, findings = diagnosed(project, classifier(), by_min_and_max(classifier(), stretch=0.4))
    assert "CONV_2D in stem" in findings["saturation"].message


def test_clipping_where_the_next_operator_is_flat_is_no_error():
    build, x = Builder("gate"), Tensor("x", (1, 64))
    inner = build.binary("ADD", x, x, Tensor("logits", x.shape))
    exact = build.graph([x], [build.unary("LOGISTIC", inner, Tensor("y", x.shape))])
    grids = {"x": Quantization.of(0.125), "logits": Quantization.covering(-10, 10), "y": Quantization.of(1 / 256, -128)}
    quantized = exact.substitute({t: t.but(dtype="int8", quantization=grids[t.name]) for t in exact.tensors})
    feed = (np.arange(-16, 16, 0.5, np.float32)[None],)
    logits, _ = layer_errors(Comparison(exact, quantized, feed), [feed])
    assert (logits.saturated_share, logits.sqnr_db > 40) == (0, True)


def test_a_bgr_mix_up_is_named(project):
    _, findings = diagnosed(project, classifier(), **{"preprocess.bgr": True})
    assert "expects RGB, not BGR" in findings["channel_order"].message
    assert "without --bgr" in findings["channel_order"].remedy


def test_a_wrong_normalization_is_named(project):
    diagnosis, findings = diagnosed(project, classifier(), **{"preprocess.mean": 250, "preprocess.std": 1})
    assert diagnosis.conventions[0].score.value == 100
    assert diagnosis.conventions[0].flags in findings["preprocessing"].remedy


@pytest.mark.parametrize(("shift", "classes"), [(1, (0, 1)), (-1, (1, 2))])
def test_a_label_offset_is_named(project, shift, classes):
    write_labels(project / "evaluation", [(f"{n:03}.png", n % 3 + shift) for n in range(30) if n % 3 in classes])
    _, findings = diagnosed(project, classifier())
    assert findings["label_offset"].remedy == f"Pass --label-offset={-shift}."


def with_an_offset(offset):
    """A regressor of the picture's colours, whose answers vary little beside their mean."""
    build, image = Builder("stem"), Tensor("image", (1, 16, 16, 3))
    x = build.conv(image, np.eye(3).reshape(3, 1, 1, 3), np.full(3, offset))
    build.origin = "head"
    graph = build.graph([image], [build.reduce("MEAN", x, (1, 2), keep_dims=False)])
    return graph.substitute({x: x.but(name="stem/Op"), graph.outputs[0]: graph.outputs[0].but(name="colours")})


@pytest.mark.parametrize(("offset", "code"), [(200, "output_loss"), (5000, "constant_layer")])
def test_a_ruined_model_with_a_high_sqnr_is_not_said_to_lose_little(project, offset, code):
    (project / "evaluation/labels.csv").unlink()
    diagnosis, findings = diagnosed(project, with_an_offset(offset))
    assert diagnosis.accuracy.outputs[0].sqnr.value > 40
    assert code in findings and "little_loss" not in findings


def test_a_layer_with_one_level_is_named_though_it_causes_little_of_the_loss(project):
    graph = classifier()
    build, stem = Builder("side"), graph.operators[0]
    side = build.conv(
        graph.inputs[0], np.full((9, 1, 1, 3), 1e-5), np.full(9, 0.1), out=stem.output.but(name="side/Op")
    )
    total = build.binary("ADD", stem.output, side, side.but(name="sum/Op"))
    rest = (op.substitute({stem.output: total}) for op in graph.operators[1:])
    graph = graph.but(operators=(stem, *build.operators, *rest))
    _, findings = diagnosed(project, graph, by_min_and_max(graph))
    assert "CONV_2D in side gives the same integers for every sample, on 1 of" in findings["constant_layer"].message
    assert "little_loss" not in findings
