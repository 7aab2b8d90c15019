"""Samples as people keep them: videos, HEIC, deep images, sound and tables of features."""

import av
import numpy as np
import pillow_heif
import pytest
import soundfile
from PIL import Image

from edgetpu_pipeline.data.video import read_frames
from edgetpu_pipeline.errors import InputError
from tests.helpers.datasets import codes, labels_of, opened, shaped_model, write_image, write_images, write_text

WAVEFORM = shaped_model((1, 800), (1, 2), "SOFTMAX")
FEATURES = shaped_model((1, 3), (1, 2), "SOFTMAX")
RAMP = np.linspace(0, 255, 64).round().reshape(8, 8)


def write_video(path, levels, rotation=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10, width=96, height=48, bit_rate=1_000_000)
        stream.set_display_rotation(rotation)
        for level in levels:
            pixels = (level + random.integers(0, 5, (48, 96, 3))).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


def levels_of(samples):
    return [round(sample.arrays[0].mean() / 50) * 50 for sample in samples]


def test_a_video_gives_each_scene_once(tmp_path):
    video = write_video(tmp_path / "door.mp4", [50] * 40 + [100] * 2 + [50] * 20 + [200] * 3)
    assert levels_of(opened(tmp_path, eval=video).evaluation) == [50, 100, 200]
    assert [frame.seconds for frame in read_frames(video)] == pytest.approx(np.arange(65) / 10)


def test_frames_are_spread_over_a_video_that_has_more_than_are_wanted(tmp_path):
    video = write_video(tmp_path / "fade.mp4", range(0, 250, 2))
    first, second = levels_of(opened(tmp_path, eval=video, data__max_evaluation_samples=2).evaluation)
    assert (first, second >= 100) == (0, True)


def test_videos_in_class_folders_are_labelled_and_share_no_frame(tmp_path):
    for name, levels in {"a/1.mp4": [50, 100], "b/1.mov": [200], "b/copy.mkv": [200], "c/1.avi": [150]}.items():
        write_video(tmp_path / "set" / name, levels)
    samples = opened(tmp_path, eval=tmp_path / "set").evaluation
    assert (levels_of(samples), [sample.label for sample in samples]) == ([50, 100, 200, 150], [0, 0, 1, 2])


def test_a_phones_video_is_turned_upright(tmp_path):
    assert next(read_frames(write_video(tmp_path / "a.mp4", [50], rotation=90))).picture().size == (48, 96)


@pytest.mark.parametrize(("name", "model"), [("a.mp4", None), ("a.heic", None), ("a.wav", WAVEFORM)])
def test_a_damaged_file_is_named(tmp_path, name, model):
    with pytest.raises(InputError, match=f"Cannot read.*{name}"):
        opened(tmp_path, model, eval=write_text(tmp_path / name, "not that")).evaluation[0]


def test_heic(tmp_path):
    folder = write_images(tmp_path / "set", 1)
    pillow_heif.from_pillow(Image.new("RGB", (64, 32), (200, 100, 20))).save(folder / "IMG_1.HEIC", quality=95)
    sample = opened(tmp_path, eval=folder).evaluation[1]
    assert sample.size == (64, 32)
    np.testing.assert_allclose(sample.arrays[0][0, 4, 4], (200, 100, 20), atol=3)


@pytest.mark.parametrize(
    ("suffix", "dtype", "bits", "assumed"),
    [
        (".tif", np.uint16, 12, True),
        (".png", np.uint16, 10, True),
        (".tif", np.uint16, 16, False),
        (".tif", np.int32, 8, True),
        (".tif", np.int32, 16, True),
        (".tif", np.int32, 31, True),
        (".tif", np.uint32, 32, False),
    ],
)
def test_deep_images_keep_their_brightness(tmp_path, suffix, dtype, bits, assumed):
    for name, share in (("bright", 1), ("dim", 0.2)):
        values = np.rint(RAMP * share * ((2**bits - 1) / 255)).astype(dtype)
        file = write_image(tmp_path / f"set/{name}{suffix}", values)
        if dtype == np.uint32:  # Pillow writes every 32-bit TIFF as signed, in its SampleFormat tag.
            file.write_bytes(file.read_bytes().replace(b"S\1\3\0\1\0\0\0\2", b"S\1\3\0\1\0\0\0\1"))
    dataset = opened(tmp_path, eval=tmp_path / "set")
    for sample, share in zip(dataset.evaluation, (1, 0.2), strict=True):
        np.testing.assert_allclose(sample.arrays[0][0, ..., 0], RAMP * share, atol=1)
    assert ("bit_depth_assumed" in codes(dataset.notices)) == assumed


def test_a_stated_bit_depth_is_used_and_checked(tmp_path):
    file = write_image(tmp_path / "a.tif", np.full((8, 8), 1020, np.uint16))
    assert opened(tmp_path, eval=file, preprocess__bit_depth=12).evaluation[0].arrays[0].max() == 64
    with pytest.raises(InputError, match="has the value 1020"):
        opened(tmp_path, eval=file, preprocess__bit_depth=8)


def tone(rate, seconds):
    return 0.5 * np.sin(2 * np.pi * 200 * np.arange(int(rate * seconds)) / rate)


def write_sound(path, wave, rate=8000, subtype="PCM_16"):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave, rate, subtype)
    return path


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
def test_sound_is_cut_into_windows_and_what_is_assumed_is_said(tmp_path, subtype):
    dataset = opened(tmp_path, WAVEFORM, eval=write_sound(tmp_path / "a.wav", tone(8000, 0.32), subtype=subtype))
    np.testing.assert_allclose(np.ravel([each.arrays[0] for each in dataset.evaluation]), tone(8000, 0.3), atol=0.01)
    assert {"sample_rate_assumed", "amplitude_assumed"} <= {n.code for n in dataset.notices if n.level == "warning"}


