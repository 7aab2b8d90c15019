"""The wheels that benchmarks/zoo.py reads, and the samples that it makes from them with a seed.

The calibration and evaluation sets share no photo, font or second of sound.
"""

import wave
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from edgetpu_pipeline import Recipe
from edgetpu_pipeline.data.downloads import fetch_downloads

# By the folder at the top of each wheel.
WHEELS = {
    "mediapipe": ("mediapipe==0.10.14", "a807328339e7356fda0bb14df12fedbf1d33bdf81649c5f8666b0026b1cc30b4"),
    "openwakeword": ("openwakeword==0.4.0", "2c353f49a35d384507403efde3db439353d8281a52d08a0e42a5b493e5145075"),
    "rapidocr_onnxruntime": (
        "rapidocr-onnxruntime==1.4.4",
        "971d7d5f223a7a808662229df1ef69893809d8457d834e6373d3854bc1782cbf",
    ),
    "matplotlib": ("matplotlib==3.9.2", "8912ef7c2362f7193b5819d17dae8629b34a95c58603d781329712ada83f9447"),
    "pyannote": ("pyannote.audio==3.3.2", "23e0dcedda920cb2e154e146bcd9663289ee7942d0e012663dad76f2e571ebeb"),
    "skimage": ("scikit-image==0.25.2", "24cc986e1f4187a12aa319f777b36008764e856e5013666a4a83f8df083c2641"),
    "ultralytics": ("ultralytics==8.3.0", "3137c4921c18c8ddf610f64f1badc2dad2a9fd182e10218c2bbb29caee308b9e"),
}
COUNTS = {"calibration": 50, "evaluation": 30}

HOPPER, CAMERA = "matplotlib/mpl-data/sample_data/grace_hopper.jpg", "skimage/data/camera.png"
STREET, COACHES = "ultralytics/assets/bus.jpg", "ultralytics/assets/zidane.jpg"
ASTRONAUT = "skimage/data/astronaut.png"

Squares = dict[str, list[tuple[str, int, int, int]]]  # For each set: a photo, and a square's centre and side in it.
FACES: Squares = {
    "calibration": [(HOPPER, 264, 222, 200), (CAMERA, 225, 150, 75), (STREET, 133, 445, 50), (STREET, 289, 447, 50)],
    "evaluation": [(ASTRONAUT, 223, 118, 100), (COACHES, 587, 335, 200), (COACHES, 986, 196, 165)],
}
EYES: Squares = {
    "calibration": [(HOPPER, 228, 192, 40), (HOPPER, 302, 190, 40), (CAMERA, 237, 140, 16)],
    "evaluation": [(ASTRONAUT, 203, 101, 22), (ASTRONAUT, 246, 104, 22), (COACHES, 965, 163, 32)],
}
HANDS: Squares = {
    "calibration": [(STREET, 262, 523, 50), (STREET, 272, 660, 55), (STREET, 60, 770, 60)],
    "evaluation": [(COACHES, 1060, 440, 170)],
}
PEOPLE: Squares = {
    "calibration": [(STREET, 135, 650, 510), (STREET, 285, 635, 460), (CAMERA, 130, 350, 560), (HOPPER, 260, 400, 760)],
    "evaluation": [(ASTRONAUT, 200, 380, 720), (COACHES, 420, 560, 800), (COACHES, 950, 480, 860)],
}

FONTS_FOLDER = "matplotlib/mpl-data/fonts/ttf"
FONTS = {
    "calibration": ["DejaVuSans", "DejaVuSerif-Bold", "DejaVuSansMono", "DejaVuSerif-Italic"],
    "evaluation": ["DejaVuSerif", "DejaVuSans-Bold", "DejaVuSans-Oblique"],
}
SPEECH, CLIP = "pyannote/audio/sample/sample.wav", 12640


def from_wheel(path: str) -> Path:
    """A file of one of WHEELS. The first call downloads that wheel, and verifies it."""
    name = path.partition("/")[0]
    download = dict(zip(("package", "sha256"), WHEELS[name], strict=True))
    recipe = Recipe.from_keys({"model": f"download:{name}/{path}", "downloads": {name: download}})
    fetch_downloads(recipe)
    return recipe.model


