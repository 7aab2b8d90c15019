import ast
import io
import json
import zipfile
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import yaml

from edgetpu_pipeline.consumers.registry import consumer_for
from edgetpu_pipeline.edgetpu.target import limits
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Quantization, read_graph, write_graph
from edgetpu_pipeline.rewrites.passes import legalize, simplify
from edgetpu_pipeline.rewrites.repairs.io_types import with_io_types
from edgetpu_pipeline.rewrites.repairs.passes import repair
from edgetpu_pipeline.rewrites.tail.split import Split, split_tail
from edgetpu_pipeline.runtime.boxes import decode
from tests.helpers import detector_heads as heads
from tests.helpers import detectors, frigate
from tests.helpers.datasets import codes
from tests.helpers.detectors import HEIGHT, INPUTS, WIDTH, Net, decoder_of, feeds, pictures, recipe_with, samples
from tests.helpers.integer_graphs import finished_body, real, run, run_old

TARGET = Target()
NAMES = ("7 up", "cat", "dog: small", "émeu", "traffic light")
PICTURES = 8


ON_ANCHORS = [(heads.blazeface, heads.BLAZEFACE), (detectors.retinanet, heads.RETINANET)]


def consumer_of(graph, program, names=NAMES, **keys):
    return consumer_for(recipe_with(output__consumer=program, **keys), graph, INPUTS, names, decoder_of(graph, **keys))


def deliver(graph, program, **keys):
    consumer = consumer_of(graph, program, **keys)
    split = consumer.shape(split_tail(simplify(consumer.adapt(graph), TARGET).graph, TARGET))
    body = finished_body(split, INPUTS, samples(), consumer.settings.input_type, consumer.settings.output_type)
    delivery = consumer.deliver(body, split.tail)
    mapping = predict(delivery.model, TARGET, tail_operators=delivery.tail_operators)
    assert all(op.expected_on_cpu for op in mapping.operators if op.runs_on == "cpu")
    return delivery


def text_of(delivery, role):
    (content,) = [content for found, _, content in delivery.files if found == role]
    return content.decode()


def assert_finds_the_float_models_boxes(graph, read, least_share=0.9, **keys):
    decoder, hits = decoder_of(graph, **keys).model_dump(), []
    for picture, feed in zip(pictures(PICTURES), feeds(PICTURES), strict=True):
        expected = decode(run(graph, feed), decoder, min_score=0.5, max_overlap=0.3)
        hits += frigate.matches(read(picture), expected, (HEIGHT, WIDTH), score_error=0.08, least_overlap=0.85)
    assert len(hits) >= 5 and np.mean(hits) >= least_share


def classifier():
    net = Net()
    return net.finished(scores=net.softmax(net.reshape(net.reduce("MEAN", net.head(net.levels[0], 5), [1, 2]), (1, 5))))


@pytest.mark.parametrize(
    "make",
    [
        detectors.yolov8,
        partial(detectors.yolov8, pixels=True, one_convolution=True),
        partial(detectors.yolov8, classes=1),
        partial(detectors.yolov8, classes=64),
        detectors.nms_free,
    ],
)
def test_frigates_yolo_arithmetic_gets_the_float_models_boxes(make):
    graph = make()
    delivery = deliver(graph, "frigate")
    model = delivery.model
    assert [x.dtype for x in (*model.inputs, *model.outputs)] == ["uint8", "int8", "int8"]
    assert "yolo-generic" in text_of(delivery, "consumer") and model.outputs[1].quantization.zero_point >= 0
    assert_finds_the_float_models_boxes(
        graph, lambda picture: frigate.yolo_candidates(model, run_old(model, [picture]))
    )
    (through_tail,) = run_old(delivery.tail, run(model, pictures(1)))
    assert through_tail.shape == graph.outputs[0].shape


@pytest.mark.parametrize("classes", [1, 5])
def test_frigate_reads_a_model_that_came_quantized(classes):
    graph = detectors.yolov8(classes)
    source = finished_body(Split(graph), INPUTS, samples(), "int8", "int8")
    consumer = consumer_of(graph, "frigate")
    split = consumer.shape(split_tail(simplify(source, TARGET).graph, TARGET))
    body = with_io_types(repair(legalize(split.body, TARGET).graph).graph, "uint8", "int8")
    model = consumer.deliver(body, split.tail).model
    assert_finds_the_float_models_boxes(
        graph, lambda picture: frigate.yolo_candidates(model, run_old(model, [picture])), 0.8
    )


def test_logits_whose_zero_point_would_wrap_are_moved_to_a_safe_grid():
    graph = detectors.yolov8()
    consumer = consumer_of(graph, "frigate")
    split = consumer.shape(split_tail(graph, TARGET))
    logits = split.body.outputs[1]
    unsafe = split.body.substitute({logits: logits.but(quantization=Quantization.of(0.05, -100))})
    body = finished_body(replace(split, body=unsafe), INPUTS, samples(), output_type="int8")
    assert body.outputs[1].quantization.zero_point < 0
    assert consumer.deliver(body, split.tail).model.outputs[1].quantization.zero_point >= 0


