import numpy as np
import pytest

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.data.heads import Head
from edgetpu_pipeline.evaluate.ranked_rows import paired_rows
from edgetpu_pipeline.evaluate.source_parity import Answers, compare_output


def detections(seed):
    """The best 300 of 2,000 boxes, of which 3 are objects and the rest nearly zero, with float noise in the scores."""
    rng = np.random.default_rng(0)
    boxes = rng.uniform(0, 640, (8, 2000, 4))
    scores = np.where(np.arange(2000) < 3, rng.uniform(0.3, 0.9, (8, 2000)), rng.uniform(0, 2e-6, (8, 2000)))
    scores += np.random.default_rng(seed).uniform(0, 6e-8, scores.shape)
    rows = np.dstack([boxes, scores, rng.integers(0, 80, scores.shape)])
    return np.take_along_axis(rows, np.argsort(-scores)[:, :300, None], axis=1)[:, None]


def passes(theirs, ours):
    found = compare_output(Answers(theirs, ours), Head(0, "boxes", "other", 0), None, is_selected=True)
    return found.judged.value <= found.limit


def passes_when_paired(theirs, ours):
    return all(map(passes, *paired_rows(theirs, ours)))


def test_tied_rows_may_come_in_any_order_in_one_output_or_several():
    theirs, ours = detections(1), detections(2)
    assert not passes(theirs, ours)
    assert passes_when_paired([theirs], [ours])
    assert passes_when_paired(np.split(theirs, [4, 5], axis=-1), np.split(ours, [4, 5], axis=-1))


@pytest.mark.parametrize("column", [0, 5])
def test_a_wrong_box_or_class_of_the_best_row_still_fails(column):
    theirs, ours = detections(1), detections(2)
    ours[:, :, :2, column] += 7
    assert not passes_when_paired([theirs], [ours])


def test_rows_whose_scores_differ_are_not_paired():
    ours = detections(2)
    ours[..., 4] *= 0.9
    assert paired_rows([detections(1)], [ours]) is None


def test_an_nms_free_head_with_tied_rows_passes_source_parity(project):
    """ONNX Runtime's sigmoid rounds scores near zero to a few values, so it ranks the background otherwise."""
    onnx = pytest.importorskip("onnx")
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        head (float[1, 3, 16, 16] image) => (float[1, 100, 5] rows) {
            features = Conv(image, weights, biases)
            flat = Reshape(features, shape)
            candidates = Transpose<perm = [0, 2, 1]>(flat)
            boxes, logits = Split<axis = 2>(candidates, sizes)
            scores = Sigmoid(logits)
            best, places = TopK<axis = 1>(scores, k)
            indices = Tile(places, repeats)
            chosen = GatherElements<axis = 1>(boxes, indices)
            rows = Concat<axis = 2>(chosen, best)
        }""")
    constants = {
        "weights": np.float32(rng.normal(0, 1, (5, 3, 1, 1)) * np.reshape([50, 50, 50, 50, 8], (5, 1, 1, 1))),
        "biases": np.float32([0, 0, 0, 0, -17]),
        "shape": [1, 5, 256],
        "sizes": [4, 1],
        "k": [100],
        "repeats": [1, 1, 4],
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(v), name) for name, v in constants.items())
    onnx.save(model, "head.onnx")
    keys = {"model": "head.onnx", "data.calibration": "calibration", "preprocess.mean": 127.5, "preprocess.std": 127.5}
    report = build_edgetpu(Recipe.from_keys(keys | {"quantize.effort": "fast", "task": "other"}))
    assert next(gate for gate in report.gates if gate.name == "source_parity").status == "passed"
