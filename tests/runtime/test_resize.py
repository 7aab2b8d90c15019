import json
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps

from edgetpu_pipeline.runtime import resize
from tests.helpers.datasets import noise
from tests.helpers.requirements import old_python

SQUARE = {"height": 8, "width": 8, "channels": 3}
ORANGE = (200, 100, 0)


def saved(image, path, **options):
    image.save(path, **options)
    return path


@pytest.fixture
def kinds(tmp_path):
    """Files of every kind, with the colour that each should come out as."""
    orange = Image.new("RGB", (12, 9), ORANGE)
    return {
        saved(orange.convert("RGBA"), tmp_path / "rgba.png"): ORANGE,
        saved(orange.convert("CMYK"), tmp_path / "cmyk.jpg", quality=100): ORANGE,
        saved(orange.quantize(), tmp_path / "palette.png", transparency=5): ORANGE,
        saved(Image.new("LA", (12, 9), (90, 255)), tmp_path / "grey.png"): (90, 90, 90),
        saved(Image.fromarray(np.full((9, 12), 90 * 257, np.uint16)), tmp_path / "deep.png"): (90, 90, 90),
        saved(Image.new("1", (12, 9), 1), tmp_path / "bits.png"): (255, 255, 255),
        saved(orange.resize((640, 480)), tmp_path / "large.jpg", quality=100): ORANGE,
    }


def turned_file(folder, orientation, suffix=".jpg"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(
        Image.fromarray(noise(0, (8, 16, 3))), folder / f"turned{orientation}{suffix}", exif=exif, subsampling=0
    )


def test_every_kind_of_image_gives_its_colour(kinds):
    for file, colour in kinds.items():
        pixels, _ = resize.read_pixels(file, SQUARE)
        assert pixels.shape == (8, 8, 3)
        assert np.abs(pixels.astype(int) - colour).max() <= 2, file.name


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_as_their_exif_data_say(tmp_path, orientation, suffix):
    file = turned_file(tmp_path, orientation, suffix)
    with Image.open(file) as image:
        shown = ImageOps.exif_transpose(image)
    pixels, size = resize.read_pixels(file, {"height": shown.height, "width": shown.width, "channels": 3})
    assert size == shown.size
    np.testing.assert_array_equal(pixels, shown)


def test_a_letterbox_centres_the_picture_between_bars():
    pixels = resize.to_pixels(Image.new("RGB", (40, 20), ORANGE), SQUARE | {"resize": "letterbox"})
    assert pixels[:, 0, 0].tolist() == [114, 114, 200, 200, 200, 200, 114, 114]


@pytest.mark.parametrize(("share", "columns"), [(1.0, range(8, 24, 2)), (0.5, range(12, 20))])
def test_a_crop_keeps_the_middle(share, columns):
    ramp = Image.fromarray(np.tile(np.arange(32, dtype=np.uint8), (16, 1)))
    settings = SQUARE | {"channels": 1, "resize": "crop", "crop_share": share, "interpolation": "nearest"}
    np.testing.assert_allclose(resize.to_pixels(ramp, settings)[0, :, 0], columns, atol=1)


@pytest.mark.parametrize("mode", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("size", [(200, 121), (121, 200)])
def test_boxes_and_masks_land_where_the_object_was(mode, size):
    picture = np.zeros(size[::-1], np.uint8)
    picture[50:90, 60:110] = 255
    settings = {"height": 96, "width": 96, "channels": 1, "resize": mode, "pad_value": 0}
    seen = resize.to_pixels(Image.fromarray(picture), settings)[..., 0] > 127
    rows, columns = np.nonzero(seen)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(resize.boxes_on_picture(np.array(box), size, settings), [[60, 50, 110, 90]], atol=1.5)
    mask = resize.mask_on_picture(seen, size, settings)
    assert np.count_nonzero((mask == 1) != (picture > 0)) < 200
    assert (mask == -1).any() == (mode == "crop")


def test_a_board_gets_the_same_pixels(kinds, tmp_path):
    files = [*kinds, turned_file(tmp_path, 6)]
    settings = [SQUARE | {"resize": mode} for mode in ("stretch", "crop", "letterbox")]
    script = (
        "import json, sys, resize; files, settings = json.load(sys.stdin);"
        "print(json.dumps([resize.read_pixels(f, s)[0].tolist() for f in files for s in settings]))"
    )
    there = subprocess.run(
        [old_python("2.5"), "-B", "-c", script],
        input=json.dumps([list(map(str, files)), settings]),
        cwd=resize.__file__.removesuffix("resize.py"),
        capture_output=True,
        text=True,
        check=True,
    )
    here = [resize.read_pixels(file, each)[0] for file in files for each in settings]
    np.testing.assert_allclose(json.loads(there.stdout), np.array(here, int), atol=2)
