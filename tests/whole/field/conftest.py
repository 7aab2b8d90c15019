"""The failures that people have reported in public, each rebuilt in small and taken through the product."""

import numpy as np
import pytest

from edgetpu_pipeline import Recipe, build_edgetpu
from tests.helpers.sources import run_maker


@pytest.fixture(scope="session")
def models():
    return run_maker("tests.whole.field.make_models")


@pytest.fixture
def build(tmp_path):
    """Builds a model on the samples in the .npy beside it, if there is one. Keys are dotted with two underscores."""

    def run(model, **keys):
        stated = {"model": model, "output.folder": tmp_path / "out", "quantize.effort": "fast"}
        if (samples := model.with_suffix(".npy")).exists():
            stated["data.calibration"] = samples
            if np.load(samples).dtype == np.uint8:
                stated["preprocess.preset"] = "unit"
        return build_edgetpu(Recipe.from_keys(stated | {key.replace("__", "."): value for key, value in keys.items()}))

    return run
