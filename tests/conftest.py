import os
import shutil
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from edgetpu_pipeline.support.files import CACHE_VARIABLE
from edgetpu_pipeline.tasks.collection import namespace
from edgetpu_pipeline.tasks.program import PipelineProgram
from tests.helpers.requirements import MADE_VARIABLE
from tests.helpers.small_project import write_project

pytest_plugins = ["tests.helpers.claims"]

settings.register_profile(
    "seeded", derandomize=True, max_examples=20, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    # Where bytecode is switched off, every child process would compile the package again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    if not hasattr(config, "workerinput"):  # The workers of xdist start later, and inherit the variable.
        folder = os.environ[MADE_VARIABLE] = tempfile.mkdtemp(prefix="sources-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_modifyitems(config, items):
    """In a parallel run the files with slow tests go first, so that no worker is left alone with one at the end."""
    if hasattr(config, "workerinput"):
        slow_files = {item.path for item in items if item.get_closest_marker("slow")}
        items.sort(key=lambda item: item.path not in slow_files)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests never see the user's cache, nor a compiler that is installed there, nor their Docker engine."""
    os.environ[CACHE_VARIABLE] = str(tmp_path_factory.mktemp("cache"))
    os.environ["DOCKER_HOST"] = f"unix://{tmp_path_factory.mktemp('docker')}/absent.sock"
    os.environ.pop("EDGETPU_COMPILER", None)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its exit code and all that it printed."""

    def run(*arguments):
        code = 0
        try:
            PipelineProgram(namespace=namespace).run(["edgetpu-pipeline", *map(str, arguments)])
        except SystemExit as stop:
            code = stop.code
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with a small classifier, its samples and its recipe, as the current one."""
    monkeypatch.chdir(tmp_path)
    return write_project(tmp_path)
