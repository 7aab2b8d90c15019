"""A model that compiles, and then misbehaves on a stand-in for the Coral."""

import json
import sys

import pytest

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.commands.deploy import benchmark
from edgetpu_pipeline.errors import ToolError
from tests.board.sshd import CORAL_DOUBLE
from tests.helpers import fake_compiler
from tests.helpers.small_project import write_project
from tests.whole.field.outcomes import notices


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("device"))
    keys = {"output.folder": folder / "out", "compiler.path": fake_compiler.install(folder / "compiler")}
    recipe = Recipe.load(folder, keys | {"board.python": sys.executable, "board.runs": 2, "board.device": "usb"})
    build_edgetpu(recipe)
    return recipe


@pytest.fixture
def on_coral(recipe, tmp_path, monkeypatch):
    def run(**settings):
        (tmp_path / "coral.json").write_text(json.dumps(settings))
        monkeypatch.setenv("CORAL_DOUBLE", str(tmp_path / "coral.json"))
        monkeypatch.setenv("PYTHONPATH", str(CORAL_DOUBLE))
        return benchmark(recipe).device

    return run


def test_right_on_the_cpu_and_wrong_on_the_edge_tpu(on_coral):
    run = on_coral(fault="miscompiled", only_with="DEPTHWISE_CONV_2D")
    assert "parity" in [gate.name for gate in run.gates if gate.status == "failed"]
    finding = notices(run)["miscompiled_operator"]
    assert "DEPTHWISE_CONV_2D in middle" in finding and "--outputs" in finding


def test_package_requires_runtime_version_14_where_there_is_no_pycoral_to_ask(on_coral):
    with pytest.raises(ToolError, match=r"newer than this runtime version \(13\)") as refusal:
        on_coral(runtime=13, pycoral=False)
    assert "--min-runtime-version" in refusal.value.remedy
