"""`--classes` gives the source's own answers for the kept classes, from smaller weights."""

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.commands.evaluate import score_file
from edgetpu_pipeline.data.dataset import Dataset
from edgetpu_pipeline.data.heads import describe_heads
from edgetpu_pipeline.data.kept_classes import class_numbers, with_kept_classes
from edgetpu_pipeline.data.label_kinds import Boxes, LabelledBox, Mask
from edgetpu_pipeline.data.labels.masks import IGNORED, MaskCoding
from edgetpu_pipeline.data.samples import Entry, Samples
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.graph.interpreter import Interpreter
from edgetpu_pipeline.importers.source import Source
from edgetpu_pipeline.importers.static_shapes import with_static_shapes
from edgetpu_pipeline.rewrites import selection
from edgetpu_pipeline.runtime.boxes import decode
from edgetpu_pipeline.stages.classes import keep_classes
from tests.helpers import detector_heads, detectors
from tests.helpers.small_project import write_project
from tests.helpers.tiny_builds import NAMES, build_detector, frame, imported

FEED = detectors.feeds(1, seed=3)[0]


def kept(graph, asked, task=None):
    boxes = None if task else detectors.decoder_of(graph)
    head = describe_heads(graph, detectors.INPUTS)[0] if task else None
    dataset = Dataset(detectors.INPUTS, task=task or "detection", class_names=NAMES, head=head)
    source, _, fewer = keep_classes(asked, Source(graph, graph, "tflite", False), dataset, boxes)
    return source.graph, boxes, fewer, [notice.code for notice in source.notices]


def found(graph, boxes, numbers):
    outputs = Interpreter(graph)(FEED)
    rows = zip(*decode(outputs, boxes.model_dump(), 0.02, 1, 10_000, every_class=True), strict=True)
    return np.array(sorted((numbers.index(n), *box.round(2), score) for box, score, n in rows if n in numbers))


def filters(graph):
    return sum(op.input(1).shape[0] for op in graph.operators if op.kind == "CONV_2D")


@pytest.mark.parametrize(
    ("make", "filters_of_a_class"),
    [
        (detectors.yolov8, 3),
        (lambda: detectors.yolov8(one_convolution=True), 3),
        (detectors.yolov5, 9),
        (detector_heads.yolox, 3),
        (detector_heads.nanodet, 3),
        (lambda: detector_heads.nanodet(joined=True), 3),
        (detector_heads.boxes_and_scores, 3),
        (detectors.fastestdet, 0),
    ],
)
@pytest.mark.parametrize(("asked", "numbers"), [(("dog", "1"), [3, 1]), (("cat",), [2])])
def test_a_detector_finds_the_same_boxes(make, filters_of_a_class, asked, numbers):
    whole = make()
    graph, boxes, fewer, codes = kept(whole, asked)
    wanted = found(whole, boxes, numbers)
    assert len(wanted)
    np.testing.assert_allclose(found(graph, fewer, list(range(len(numbers)))), wanted, atol=0.011)
    assert filters(whole) - filters(graph) == filters_of_a_class * (5 - len(numbers))
    assert codes == ["classes_kept" if filters_of_a_class else "classes_sliced"]
    assert [y.name for y in graph.outputs] == [y.name for y in whole.outputs]


def test_ssd_reports_the_new_class_numbers():
    whole = with_static_shapes(detectors.ssd())
    _, classes, scores, _ = Interpreter(whole)(FEED)
    best = int(classes[0, 0])
    graph, *_ = kept(whole, (str((best + 1) % 5), str(best)))
    _, new_classes, new_scores, _ = Interpreter(graph)(FEED)
    assert (new_classes[0, 0], new_scores[0, 0]) == (1, pytest.approx(scores[0, 0], abs=1e-5))
    assert filters(whole) - filters(graph) == 9


def test_a_detector_with_its_own_top_k_is_refused():
    with pytest.raises(InputError, match="chooses its best boxes itself"):
        kept(detectors.nms_free(), ("dog",))


def segmenter(ending):
    net = detectors.Net()
    logits = net.resize("RESIZE_BILINEAR", net.head(net.levels[0], 5), (64, 96))
    if ending == "ARG_MAX":
        classes = Tensor("y", (1, 64, 96), "int32")
        return net.finished(
            y=net.emit(ending, [logits, net.constant(3, "int32")], classes.shape, classes, output_type="int32")
        )
    return net.finished(y=net.softmax(logits) if ending else logits)