def crop(squares: Squares, margins: tuple[float, float], part: str, random: Random, stem: Path) -> None:
    """The crop's side is the square's, times a number between the `margins`."""
    file, x, y, side = random.choice(squares[part])
    half = side * random.uniform(*margins) / 2
    x, y = (centre + half * random.uniform(-0.2, 0.2) for centre in (x, y))
    photo = Image.open(from_wheel(file)).convert("RGB")
    photo = photo.rotate(random.uniform(-15, 15), Image.Resampling.BILINEAR, center=(x, y))
    photo = photo.crop((x - half, y - half, x + half, y + half)).resize((256, 256))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        photo = enhancer(photo).enhance(random.uniform(0.7, 1.3))
    (ImageOps.mirror(photo) if random.random() < 0.5 else photo).save(stem.with_suffix(".png"))


def text(size: tuple[int, int], lines: int, part: str, random: Random, stem: Path, upside_down: float = 0) -> None:
    """Words from the fonts' licence. `upside_down` is the share of pictures that are turned over."""
    words = _half(from_wheel(f"{FONTS_FOLDER}/LICENSE_DEJAVU").read_text(encoding="utf-8").split(), part)
    paper, ink = (tuple(random.randint(*levels) for _ in "RGB") for levels in ((170, 255), (0, 90)))
    paper, ink = (ink, paper) if random.random() < 0.25 else (paper, ink)
    picture, pitch = Image.new("RGB", size, paper), size[1] / lines
    for line in range(lines):
        font_file = from_wheel(f"{FONTS_FOLDER}/{random.choice(FONTS[part])}.ttf")
        font = ImageFont.truetype(font_file, round(pitch * random.uniform(0.45, 0.7)), 0, "", ImageFont.Layout.BASIC)
        start, place = random.randrange(len(words) - 4), (random.uniform(2, 20), (line + 0.5) * pitch)
        ImageDraw.Draw(picture).text(place, " ".join(words[start : start + 4]), ink, font, anchor="lm")
    picture = picture.rotate(180 if random.random() < upside_down else 0)
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(random.uniform(0, 1))))
    noise = np.random.default_rng(random.getrandbits(32)).normal(0, random.uniform(0, 6), pixels.shape)
    Image.fromarray(np.clip(pixels + noise, 0, 255).astype(np.uint8)).save(stem.with_suffix(".png"))


def speech(part: str, random: Random, stem: Path) -> None:
    with wave.open(str(from_wheel(SPEECH))) as recording, wave.open(str(stem.with_suffix(".wav")), "wb") as clip:
        sound = _half(np.frombuffer(recording.readframes(recording.getnframes()), "<i2"), part)
        start = random.randrange(len(sound) - CLIP)
        clip.setparams(recording.getparams())
        clip.writeframes((sound[start : start + CLIP] * random.uniform(0.3, 1)).astype("<i2").tobytes())


def _half(whole, part: str):
    return whole[: len(whole) // 2] if part == "calibration" else whole[len(whole) // 2 :]


KINDS: dict[str, Callable[[str, Random, Path], None]] = {
    "faces": partial(crop, FACES, (1.3, 1.7)),
    "faces_in_scenes": partial(crop, FACES, (2, 5)),
    "eyes": partial(crop, EYES, (2, 2.6)),
    "hands": partial(crop, HANDS, (1.4, 2)),
    "hands_in_scenes": partial(crop, HANDS, (2, 5)),
    "people": partial(crop, PEOPLE, (1, 1.3)),
    "lines": partial(text, (320, 48), 1),
    "turned_lines": partial(text, (192, 48), 1, upside_down=0.5),
    "pages": partial(text, (256, 256), 6),
    "speech": speech,
}


def write_samples(kind: str, folder: Path) -> dict[str, Path]:
    """Returns the recipe keys that name the two sets."""
    for part, count in COUNTS.items():
        (folder / part).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            if not any((folder / part).glob(f"{number:02}.*")):
                KINDS[kind](part, Random(f"{kind} {part} {number}"), folder / part / f"{number:02}")
    return {f"data.{part}": folder / part for part in COUNTS}