@pytest.mark.parametrize("program", ["frigate", "pycoral"])
@pytest.mark.parametrize(
    "make",
    [
        detectors.ssd,
        partial(detectors.ssd, 2),
        detectors.yolov5,
        detectors.fastestdet,
        partial(detectors.yolov8, extras="masks"),
    ],
)
def test_any_detector_gets_ssds_four_outputs(make, program):
    graph = make()
    delivery = deliver(graph, program)
    model = delivery.model
    assert delivery.tail_mode == "inline" and not model.envelope.signatures
    assert [x.dtype for x in (*model.inputs, *model.outputs)] == ["uint8"] + ["float32"] * 4
    assert_finds_the_float_models_boxes(graph, lambda picture: frigate.ssd_detections(run_old(model, [picture])), 0.7)


@pytest.mark.parametrize(
    ("make", "keys"),
    [(heads.yolox, {}), (heads.nanodet, {}), (partial(heads.boxes_and_scores, 1, background=True), {}), *ON_ANCHORS],
)
def test_a_head_that_leaves_decoding_to_the_application_gets_ssds_outputs(make, keys):
    graph = make()
    model = deliver(graph, "frigate", names=(), **keys).model
    assert_finds_the_float_models_boxes(
        graph, lambda picture: frigate.ssd_detections(run_old(model, [picture])), 0.7, **keys
    )


def test_a_yolo_can_be_built_as_frigates_ssd():
    graph = detectors.yolov8()
    delivery = deliver(graph, "frigate", output__frigate_model_type="ssd")
    config = text_of(delivery, "consumer")
    assert yaml.safe_load(config)["model"]["model_type"] == "ssd" and "0.17" not in config
    assert_finds_the_float_models_boxes(
        graph, lambda picture: frigate.ssd_detections(run_old(delivery.model, [picture])), 0.7
    )


def test_a_join_that_is_too_large_to_map_is_left_to_the_host(monkeypatch):
    graph = detectors.yolov8()
    small = deliver(graph, "frigate").model
    monkeypatch.setattr(limits, "MAX_FLAT_ELEMENTS", 5000)  # As the real limit is to a model of 640 by 640.
    monkeypatch.setattr(limits, "PROVEN_ROW_JOINING_ELEMENTS", 5000)
    delivery = deliver(graph, "frigate")
    mapping = predict(delivery.model, TARGET, tail_operators=delivery.tail_operators)
    on_cpu = [op for op in mapping.operators if op.runs_on == "cpu"]
    assert [op.kind for op in on_cpu] == ["RESHAPE", "CONCATENATION"] and all(op.expected_on_cpu for op in on_cpu)
    assert not mapping.unknown_op_indices and "frigate-head-joined-on-host" in codes(delivery.notices)
    for joined, wanted in zip(run_old(delivery.model, pictures(1)), run_old(small, pictures(1)), strict=True):
        np.testing.assert_array_equal(joined, wanted)


@pytest.mark.parametrize(
    ("names", "tracked", "attributes"),
    [
        (("no", "7", "a: b"), ["no", "7", "a: b"], None),
        (("person", *map(str, range(79))), ["person"], None),
        (("face",), ["face"], {}),
        (("person", "face"), ["person", "face"], None),
    ],
)
def test_frigates_config_tracks_the_models_classes(names, tracked, attributes):
    ((*_, text),) = [
        file for file in consumer_of(detectors.yolov8(), "frigate", names)._files() if file[0] == "consumer"
    ]
    config = yaml.safe_load(text)
    assert (config["objects"]["track"], config["model"].get("attributes_map")) == (tracked, attributes)
    assert b"Frigate 0.17" in text


def test_pycoral_reads_an_nms_free_head():
    graph = detectors.nms_free()
    model = deliver(graph, "pycoral").model
    assert_finds_the_float_models_boxes(graph, lambda picture: frigate.ssd_detections(run_old(model, [picture])))


def test_frigates_config_and_labels():
    delivery = deliver(detectors.yolov8(), "frigate", name='yard: "north" #2')
    config = yaml.safe_load(text_of(delivery, "consumer"))["model"]
    assert "frigate-input-not-square" in codes(delivery.notices)
    assert (config["width"], config["height"], config["model_type"]) == (WIDTH, HEIGHT, "yolo-generic")
    assert config["path"] == '/config/model_cache/yard: "north" #2_quant_edgetpu.tflite'
    assert config["labelmap_path"].removeprefix("/config/model_cache/") in [name for _, name, _ in delivery.files]
    assert [line.split(" ", 1) for line in text_of(delivery, "labels").splitlines()] == [
        [str(index), name] for index, name in enumerate(NAMES)
    ]


