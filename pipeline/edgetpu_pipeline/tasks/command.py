"""Makes an Invoke task of a function and its flags, with `--container`."""

import gc
import inspect
import io
import signal
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.tasks.ending import clean_ending
from edgetpu_pipeline.tasks.flag import RECIPE, Flag, RecipeFlags

if TYPE_CHECKING:
    pass

_CONTAINER = Flag("container", "Run this task inside the project's image.", "switch")


def command(name: str, *flags: Flag) -> Callable[[Callable[..., int | None]], Task]:
    """Make an Invoke task of a function that takes its flags by keyword and returns an exit code.

    A flag that was not given is left to the function's default. With `RECIPE`, the function gets `recipe: RecipeFlags`.
    """

    def declare(function: Callable[..., int | None]) -> Task:
        def body(context: Context, *positional: Any, **named: Any) -> None:
            _prepare_process()
            named |= dict(zip((flag.parameter for flag in flags), positional, strict=False))
            given = {flag: value for flag in flags if (value := named.get(flag.parameter)) not in (None, False, [])}
            with clean_ending():
                if context.config.run.dry:
                    raise InputError("--dry is not supported: these tasks run no shell commands.", "Leave it out.")
                arguments = _arguments(flags, given)
                code = _in_container(name, given, arguments) if named.get("container") else function(**arguments)
            if code:
                raise Exit(code=code)

        body.__doc__, body.__name__ = function.__doc__, function.__name__
        return _task(name, body, (*flags, _CONTAINER))

    return declare


def _prepare_process() -> None:
    # Invoke switches bytecode off, which would have every run compile the whole package anew.
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
    gc.set_threshold(200_000)  # Start-up makes many objects and no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A name may hold what the terminal cannot encode.
    # A CI system cancels a job with SIGTERM, which deserves the same tidying up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _task(name: str, body: Callable[..., None], flags: tuple[Flag, ...]) -> Task:
    either = inspect.Parameter.POSITIONAL_OR_KEYWORD
    defaults = {flag.parameter: False if flag.kind == "switch" else None for flag in flags}
    parameters = [inspect.Parameter(parameter, either, default=default) for parameter, default in defaults.items()]
    body.__signature__ = inspect.Signature([inspect.Parameter("context", either), *parameters])  # type: ignore[attr-defined]
    return Task(
        body,
        name=name,
        positional=[flag.parameter for flag in flags if flag.positional],
        iterable=[flag.parameter for flag in flags if flag.kind == "list"],
        help={flag.parameter: flag.help for flag in flags},
        auto_shortflags=False,
    )


def _arguments(flags: tuple[Flag, ...], given: Mapping[Flag, Any]) -> dict[str, Any]:
    parsed = {flag: flag.parse(value) for flag, value in given.items()}
    arguments = {flag.parameter: value for flag, value in parsed.items() if not flag.key}
    if RECIPE in flags:
        arguments["recipe"] = RecipeFlags(parsed.get(RECIPE), {f.key: value for f, value in parsed.items() if f.key})
    return arguments


def _in_container(name: str, given: Mapping[Flag, Any], arguments: Mapping[str, Any]) -> int:
    from edgetpu_pipeline.tasks.in_container import run_in_container

    return run_in_container(name, given, arguments.get("recipe"))
