import os

import pytest
from hypothesis import HealthCheck, settings

from edgetpu_pipeline.files import CACHE_VARIABLE

settings.register_profile(
    "seeded", derandomize=True, max_examples=20, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests never see the user's cache, nor a compiler that is installed there, nor their Docker engine."""
    os.environ[CACHE_VARIABLE] = str(tmp_path_factory.mktemp("cache"))
    os.environ["DOCKER_HOST"] = f"unix://{tmp_path_factory.mktemp('docker')}/absent.sock"
    os.environ.pop("EDGETPU_COMPILER", None)
