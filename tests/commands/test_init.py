import pytest

from edgetpu_pipeline import Recipe
from edgetpu_pipeline.commands.init import write_initial_recipe
from edgetpu_pipeline.graph.reader import load_graph


@pytest.mark.parametrize("name", ["données 模型", 'a "b" #c', "delete\x7f", "escape\x1b"])
def test_any_path_survives_in_the_written_recipe(project, name):
    (project / "calibration").rename(folder := project / name)
    stated = Recipe.from_keys({"model": "colours.tflite", "data.calibration": folder, "task": "classification"})
    written = Recipe.load(write_initial_recipe(stated, project / "new"))
    assert (written.data.calibration, written.task) == (folder, "classification")
    assert type(written.model_dump()["task"]) is str


def test_shapes_by_input_name_survive_in_the_written_recipe(project):
    (port,) = load_graph(project / "colours.tflite").inputs
    stated = Recipe.load(".", {"source.input_shapes": {port.name: port.shape}})
    written = Recipe.load(write_initial_recipe(stated, project / "new"))
    assert written.source.input_shapes == {port.name: port.shape}
