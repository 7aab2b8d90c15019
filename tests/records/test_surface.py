"""A program written against a release keeps working: the public surface may grow, and never shrinks."""

import json

import pytest

from edgetpu_pipeline import InputError, PipelineError, ToolError
from tests.helpers.formats import FORMATS
from tests.records.surface import surface

RELEASED = json.loads((FORMATS / "surface-1.json").read_text())


def test_every_released_name_is_still_there():
    today = surface()
    lost = [
        (part, name) for part, names in RELEASED.items() for name in names.split() if name not in today.get(part, ())
    ]
    assert lost == []


@pytest.mark.parametrize(("kind", "exit_code"), [(InputError, 2), (ToolError, 3)])
def test_the_errors_keep_their_base_their_attributes_and_their_exit_codes(kind, exit_code):
    error = kind(cause="It broke.", remedy="Mend it.")
    assert isinstance(error, PipelineError)
    assert (error.cause, error.remedy, error.exit_code) == ("It broke.", "Mend it.", exit_code)
