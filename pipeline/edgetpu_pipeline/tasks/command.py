"""Makes an Invoke task from a function and its flags, and adds `--container` and error handling."""

import gc
import inspect
import io
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from edgetpu_pipeline.errors import InputError, PipelineError, ToolError
from edgetpu_pipeline.tasks.console import without_control_codes
from edgetpu_pipeline.tasks.flags import RECIPE, Flag, RecipeFlags

_CONTAINER = Flag("container", "Run this task inside the project's image.", "switch")

INTERRUPTED = 130


def command(name: str, *flags: Flag) -> Callable[[Callable[..., int | None]], Task]:
    """Make an Invoke task of a function that takes its flags by keyword and returns an exit code.

    A flag that was not given is left to the function's default. With `RECIPE`, the function gets `recipe: RecipeFlags`.
    """

    def declare(function: Callable[..., int | None]) -> Task:
        def body(context: Context, *positional: Any, **named: Any) -> None:
            _prepare_process()
            named |= dict(zip((flag.parameter for flag in flags), positional, strict=False))
            given = {flag: value for flag in flags if (value := named.get(flag.parameter)) not in (None, False, [])}
            with _errors_as_messages():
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


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    """Turn whatever stops a task into a message and an exit code, never a traceback."""
    try:
        yield
    except PipelineError as error:
        raise Exit(without_control_codes(f"error: {error.cause}\n{error.remedy}"), error.exit_code) from None
    except KeyboardInterrupt:
        raise Exit("Interrupted. Nothing was left half-written.", INTERRUPTED) from None
    except BrokenPipeError:
        sys.stdout = None  # The reader, such as `head`, has seen enough.
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        remedy = "Check the path, its permissions and the free space."
        message = f"error: {error.strerror or error}{where}.\n{remedy}"
        raise Exit(without_control_codes(message), InputError.exit_code) from None
    except Exception as error:  # No other error is expected, so this is a bug.
        raise Exit(without_control_codes(_bug_report(error)), ToolError.exit_code) from None


def _bug_report(error: Exception) -> str:
    cause = f"error: A bug in edgetpu-pipeline stopped this task ({type(error).__name__}: {str(error)[:300]})."
    with tempfile.NamedTemporaryFile("w", errors="replace", prefix="edgetpu-pipeline-", delete=False) as log:
        traceback.print_exception(error, file=log)
    return f"{cause}\nPlease report it, with {log.name}."
