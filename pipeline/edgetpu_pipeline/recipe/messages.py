"""Turns validation errors into a message that names the key and suggests the right one."""

import difflib
from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from edgetpu_pipeline.errors import InputError


def explain(error: ValidationError, schema: type[BaseModel], label: str) -> InputError:
    known = list(dotted_keys(schema))
    problems = dict.fromkeys(_problem(details, known) for details in error.errors())
    return InputError(f"{label}: {' '.join(problems)}", "The keys and their values are listed in docs/recipes.md.")


def dotted_keys(schema: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in schema.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from dotted_keys(field.annotation, f"{prefix}{name}.")


def _problem(details: ErrorDetails, known: list[str]) -> str:
    key = ".".join(part for part in details["loc"] if isinstance(part, str) and part)
    if details["type"] == "extra_forbidden":
        suggestion = _closest(key, known)
        return f"`{key}` is not a recipe key." + (f" Did you mean `{suggestion}`?" if suggestion else "")
    if details["type"] == "missing":
        return f"`{key}` is missing."
    if details["type"] == "model_type":
        return f"`{key}` should be a section, written [{key}]."
    rule = details["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0]
    return f"`{key}` is {repr(details['input'])[:80]}, but {rule[0].lower()}{rule[1:]}."


def _closest(key: str, known: list[str]) -> str | None:
    leaf = key.rpartition(".")[2].lower().replace("-", "_")
    in_another_section = [candidate for candidate in known if candidate.rpartition(".")[2] == leaf]
    close = difflib.get_close_matches(
        key.lower(), in_another_section or known, n=1, cutoff=0 if in_another_section else 0.7
    )
    return close[0] if close else None