def test_sound_is_brought_to_the_stated_rate_and_amplitude(tmp_path):
    write_sound(tmp_path / "set/no/a.wav", tone(8000, 0.09))
    write_sound(tmp_path / "set/yes/a.flac", np.stack([tone(44100, 0.1)] * 2, axis=1), 44100)
    with pytest.raises(InputError, match="8000, 44100 Hz"):
        opened(tmp_path, WAVEFORM, eval=tmp_path / "set")
    dataset = opened(
        tmp_path, WAVEFORM, eval=tmp_path / "set", preprocess__sample_rate=8000, preprocess__amplitude=32768
    )
    assert labels_of(dataset) == {"no/a.wav": 0, "yes/a.flac": 1}
    for sample in dataset.evaluation:
        np.testing.assert_allclose(sample.arrays[0][0, 50:700], 32768 * tone(8000, 0.1)[50:700], atol=50)
    assert not {"sample_rate_assumed", "amplitude_assumed"} & codes(dataset.notices)


def test_sound_is_no_spectrogram(tmp_path):
    with pytest.raises(InputError, match="not a waveform"):
        opened(tmp_path, shaped_model((1, 49, 40, 1)), eval=write_sound(tmp_path / "a.wav", tone(8000, 1)))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1,0,0.5,-2.5\n0,1.5,2,3\n1,4,5,6\n", ()),
        ("0,0.5,-2.5,1\n1.5,2,3,0\n4,5,6,1\n", ()),
        ("\ufeffa,b,c,kind\r\n0,0.5,-2.5,yes\r\n\r\n1.5,2,3,no\r\n4,5,6,yes", ()),
        ("sep=;\nOur data;;;\na;Label;b;c;\n0;1;0,5;-2,5;\n1,5;0;2;3;\n4;1;5;6;\n", ()),
        (",0,1,2,label\n0,0,0.5,-2.5,1\n1,1.5,2,3,0\n2,4,5,6,1\n", ()),
        ("# label a b c\n1.0e+00 0 5e-1 -2.5\n0.0e+00 1.5 2 3\n1.0e+00 4 5 6\n", ()),
        ("0,1,0.5,-2.5\n1.5,0,2,3\n4,1,5,6\n", "2"),
    ],
    ids=["label first", "label last", "names", "spreadsheet", "pandas", "numpy", "stated"],
)
def test_a_table_of_features(tmp_path, text, columns):
    samples = opened(
        tmp_path, FEATURES, eval=write_text(tmp_path / "a.csv", text), data__label_columns=columns
    ).evaluation
    assert [sample.arrays[0].tolist() for sample in samples] == [[[0, 0.5, -2.5]], [[1.5, 2, 3]], [[4, 5, 6]]]
    assert [sample.label for sample in samples] == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,0.5,0.5,0\n1,0.5,0.7,0\n", "which is the label"),
        ("0,0.5,0.5,0.1\n1,0.5,0.7,0.1\n", "which is the label"),
        ("a,b,label\n0.5,0.5,1\n", "2 columns of features"),
        ("0.5,0.5,0.5\n0.5,,0.5\n", "Sample 2 .* column 2"),
        ("0.5,0.5,0.5\n0.5,0.5\n", "Sample 2 .* 2 cells"),
        ("0.5,nan,0.5\n", "NaN"),
        ("0.5,0.5,0.5\n#N/A,0.5,0.5\n", "#N/A"),
        ("file,label\na.jpg,1\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_a_table_that_leaves_doubt_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, FEATURES, eval=write_text(tmp_path / "a.csv", text))


def test_two_tables_whose_features_are_in_different_orders_are_refused(tmp_path):
    train = write_text(tmp_path / "train.csv", "a,b,c,label\n0.5,1.5,2.5,1\n")
    same = write_text(tmp_path / "same.csv", "label,A,B,C\n1,0.5,1.5,3.5\n")
    assert opened(tmp_path, FEATURES, data=train, eval=same).evaluation.labelled
    with pytest.raises(InputError, match="another order: c, a, b"):
        opened(tmp_path, FEATURES, data=train, eval=write_text(tmp_path / "val.csv", "c,a,b,label\n2.5,0.5,1.5,1\n"))


def test_an_empty_column_of_labels_is_a_warning(tmp_path):
    dataset = opened(tmp_path, FEATURES, eval=write_text(tmp_path / "a.csv", "a,b,c,label\n0.5,1.5,2.5,\n"))
    assert "labels_not_used" in codes(dataset.notices)


def test_a_label_that_stands_in_for_a_missing_feature_is_a_warning(tmp_path):
    dataset = opened(tmp_path, FEATURES, eval=write_text(tmp_path / "a.csv", "1,0.5,0.5\n0,0.5,0.7\n"))
    assert "label_column_unclear" in codes(dataset.notices)


def test_twelve_bits_of_colour_are_refused_and_not_read_as_black(tmp_path):
    def write_png(value):
        codec = av.CodecContext.create("png", "w")
        codec.width, codec.height, codec.pix_fmt = 8, 8, "rgb48be"
        frame = av.VideoFrame.from_ndarray(np.full((8, 8, 3), value, np.uint16), format="rgb48be")
        (tmp_path / "a.png").write_bytes(b"".join(map(bytes, [*codec.encode(frame), *codec.encode()])))
        return tmp_path / "a.png"

    assert opened(tmp_path, eval=write_png(90 * 257)).evaluation[0].arrays[0].max() == 90
    with pytest.raises(InputError, match="16-bit colour"):
        opened(tmp_path, eval=write_png(4095))
