import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.detection.recognition import find_decoder
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.runtime import boxes as portable
from tests.helpers import detectors
from tests.helpers.detectors import INPUTS, Net, decoder_of, recipe_with
from tests.helpers.requirements import old_python

MODELS = [
    (detectors.yolov8, {"layout": "yolov8", "classes": 5, "units": "normalized", "fields_first": True}),
    (partial(detectors.yolov8, 1, pixels=True), {"layout": "yolov8", "classes": 1, "units": "pixels"}),
    (partial(detectors.yolov8, 2), {"layout": "yolov8", "classes": 2}),
    (partial(detectors.yolov8, 200), {"layout": "yolov8", "fields_first": True}),
    (partial(detectors.yolov8, extras="masks"), {"layout": "yolov8", "classes": 5, "outputs": (0,)}),
    (partial(detectors.yolov8, 1, extras="pose"), {"layout": "yolov8", "classes": 1}),
    (detectors.yolov5, {"layout": "yolov5", "classes": 5, "units": "pixels", "fields_first": False}),
    (partial(detectors.yolov5, 1), {"layout": "yolov5", "classes": 1}),
    (detectors.nms_free, {"layout": "nms_free", "units": "pixels"}),
    (detectors.ssd, {"layout": "ssd", "outputs": (0, 1, 2, 3)}),
    (partial(detectors.ssd, tensorflow=2), {"layout": "ssd", "outputs": (1, 3, 0, 2)}),
    (detectors.fastestdet, {"layout": "fastestdet", "classes": 5}),
]


@pytest.mark.parametrize(("make", "expected"), MODELS)
def test_each_layout_is_recognised_with_data_and_without(make, expected):
    graph = make()
    for decoder in (decoder_of(graph), find_decoder(graph, Dataset(INPUTS), recipe_with())):
        assert {key: getattr(decoder, key) for key in expected} == expected


def test_other_outputs_are_not_taken_for_boxes():
    net = Net()
    segmenter = net.finished(y=net.softmax(net.head(net.levels[0], 9)))
    net = Net()
    flat_segmenter = net.finished(y=net.softmax(net.reshape(net.head(net.levels[0], 9), (1, 96, 9))))
    assert [decoder_of(graph) for graph in (segmenter, flat_segmenter, detectors.retinanet())] == [None] * 3


def test_the_recipe_settles_what_values_leave_open():
    keys = {"evaluate__box_layout": "yolov8", "evaluate__box_classes": 3, "evaluate__box_units": "normalized"}
    decoder = decoder_of(detectors.yolov8(), **keys)
    assert (decoder.layout, decoder.classes, decoder.units) == ("yolov8", 3, "normalized")


@pytest.mark.parametrize("keys", [{"evaluate__box_layout": "ssd"}, {"evaluate__box_classes": 6}])
def test_a_statement_that_cannot_fit_is_an_error(keys):
    with pytest.raises(InputError, match="box_"):
        decoder_of(detectors.yolov8(), **keys)


def decode(layout, *outputs, every_class=False, **fields):
    decoder = BoxDecoder(layout=layout, height=100, width=200, outputs=tuple(range(len(outputs))), **fields)
    boxes, scores, classes = portable.decode(outputs, decoder.model_dump(), every_class=every_class)
    return np.round(boxes).tolist(), np.round(scores.astype(float), 2).tolist(), classes.tolist()


def test_overlapping_boxes_are_suppressed_within_a_class():
    rows = [[0.5, 0.5, 0.2, 0.4, 0.8, 0.3], [0.505, 0.5, 0.2, 0.4, 0.9, 0], [0.1, 0.1, 0.1, 0.1, 0.1, 0.2]]
    output = np.array([rows]).transpose(0, 2, 1)
    assert decode("yolov8", output, classes=2, fields_first=True) == ([[81, 30, 121, 70]], [0.9], [0])
    assert decode("yolov8", output, classes=2, fields_first=True, every_class=True)[1:] == ([0.9, 0.3], [0, 1])


def test_each_layouts_arithmetic():
    box = [[40, 30, 60, 70]]
    assert decode("yolov5", [[[50, 50, 20, 40, 0.8, 0.1, 0.5]]], classes=2, units="pixels") == (box, [0.4], [1])
    assert decode("nms_free", [[[0.2, 0.3, 0.3, 0.7, 0.6, 6.9]]]) == (box, [0.6], [7])
    stale = [0, 0, 1, 1]
    assert decode("ssd", [[[0.3, 0.2, 0.7, 0.3], stale]], [[3, 1]], [[0.7, 0.9]], [1]) == (box, [0.7], [3])
    grid = np.zeros((1, 2, 4, 7))
    grid[0, 1, 2] = [0.5, 0, 0, 0, 0, 0, 1]
    for output in (grid, grid.transpose(0, 3, 1, 2)):
        assert decode("fastestdet", output, classes=2) == ([[50, 25, 150, 75]], [0.66], [1])


def test_no_detections_give_empty_arrays():
    assert decode("yolov8", np.zeros((1, 9, 6)), classes=2) == ([], [], [])


def test_the_decoder_runs_alone_on_the_boards_python():
    decoder = BoxDecoder(layout="yolov5", height=9, width=9, classes=1, units="pixels").model_dump()
    script = f"import boxes; print(boxes.decode([[[[5, 5, 2, 4, 1, 1]] * 2]], {decoder})[0].tolist())"
    printed = subprocess.check_output([old_python("2.5"), "-B", "-c", script], cwd=Path(portable.__file__).parent)
    assert printed.strip() == b"[[4.0, 3.0, 6.0, 7.0]]"