def test_a_segmenter_chooses_among_the_kept_classes():
    logits = Interpreter(segmenter(None))(FEED)[0][..., [0, 4, 2]]
    graph, *_, codes = kept(segmenter("ARG_MAX"), ("0", "eel", "cat"), "segmentation")
    assert np.mean(Interpreter(graph)(FEED)[0] == logits.argmax(-1)) > 0.999
    assert codes == ["classes_kept"]


def test_a_narrowed_softmax_is_said_to_be_inexact():
    chances = Interpreter(segmenter("SOFTMAX"))(FEED)[0][..., [4, 2]]
    graph, *_, codes = kept(segmenter("SOFTMAX"), ("eel", "cat"), "segmentation")
    np.testing.assert_allclose(Interpreter(graph)(FEED)[0], chances / chances.sum(-1, keepdims=True), atol=1e-4)
    assert codes == ["classes_kept", "classes_softmax", "classes_without_background"]
    with pytest.raises(InputError, match="keeps one class"):
        kept(segmenter("SOFTMAX"), ("eel",), "segmentation")


def test_wrong_weights_stop_the_build(monkeypatch):
    take = selection.take
    monkeypatch.setattr(selection, "take", lambda constant, indices, axis: take(constant, indices[::-1], axis))
    with pytest.raises(ToolError, match="changed the values"):
        kept(detectors.yolov8(), ("dog", "bee"))


def test_classes_go_by_name_synonym_or_number():
    assert class_numbers(["Traffic_Light", "0", "tabby cat"], ["a", "tabby, tabby cat", "traffic light"], 3) == (
        2,
        0,
        1,
    )


@pytest.mark.parametrize(
    ("asked", "names", "message"),
    [
        (["persn"], ["person", "car"], "no class 'persn'"),
        (["2"], ["person", "car"], "no class '2'"),
        (["car", "1"], ["person", "car"], "twice"),
        (["crane"], ["crane", "crane"], "Several classes"),
        (["1"], ["1", "2"], "both a class's number and the name"),
        (["car"], [], "have no names"),
    ],
)
def test_unclear_classes_are_refused(asked, names, message):
    with pytest.raises(InputError, match=message):
        class_numbers(asked, names, 2)


def relabelled(label, numbers):
    dataset = Dataset((), evaluation=Samples((Entry("a", (), label=label),), ()), class_names=("background", *"abc"))
    return with_kept_classes(dataset, numbers, 4).evaluation.entries[0].label


def test_labelled_boxes_follow():
    boxes = Boxes(tuple(LabelledBox(number, number, 0, 9, 9) for number in range(4)), True)
    assert [box[:2] for box in relabelled(boxes, (3, 1)).objects] == [(1, 1), (0, 3)]


@pytest.mark.parametrize(
    ("numbers", "wanted"), [((3, 0), [1, 1, 1, 0, IGNORED]), ((3, 1), [IGNORED, 1, IGNORED, 0, IGNORED])]
)
def test_masks_follow(tmp_path, numbers, wanted):
    Image.fromarray(np.array([[0, 1, 2, 3, 255]], np.uint8)).save(tmp_path / "mask.png")
    mask = relabelled(Mask(tmp_path / "mask.png"), numbers)
    assert MaskCoding.of([mask], 2, None, 0).read(mask).tolist() == [wanted]


def test_a_classifier_is_scored_on_its_kept_classes(tmp_path):
    keys = {"output.classes": [2, 0], "output.folder": tmp_path / "build", "quantize.effort": "fast"}
    report = build_edgetpu(Recipe.load(write_project(tmp_path), keys))
    assert report.interface.class_names == ("class 2", "class 0")
    assert (report.accuracy.samples, report.accuracy.metrics[0].built.value) == (20, 100)
    file = tmp_path / "build" / report.files_of("quantized")[0].name
    assert score_file(file, tmp_path, {}).accuracy.metrics == report.accuracy.metrics
    with pytest.raises(InputError, match="built with --classes"):
        score_file(file, None, {})


def test_the_shipped_model_names_the_kept_classes(tmp_path):
    folder = build_detector(tmp_path, **{"output.classes": "dog, bee"})
    model = imported(folder).Model(folder, device="cpu")
    assert model.class_names == ["dog", "bee"]
    assert set(model(frame()).classes.tolist()) == {0, 1}
