"""What all sections of a recipe share: strict keys, and paths that are made absolute once."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from edgetpu_pipeline.support.files import as_on_disk

DOWNLOAD_PREFIX = "download:"
_FUNCTION = re.compile(r"(?P<module>.+\.py|[A-Za-z_][\w.]+):(?P<name>[A-Za-z_]\w*)")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


def split_function(reference: str | Path) -> tuple[str, str] | None:
    """The two parts of `file.py:function` or `package.module:function`; None for anything else."""
    match = _FUNCTION.fullmatch(str(reference))
    return (match["module"], match["name"]) if match else None


def _locate(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | Path):
        raise ValueError("should be a path, in quotes")
    text, context = str(value), info.context or {}
    if not text.strip() or "\0" in text:
        raise ValueError("should be a path")
    if text.startswith(DOWNLOAD_PREFIX):
        name, _, inside = text.removeprefix(DOWNLOAD_PREFIX).partition("/")
        if name not in context.get("downloads", {}):
            raise ValueError(f"names the download {name!r}, but there is no [downloads.{name}]")
        return context["downloads"][name] / inside
    if (function := split_function(text)) and not function[0].endswith(".py"):
        return Path(text)
    path = Path(context.get("folder", "."), os.path.expanduser(text))  # noqa: PTH111 - Path's raises on ~nobody
    if "\\" in text and not path.exists():  # The recipe was written on Windows.
        path = Path(context.get("folder", "."), text.replace("\\", "/"))
    return as_on_disk(Path(os.path.abspath(path)))  # noqa: PTH100 - resolve() follows links, and renames the model


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[]() ").split(",") if item.strip()]
    return [value] if isinstance(value, int | float | Path) else value


# A path relative to the recipe, `download:NAME/inside`, or a function as `split_function` reads it.
Location = Annotated[Path, BeforeValidator(_locate)]
# Lets a tuple be written as one value, or as text with commas.
Listed = BeforeValidator(_listed)
