"""The errors that are meant for users. Each says what went wrong and what to do about it."""

from typing import Any, ClassVar


class PipelineError(Exception):
    """A failure that is shown as a cause and a remedy, never as a traceback."""

    exit_code: ClassVar[int] = 3

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries, and a subclass may have a constructor of its own.
        return _restore, (type(self), self.__dict__)


class GateError(PipelineError):
    """The work was done, and its result is not good enough."""

    exit_code = 1


class InputError(PipelineError):
    """The model, the data, the recipe or a flag is at fault."""

    exit_code = 2


class ToolError(PipelineError):
    """A tool or a device is missing, or it failed."""

    exit_code = 3


def _restore(kind: type[PipelineError], attributes: dict[str, Any]) -> PipelineError:
    error = kind.__new__(kind)
    PipelineError.__init__(error, attributes["cause"], attributes["remedy"])
    error.__dict__.update(attributes)
    return error
