"""Turns whatever stops a task into a message and an exit code, never a traceback."""

import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from invoke.exceptions import Exit

from edgetpu_pipeline.errors import InputError, PipelineError, ToolError

if TYPE_CHECKING:
    pass

INTERRUPTED = 130


@contextmanager
def clean_ending() -> Iterator[None]:
    try:
        yield
    except PipelineError as error:
        raise Exit(f"error: {error.cause}\n{error.remedy}", error.exit_code) from None
    except KeyboardInterrupt:
        raise Exit("Interrupted. Nothing was left half-written.", INTERRUPTED) from None
    except BrokenPipeError:
        sys.stdout = None  # The reader, such as `head`, has seen enough.
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        remedy = "Check the path, its permissions and the free space."
        raise Exit(f"error: {error.strerror or error}{where}.\n{remedy}", InputError.exit_code) from None
    except Exception as error:  # Nothing was foreseen for it, so it is ours to mend.
        raise Exit(_bug_report(error), ToolError.exit_code) from None


def _bug_report(error: Exception) -> str:
    cause = f"error: A bug in edgetpu-pipeline stopped this task ({type(error).__name__}: {str(error)[:300]})."
    with tempfile.NamedTemporaryFile("w", errors="replace", prefix="edgetpu-pipeline-", delete=False) as log:
        traceback.print_exception(error, file=log)
    return f"{cause}\nPlease report it, with {log.name}."
