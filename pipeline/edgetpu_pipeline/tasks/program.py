"""The installed command: the same tasks as `invoke`, with clearer help and usage errors."""

import difflib
import gc
import inspect
import re
import sys
from collections.abc import Callable

from invoke.exceptions import Exit, ParseError
from invoke.program import Program

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.tasks.collection import namespace
from edgetpu_pipeline.version import __version__

_NAME = "edgetpu-pipeline"
_HELP_FLAGS = {"-h", "--help"}
_UNKNOWN_WORD = re.compile(r"No idea what '(.*)' is!", re.DOTALL)


class PipelineProgram(Program):
    """Exits with 2 on a bad flag, and takes `TASK --help` as a request for help."""

    def normalize_argv(self, argv: list[str] | None) -> None:
        super().normalize_argv(argv)
        if (task := self._named_task()) and _HELP_FLAGS.intersection(self.argv):
            self.argv = [self.argv[0], "--help", task]

    def parse_core(self, argv: list[str] | None) -> None:
        self._explaining(lambda: Program.parse_core(self, argv))

    def parse_tasks(self) -> None:
        self._explaining(super().parse_tasks)

    def parse_cleanup(self) -> None:
        self._explaining(super().parse_cleanup)

    def print_help(self) -> None:
        print(f"Usage: {_NAME} TASK [flags]\n\nFor a task's flags: {_NAME} TASK --help\n")
        self.print_columns([(name, _docstring(name).partition("\n")[0]) for name in namespace.tasks])

    def print_task_help(self, name: str) -> None:
        context = self.parser.contexts[name]
        positional = "".join(f" {argument.name.upper()}" for argument in context.positional_args)
        print(f"Usage: {_NAME} {name}{positional} [flags]\n\n{_docstring(name)}\n")
        flags = map(context.help_for, context.flags)
        self.print_columns([(flag.replace("=STRING", " VALUE"), text) for flag, text in flags])

    def _named_task(self) -> str | None:
        return next((word for word in self.argv[1:] if word in namespace.tasks), None)

    def _explaining(self, parse: Callable[[], None]) -> None:
        try:
            parse()
        except (ParseError, ValueError) as error:
            task = self._named_task()
            remedy = f"See `{_NAME} {task} --help`." if task else f"See `{_NAME} --help`."
            raise Exit(f"error: {self._cause(str(error), task)}\n{remedy}", InputError.exit_code) from None

    def _cause(self, message: str, task: str | None) -> str:
        if unknown := _UNKNOWN_WORD.fullmatch(message):
            known = self.parser.contexts[task].flags if task else namespace.tasks
            close = difflib.get_close_matches(unknown[1], list(known), n=1, cutoff=0.45 if task is None else 0.7)
            suggestion = f" Did you mean {close[0]}?" if close else ""
            return f"{unknown[1]} is not {f'a flag of {task}' if task else 'a task'}.{suggestion}"
        if "needed value" in message:
            return f"{self.argv[-1]} needs a value."
        return message


def _docstring(task: str) -> str:
    return inspect.getdoc(namespace[task].body) or ""


def main() -> None:
    try:
        PipelineProgram(__version__, namespace, _NAME, _NAME).run(sys.argv)
    except BrokenPipeError:
        sys.stdout = None  # The reader, such as `head`, has seen enough.
    finally:
        gc.freeze()  # Spares the interpreter a last search for garbage as it exits.
