"""The files that releases wrote. Never edit them."""

from tests.helpers.requirements import PROJECT

FORMATS = PROJECT / "tests" / "records" / "formats"


def assert_holds(today, released, where=""):
    """Everything in the `released` JSON is in today's too, which may have more keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in today, f"{where}.{key} is gone"
            assert_holds(today[key], value, f"{where}.{key}")
    elif isinstance(released, list):
        for index, pair in enumerate(zip(today, released, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert today == released, where
