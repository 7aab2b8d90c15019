import tempfile

import pytest

from edgetpu_pipeline.support.files import CACHE_VARIABLE
from tests.helpers.small_project import write_project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A small classifier's folder, as the current one, with a cache and a temporary folder of its own beside it."""
    for name in ("project", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path / "project")
    with (write_project(tmp_path / "project") / "recipe.toml").open("a") as recipe:
        recipe.write('\n[quantize]\neffort = "fast"\n')
    return tmp_path / "project"