def as_ultralytics_runs(model, picture):
    """It quantizes values from 0 to 1 by the input's scale, and multiplies every output by its own."""
    grid = model.inputs[0].quantization
    stored = np.rint(picture / 255 / grid.scale + grid.zero_point).astype(np.int8)
    assert model.inputs[0].dtype == "int8" and all(y.is_quantized for y in model.outputs)
    return real(model, run_old(model, [stored]))


def description_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        text = archive.read("metadata.json").decode()
    assert ast.literal_eval(text) == json.loads(text)  # As old releases read it, and as new ones do.
    return json.loads(text)


@pytest.mark.parametrize(
    ("make", "task", "shape"),
    [
        (detectors.yolov8, "detect", (1, 9, 126)),
        (partial(detectors.yolov8, pixels=True, extras="masks"), "segment", (1, 13, 126)),
        (partial(detectors.yolov8, pixels=True, extras="pose"), "pose", (1, 12, 126)),
        (detectors.yolov5, "detect", (1, 9, 378)),
        (detectors.fastestdet, "detect", (1, 9, 96)),
        (detectors.nms_free, "detect", (1, 20, 6)),
    ],
)
def test_ultralytics_gets_one_file_with_boxes_in_0_to_1(make, task, shape):
    graph = make()
    model = deliver(graph, "ultralytics").model
    description = description_of(write_graph(model))
    assert (description["task"], description["imgsz"]) == (task, [HEIGHT, WIDTH])
    assert tuple(description["names"].values()) == NAMES and description["end2end"] == (shape[2] == 6)
    assert model.outputs[0].shape == shape and model.outputs[0].name == graph.outputs[0].name

    def read(picture):
        rows = as_ultralytics_runs(model, picture)[0][0]
        if description["end2end"]:
            return rows[:, [5, 4, 1, 0, 3, 2]]
        x, y, width, height = rows[:4]
        corners = [y - height / 2, x - width / 2, y + height / 2, x + width / 2]
        return np.stack([rows[4:9].argmax(axis=0), rows[4:9].max(axis=0), *corners], axis=1)

    assert_finds_the_float_models_boxes(graph, read)
    if task == "pose":
        keypoints = as_ultralytics_runs(model, pictures(1)[0])[0][0, 9:11].T * (WIDTH, HEIGHT)
        np.testing.assert_allclose(keypoints, run(graph, feeds(1)[0])[0][0, 9:11].T, atol=1)


def test_metadata_is_put_back_on_the_compiled_file_and_names_are_inherited():
    graph = detectors.yolov8()
    compiled = write_graph(graph)
    finished = consumer_of(graph, "ultralytics").finish(compiled)
    assert finished.startswith(compiled) and description_of(finished)["task"] == "detect"
    exported = read_graph(finished)
    assert consumer_of(exported, "frigate", names=()).subject.class_names == NAMES
    assert description_of(consumer_of(exported, None).finish(compiled)) == description_of(finished)


@pytest.mark.parametrize("program", ["ultralytics", "pycoral"])
def test_a_classifier_needs_no_tail_and_gets_a_script(program):
    delivery = deliver(classifier(), program, name="it's")
    assert delivery.tail_mode == "none" and delivery.model.outputs[0].is_quantized
    constants = [node.value for node in ast.walk(ast.parse(text_of(delivery, "consumer"))) if hasattr(node, "value")]
    assert "it's_quant_edgetpu.tflite" in constants


def test_pycorals_cast_to_bytes_keeps_a_segmenters_classes():
    net = Net()
    graph = net.finished(y=net.resize("RESIZE_BILINEAR", net.head(net.levels[0], 4), (257, 385), align_corners=True))
    delivery = deliver(graph, "pycoral")
    (scores,) = run_old(delivery.model, pictures(1))
    assert delivery.tail_mode == "inline"
    assert np.mean(scores.astype(np.uint8).argmax(-1) == run(graph, feeds(1)[0])[0].argmax(-1)) > 0.95


@pytest.mark.parametrize(
    ("make", "program", "keys", "words"),
    [
        (classifier, "frigate", {}, "Frigate reads a detector's boxes"),
        (detectors.retinanet, "pycoral", {"task": "detection"}, "pycoral reads"),
        (detectors.ssd, "ultralytics", {}, "Ultralytics reads"),
        (detectors.yolov8, "frigate", {"output__output_type": "uint8"}, "needs int8"),
        (detectors.yolov8, "ultralytics", {"output__input_type": "uint8"}, "needs int8"),
        (detectors.yolov8, "ultralytics", {"output__tail": "split"}, "needs inline"),
        (detectors.yolov5, "frigate", {"output__frigate_model_type": "yolo-generic"}, "16 bins a side"),
        (detectors.yolov8, "pycoral", {"output__frigate_model_type": "ssd"}, "not for Frigate"),
    ],
)
def test_what_a_program_cannot_read_is_an_error(make, program, keys, words):
    with pytest.raises(InputError, match=words):
        consumer_of(make(), program, **keys)
