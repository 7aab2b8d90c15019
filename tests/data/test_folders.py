import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from edgetpu_pipeline.data.audit import audit
from edgetpu_pipeline.data.dataset import check_data
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support.isolation import isolated
from tests.helpers.datasets import codes, noise, opened, recipe_of, shaped_model, write_image, write_images, write_text


def names(samples):
    return sorted(entry.name for entry in samples.entries)


def test_images_are_found_among_stray_files(tmp_path):
    folder = write_images(tmp_path / "set", ["a.JPG", "deep/er/b.png", "c.Webp"])
    for stray in ("notes.txt", "Thumbs.db", "._a.JPG", "__MACOSX/a.JPG", ".cache/d.png", "e.dng"):
        write_text(folder / stray, "not an image")
    (folder / "deep/loop").symlink_to(folder)
    dataset = opened(tmp_path, eval=folder)
    assert names(dataset.evaluation) == ["a.JPG", "c.Webp", "deep/er/b.png"]
    assert "files_passed_over" in codes(dataset.notices)


@pytest.mark.parametrize(
    ("first", "second"),
    [("calibration", "evaluation"), ("Train", "valid"), ("images/train2017", "images/val2017"), ("train", "test")],
)
def test_a_folder_with_both_parts_is_used_as_such(tmp_path, first, second):
    write_images(tmp_path / "set" / first, ["a.png", "b.png"])
    write_images(tmp_path / "set" / second, ["c.png"], first_seed=9)
    dataset = opened(tmp_path, data=tmp_path / "set")
    assert (names(dataset.calibration), names(dataset.evaluation)) == (["a.png", "b.png"], ["c.png"])
    assert "split_found" in codes(dataset.notices)
    assert names(opened(tmp_path, eval=tmp_path / "set").evaluation) == ["c.png"]


@pytest.mark.parametrize(
    ("image", "mask"), [("images/a.png", "masks/a.png"), ("a.jpg", "a_mask.png"), ("a.jpg", "annotations/a.png")]
)
def test_masks_never_calibrate(tmp_path, image, mask):
    folder = write_images(tmp_path / "set", [image, mask])
    assert names(opened(tmp_path, data=folder).calibration) == [image]


def test_an_evaluation_folder_inside_the_calibration_folder_is_left_out(tmp_path):
    folder = write_images(tmp_path / "set", ["a.png", "held/b.png"])
    assert names(opened(tmp_path, data=folder, eval=folder / "held").calibration) == ["a.png"]


def test_a_share_is_set_aside_by_seed_and_duplicates_stay_together(tmp_path):
    folder = write_images(tmp_path / "set", 20)
    for file in list(folder.iterdir()):
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
    splits = [opened(tmp_path, data=folder, data__seed=seed) for seed in (0, 0, 1)]
    assert names(splits[0].evaluation) == names(splits[1].evaluation) != names(splits[2].evaluation)
    for split in splits:
        assert (len(split.calibration), len(split.evaluation)) == (32, 8)
        assert not {e.digest for e in split.calibration.entries} & {e.digest for e in split.evaluation.entries}


def test_a_large_folder_is_capped(tmp_path):
    dataset = opened(tmp_path, data=write_images(tmp_path / "set", 30), data__max_calibration_samples=10)
    assert (len(dataset.calibration), len(dataset.evaluation)) == (10, 6)
    assert "samples_capped" in codes(dataset.notices)


def test_the_digest_follows_contents_and_labels_but_not_the_place(tmp_path):
    folder = write_images(tmp_path / "set", 2)
    write_text(folder / "labels.csv", "0.png,0\n1.png,1\n")
    before = opened(tmp_path, eval=folder).evaluation.digest
    assert opened(tmp_path, eval=shutil.copytree(folder, tmp_path / "moved")).evaluation.digest == before
    write_text(folder / "labels.csv", "0.png,0\n1.png,2\n")
    relabelled = opened(tmp_path, eval=folder).evaluation.digest
    write_image(folder / "0.png", noise(7))
    assert len({before, relabelled, opened(tmp_path, eval=folder).evaluation.digest}) == 3


def test_a_calibration_image_is_decoded_once_across_processes(tmp_path):
    folder = write_images(tmp_path / "set", 5)
    samples = opened(tmp_path, data=folder).calibration
    first = isolated("Reading", list, samples)
    shutil.rmtree(folder)
    for before, after in zip(first, pickle.loads(pickle.dumps(samples)), strict=True):
        np.testing.assert_array_equal(before.arrays[0], after.arrays[0])


def test_several_inputs_pair_up_by_name(tmp_path):
    model = shaped_model({"serving_default_left:0": (1, 8, 8, 3), "right": (1, 8, 8, 3), "speed": (1, 2)})
    write_images(tmp_path / "set/left", ["2.png", "10.png"])
    write_images(tmp_path / "set/right", ["2.bmp", "10.bmp"], first_seed=5)
    np.save(tmp_path / "set/speed.npy", [[2, 2], [10, 10]])
    left, right, speed = opened(tmp_path, model, eval=tmp_path / "set").evaluation[1].arrays
    np.testing.assert_array_equal([left[0], right[0]], [noise(1), noise(6)])
    assert speed.tolist() == [[10, 10]]
    (tmp_path / "set/right/2.bmp").rename(tmp_path / "set/right/3.bmp")
    with pytest.raises(InputError, match="do not pair up"):
        opened(tmp_path, model, eval=tmp_path / "set")


@pytest.mark.parametrize(
    ("path", "message"),
    [("empty", "it is empty"), ("absent", "does not exist"), ("a.zip", "not a kind"), ("a.py", "no function")],
)
def test_what_cannot_hold_samples_is_refused_at_once(tmp_path, path, message):
    (tmp_path / "empty").mkdir()
    write_text(tmp_path / "a.zip", "")
    write_text(tmp_path / "a.py", "")
    with pytest.raises(InputError, match=message):
        check_data(recipe_of(data=tmp_path / path))


@pytest.mark.parametrize("kept", [0, 20, 700])
def test_a_corrupt_image_is_named(tmp_path, kept):
    file = write_image(tmp_path / "set/broken.jpg", noise(0, (64, 64, 3)))
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"broken\.jpg"):
        audit(opened(tmp_path, data=file.parent))


def test_the_audit_passes_a_good_set_and_names_each_fault(tmp_path):
    good, held = write_images(tmp_path / "good", 50), write_images(tmp_path / "held", 2, first_seed=90)
    assert not audit(opened(tmp_path, data=good, eval=held))
    bad = write_images(tmp_path / "bad", ["a.png", "b.png"], first_seed=90)
    write_image(bad / "same as a.bmp", noise(90))
    Image.new("RGB", (16, 8), "red").save(bad / "blank.png")
    notices = audit(opened(tmp_path, data=bad, eval=held, preprocess__resize="letterbox"))
    assert codes(notices) == {"constant_samples", "duplicate_samples", "few_samples", "evaluation_overlap"}
