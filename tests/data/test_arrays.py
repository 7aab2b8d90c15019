import tracemalloc

import numpy as np
import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Tensor
from tests.helpers.datasets import codes, labels_of, noise, opened, shaped_model, write_text

PIXELS = noise(0, (5, 8, 8, 3))
IMAGENET = (PIXELS - np.array([123.675, 116.28, 103.53])) / [58.395, 57.12, 57.375]


def read(tmp_path, array, model=None, **keys):
    np.save(tmp_path / "x.npy", array)
    dataset = opened(tmp_path, model, eval=tmp_path / "x.npy", **keys)
    return dataset, np.concatenate([sample.arrays[0] for sample in dataset.evaluation])


@pytest.mark.parametrize(
    ("array", "preset"),
    [
        (PIXELS, "mobilenet"),
        (PIXELS[:, np.newaxis], None),
        (PIXELS.transpose(0, 3, 1, 2), "imagenet"),
        (np.asfortranarray(PIXELS), None),
        (PIXELS.astype(">f4"), "mobilenet"),
        (PIXELS.astype(np.int64), None),
        (PIXELS / 127.5 - 1, "mobilenet"),
        (PIXELS / 255, "unit"),
        (IMAGENET.transpose(0, 3, 1, 2), "imagenet"),
        (PIXELS[..., ::-1] - np.array([103.939, 116.779, 123.68]), "caffe"),
    ],
)
@pytest.mark.parametrize("shape", [(1, 8, 8, 3), (1, 3, 8, 8)])
def test_images_come_back_as_their_pixels_however_they_were_stored(tmp_path, array, preset, shape):
    _, pixels = read(tmp_path, array, shaped_model(shape), preprocess__preset=preset)
    np.testing.assert_array_equal(pixels, PIXELS)


@pytest.mark.parametrize("preset", ["mobilenet", "imagenet", "raw"])
def test_values_that_could_be_read_two_ways_are_refused(tmp_path, preset):
    with pytest.raises(InputError, match="neither pixels"):
        read(tmp_path, PIXELS / 255, preprocess__preset=preset)


def test_the_user_may_settle_it(tmp_path):
    _, pixels = read(tmp_path, PIXELS / 255, preprocess__preset="mobilenet", preprocess__arrays="normalized")
    assert pixels.min() >= 127
    with pytest.raises(InputError, match="says pixels"):
        read(tmp_path, IMAGENET, preprocess__arrays="pixels")


def test_floats_with_no_normalization_are_the_models_own_values(tmp_path):
    dataset, values = read(tmp_path, IMAGENET)
    assert dataset.inputs[0].image is None
    assert codes(dataset.notices) == {"arrays_are_values"}
    np.testing.assert_allclose(values, IMAGENET, rtol=1e-6)
    with pytest.raises(InputError, match="lack the shape"):
        read(tmp_path, IMAGENET, shaped_model((1, 3, 8, 8)))


@pytest.mark.parametrize(
    ("shape", "stored", "count"),
    [
        ((1, 8, 8, 3), (8, 8, 3), 1),
        ((1, 8, 8, 3), (4, 20, 30, 3), 4),
        ((1, 8, 8, 1), (3, 8, 8), 3),
        ((1, 8, 8, 1), (6, 64), 6),
        ((1, 8, 8), (3, 8, 8, 1), 3),
        ((1, 6), (6, 6), 6),
        ((1, 1), (7,), 7),
        ((1, 10, 3), (4, 3, 10), None),
    ],
)
def test_the_batch_axis_is_optional(tmp_path, shape, stored, count):
    array = noise(0, stored) if len(shape) == 4 else noise(0, stored) / 9 - 3
    if count is None:
        with pytest.raises(InputError, match="shape"):
            read(tmp_path, array - 0.5, shaped_model(shape))
    else:
        assert read(tmp_path, array, shaped_model(shape))[1].shape == (count, *shape[1:])


def test_an_npz_feeds_inputs_by_name_and_keeps_integers(tmp_path):
    model = shaped_model({"tokens": Tensor("tokens", (1, 4), "int32"), "Image": (1, 8, 8, 3)})
    tokens = np.arange(20).reshape(5, 4) + 2**24
    np.savez_compressed(tmp_path / "set.npz", image=PIXELS, tokens=tokens, labels=np.eye(3)[[0, 1, 2, 1, 0]])
    dataset = opened(tmp_path, model, eval=tmp_path / "set.npz")
    assert dataset.inputs[0].normalized(dataset.evaluation[1].arrays[0]).tolist() == [tokens[1].tolist()]
    assert list(labels_of(dataset).values()) == [0, 1, 2, 1, 0]
    np.savez(tmp_path / "set.npz", image=PIXELS, tokens=tokens / 2)
    with pytest.raises(InputError, match="of type int32"):
        opened(tmp_path, model, eval=tmp_path / "set.npz")
    np.savez(tmp_path / "set.npz", tokens, PIXELS)
    with pytest.raises(InputError, match="the model takes tokens, Image"):
        opened(tmp_path, model, eval=tmp_path / "set.npz")


