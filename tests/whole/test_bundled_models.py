import pytest

from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support.demo import demo_recipe
from tests.helpers.requirements import PROJECT

FOLDERS = sorted(file.parent for file in (PROJECT / "models").glob("*/recipe.toml"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_all_that_a_recipe_names_is_bundled_or_downloaded(folder):
    recipe = Recipe.load(folder)
    downloaded = [download.folder for download in recipe.downloads.values()]
    for path in filter(None, (recipe.model, recipe.data.calibration, recipe.data.evaluation, recipe.data.class_names)):
        assert path.exists() or any(map(path.is_relative_to, downloaded)), path
    assert f"`{folder.name}`" in (PROJECT / "docs" / "models.md").read_text()


def test_the_demo_needs_no_download_and_is_judged_on_other_images():
    recipe = Recipe.load(demo_recipe())
    calibration, evaluation = (
        {file.read_bytes() for file in folder.rglob("*.png")}
        for folder in (recipe.data.calibration, recipe.data.evaluation)
    )
    assert not recipe.downloads
    assert (len(calibration), len(evaluation), len(calibration & evaluation)) == (200, 1000, 0)
