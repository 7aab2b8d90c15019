"""Reads a recipe's TOML file."""

import re
import tomllib
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.files import decode_text, read_bytes

# tomllib takes quadratic time and memory over one dotted key, so that kind of nesting is refused beforehand.
_KEY_PART = r"""\.[ \t]*(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{limits.NESTING.most}}}")


def read_toml(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise InputError(f"There is no recipe at {file}.", "Check the path, or write one with `init --model PATH`.")
    limits.RECIPE_SIZE.check_file(file)
    try:
        text = decode_text(read_bytes(file))
        if _DEEP_KEY.search(text):
            raise limits.NESTING.refusal(file)
        return limits.parse_nested(tomllib.loads, text, file)
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text.", "Save it as UTF-8; a model goes after --model.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file} is not valid TOML: {error}.",
            'Mend that line. Text needs straight quotes ("), paths forward slashes, and decimals a point.',
        ) from error
