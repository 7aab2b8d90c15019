"""Lists the public surface. To record that of a new release: python -m tests.records.surface > formats/FILE"""

import inspect
import json
import re
from typing import get_args

from pydantic import BaseModel

import edgetpu_pipeline
from edgetpu_pipeline.tasks.collection import namespace
from tests.helpers.requirements import PROJECT


def surface():
    """The names in each part of the surface, by that part's title."""
    public = {name: getattr(edgetpu_pipeline, name) for name in edgetpu_pipeline.__all__}
    parts = {"__all__": list(public), "recipe keys": list(recipe_keys(edgetpu_pipeline.Recipe))}
    classes = {*filter(inspect.isclass, public.values()), *_models_below(edgetpu_pipeline.Report)}
    for kind in classes:
        parts[f"class {kind.__name__}"] = list(_members(kind))
    for name, value in public.items():
        if inspect.isfunction(value):
            parts[f"function {name}"] = list(_parameters(value))
    for task in namespace.to_contexts():
        parts[f"task {task.name}"] = list(_flags(task))
    makefiles = "\n".join(file.read_text() for file in (PROJECT / "Makefile", *PROJECT.glob("make/*.mk")))
    parts["make targets"] = re.findall(r"^([a-z-]+):", makefiles, re.MULTILINE)
    return {title: sorted(set(names)) for title, names in sorted(parts.items())}


def recipe_keys(section, prefix=""):
    """A star stands for a name that the user chooses."""
    for name, field in section.model_fields.items():
        inner = next(_models_in(field.annotation), None)
        if inner is None:
            yield prefix + name
        else:
            yield from recipe_keys(inner, f"{prefix}{name}." if inner is field.annotation else f"{prefix}{name}.*.")


def _models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _models_below(model):
    model.model_rebuild()
    for field in model.model_fields.values():
        for inner in _models_in(field.annotation):
            yield from (inner, *_models_below(inner))


def _members(kind):
    yield from getattr(kind, "model_fields", ())
    for base in (base for base in kind.__mro__ if base.__module__.startswith("edgetpu_pipeline")):
        for name in vars(base):
            if not name.startswith(("_", "model_config", "model_post_init")):
                yield name
                if inspect.isroutine(member := getattr(kind, name)):
                    yield from (f"{name}({parameter})" for parameter in _parameters(member))


def _parameters(function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        yield parameter.name if parameter.kind is parameter.KEYWORD_ONLY else f"{position}:{parameter.name}"


def _flags(task):
    """With "=" after a flag that takes a value, and "=..." after one that may be repeated."""
    yield from (f"{position}:{argument.name}" for position, argument in enumerate(task.positional_args))
    for flag, argument in task.flags.items():
        yield f"{flag}=" if argument.takes_value else flag
        if argument.kind is list:
            yield f"{flag}=..."


if __name__ == "__main__":
    print(json.dumps({title: " ".join(names) for title, names in surface().items()}, indent=1))