def test_an_npz_may_hold_both_parts(tmp_path):
    np.savez(tmp_path / "set.npz", x_train=PIXELS[:3], y_train=[0, 0, 0], x_test=PIXELS[3:], y_test=[2, 1])
    dataset = opened(tmp_path, data=tmp_path / "set.npz")
    assert (len(dataset.calibration), list(labels_of(dataset).values())) == (3, [2, 1])


def test_a_folder_of_arrays_takes_its_labels_in_natural_order(tmp_path):
    for number in (2, 10):
        np.save(tmp_path / f"{number}.npy", PIXELS[0])
    np.save(tmp_path / "labels.npy", [0, 1])
    assert labels_of(opened(tmp_path, eval=tmp_path)) == {"2.npy": 0, "10.npy": 1}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}, {}], object), "pickled"),
        (np.where(np.arange(5)[:, None, None, None] == 3, np.nan, PIXELS), r"x\.npy\[3\] .* NaN"),
        (PIXELS.astype(complex), "complex"),
        (PIXELS[:0], "no samples|damaged"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, array, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, array)


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
@pytest.mark.parametrize("kept", [0, 30, 300])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    (np.save if name == "x.npy" else np.savez)(tmp_path / name, PIXELS)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(InputError, match="damaged"):
        opened(tmp_path, eval=tmp_path / name)


def test_a_large_array_is_streamed(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", np.zeros((200, 200, 200, 3), np.uint8))
    tracemalloc.start()
    count = sum(1 for _ in opened(tmp_path, shaped_model((1, 200, 200, 3)), eval=tmp_path / "x.npz").evaluation)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 200
    assert peak < 24_000_000 / 5


def function(tmp_path, body):
    header = "import numpy as np\nfrom PIL import Image\nX = np.arange(192, dtype='uint8').reshape(8, 8, 3)\n"
    return f"{write_text(tmp_path / 'user.py', f'{header}def samples():{chr(10)}    {body}')}:samples"


@pytest.mark.parametrize(
    ("body", "labels"),
    [
        ("yield from [X, X]", [None, None]),
        ("yield from [[X[None]], [X[None]]]", [None, None]),
        ("return [(Image.fromarray(X), 2), (X, 1)]", [2, 1]),
        ("yield np.stack([X, X]), [2, 1]", [2, 1]),
        ("return ({'x': X, 'label': n, 'note': object()} for n in (2, 1))", [2, 1]),
    ],
)
def test_a_function_may_yield_samples_in_the_usual_ways(tmp_path, body, labels):
    dataset = opened(tmp_path, eval=function(tmp_path, body))
    assert [sample.label for sample in dataset.evaluation] == labels
    assert dataset.evaluation[1].arrays[0].ravel().tolist() == list(range(192))


@pytest.mark.parametrize(("body", "warned"), [("yield {'b': X, 'a': X * 0}", False), ("yield [X * 0, X]", True)])
def test_a_function_feeds_several_inputs(tmp_path, body, warned):
    dataset = opened(tmp_path, shaped_model({"a": (1, 8, 8, 3), "b": (1, 8, 8, 3)}), eval=function(tmp_path, body))
    assert [array.max() for array in dataset.evaluation[0].arrays] == [0, 191]
    assert ("inputs_by_position" in codes(dataset.notices)) == warned


def test_an_endless_function_is_stopped_and_what_it_yields_is_hashed(tmp_path):
    endless = function(tmp_path, "while True: yield np.random.default_rng().integers(0, 256, X.shape, 'uint8')")
    first, second = (opened(tmp_path, data=endless, data__max_calibration_samples=6).calibration for _ in range(2))
    assert len(first) == 6
    assert first.digest != second.digest


@pytest.mark.parametrize(
    ("body", "message"),
    [("yield 1 / 0", "ZeroDivisionError at line 5"), ("return []", "no samples"), ("yield (", "SyntaxError")],
)
def test_a_functions_faults_are_bad_input(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, data=function(tmp_path, body))
