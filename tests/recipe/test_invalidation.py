from typing import Annotated

import pytest

from edgetpu_pipeline import Recipe
from edgetpu_pipeline.recipe.base import Section
from edgetpu_pipeline.recipe.invalidation import (
    PREPARE,
    Stage,
    build_sections,
    declarations,
    settings_for,
    shaping_settings,
)
from edgetpu_pipeline.recipe.messages import dotted_keys
from edgetpu_pipeline.recipe.model import OutputSection, section_hashes
from edgetpu_pipeline.support.cache import fingerprint

EVERY_SECTION = """
model = "m.tflite"
task = "detection"
source = { signature = "s", outputs = ["y"], weights = "w.pth", trust_code = true }
data = { seed = 3 }
preprocess = { mean = 1, std = [2, 3, 4] }
quantize = { effort = "best", requantize = true }
output = { folder = "out", tail = "inline" }
compiler = { version = 15, segments = 2, timeout_seconds = 5, budget_seconds = 9, path = "c" }
evaluate = { box_layout = "ssd" }
gates = { max_accuracy_drop = 1, max_latency_ms = 4 }
"""


def test_every_field_declares_what_it_invalidates():
    keys = set(dotted_keys(Recipe))
    sections = {key.partition(".")[0] for key in keys if "." in key}
    assert {".".join(path) for path in declarations(Recipe)} == keys - sections


def test_a_new_key_that_declares_nothing_is_refused():
    class Output(OutputSection):
        declared: Annotated[int, PREPARE] = 0
        forgotten: int = 0

    class Later(Section):
        output: Output

    with pytest.raises(TypeError, match=r"Output\.forgotten does not declare"):
        declarations(Later)


@pytest.mark.parametrize(
    ("key", "value", "first"),
    [
        ("source.outputs", "y", Stage.IMPORT),
        ("source.trust_code", True, Stage.IMPORT),
        ("output.tail", "none", Stage.PREPARE),
        ("preprocess.bgr", True, Stage.PREPARE),
        ("quantize.effort", "fast", Stage.QUANTIZE),
        ("compiler.timeout_seconds", 1, Stage.COMPILE),
        ("gates.min_output_levels", 2, Stage.EVALUATE),
        ("board.host", "me@board", Stage.NONE),
    ],
)
def test_a_key_changes_the_cache_keys_from_its_stage_on(key, value, first):
    before = Recipe(model="m.tflite")
    after = before.overridden({key: value})
    cached = list(Stage)[:-1]
    changed = [stage for stage in cached if settings_for(stage, before) != settings_for(stage, after)]
    assert changed == [stage for stage in cached if stage >= first]


def test_the_hashes_that_reports_store_are_those_of_format_1(tmp_path):
    """Otherwise every stored build and baseline would look out of date."""
    (tmp_path / "recipe.toml").write_text(EVERY_SECTION)
    recipe = Recipe.load(tmp_path)
    assert fingerprint(shaping_settings(recipe))[:16] == "5a4b63b8aee7c730"
    assert fingerprint(section_hashes(recipe))[:16] == "5aec78fb6e8f0c32"
    shaping = [name for name, shapes in build_sections(Recipe).items() if shapes]
    assert shaping == ["task", "source", "preprocess", "quantize", "output"]
