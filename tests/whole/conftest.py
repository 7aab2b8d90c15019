import pytest

from tests.support.small_project import write_project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with a small classifier, its samples and its recipe, as the current one."""
    monkeypatch.chdir(tmp_path)
    return write_project(tmp_path)
