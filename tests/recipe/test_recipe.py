from pathlib import Path

import pytest

from edgetpu_pipeline import InputError, Recipe

TEXT = """
model = "net.h5"
[data]
calibration = "../photos"
[preprocess]
mean = [1, 2.5, 3]
std = 58
[gates]
max_accuracy_drop = 1
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "birds").mkdir()
    return tmp_path / "birds"


def load(folder, text, **overrides):
    (folder / "recipe.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    return Recipe.load(folder, overrides)


def test_paths_count_from_the_recipe_and_the_name_is_its_folder(folder):
    recipe = load(folder, TEXT)
    assert (recipe.name, recipe.model) == ("birds", folder / "net.h5")
    assert recipe.data.calibration == folder.parent / "photos"
    assert (recipe.preprocess.mean, recipe.preprocess.std) == ((1, 2.5, 3), (58,))
    assert recipe.out == Path.cwd() / "build" / "birds"


def test_flags_override_and_their_paths_count_from_here(folder):
    recipe = load(folder, TEXT, **{"model": "other.h5", "preprocess.mean": "4,5,6"})
    assert (recipe.name, recipe.model) == ("birds", Path.cwd() / "other.h5")
    assert (recipe.preprocess.mean, recipe.preprocess.std, recipe.gates.max_accuracy_drop) == ((4, 5, 6), (58,), 1)


def test_without_a_recipe_the_name_is_the_models_stem():
    assert Recipe(model="some/net.v2.keras", data="photos").name == "net.v2"


def test_a_recipe_saved_on_windows_reads_the_same(folder):
    windows = TEXT.replace('"../photos"', r"'..\photos'").replace("\n", "\r\n").encode("utf-8-sig")
    assert load(folder, windows) == load(folder, TEXT.encode("utf-16")) == load(folder, TEXT)


def test_a_stored_recipe_comes_back_equal(folder):
    recipe = load(folder, TEXT + '[evaluate]\nmetric = "scores.py:mine"')
    assert Recipe.model_validate(recipe.model_dump(mode="json")) == recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("max_accuracy_drop", "max_acuracy_drop"), "Did you mean `gates.max_accuracy_drop`"),
        ("mean = 3\n" + TEXT, "Did you mean `preprocess.mean`"),
        (TEXT.replace("[gates]", "[gate]"), "Did you mean `gates`"),
        (TEXT.replace("std = 58", "std = 0"), "`preprocess.std` is 0, but should be greater than 0"),
        (TEXT.replace("std = 58", "std = nan"), "`preprocess.std` is nan"),
        (TEXT.replace('model = "net.h5"', ""), "`model` is missing"),
        (TEXT.replace('"net.h5"', "3"), "should be a path"),
        (TEXT.replace('"net.h5"', '"download:net/a.h5"'), r"no \[downloads.net\]"),
        (TEXT.replace("= 1\n", "= 1,5\n"), "not valid TOML.*line 9"),
        ('name = "../up"\n' + TEXT, "usable as a file name"),
        ("format_version = 2\n" + TEXT, "`format_version` is 2"),
        ((TEXT + "# café").encode("cp1252"), "not UTF-8"),
        ("model = " + "[" * 5000, "limit of 100 levels"),
        ("a." * 20_000 + "a = 1", "limit of 100 levels"),
    ],
    ids=lambda value: value[:30] if len(value) < 60 else "",
)
def test_mistakes_are_named(folder, text, message):
    with pytest.raises(InputError, match=message):
        load(folder, text)
