"""Loads a function of the user's, as its file is now, and reports what goes wrong in it."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import machinery
from pathlib import Path
from types import CodeType
from typing import Any

from edgetpu_pipeline.errors import InputError, PipelineError
from edgetpu_pipeline.recipe.base import split_function

_STANDARD_LIBRARY = Path(traceback.__file__).parent


def load_function(reference: Path) -> Callable[..., Any]:
    """Load `file.py:name` or `package.module:name`. This changes how the process imports, so call it in a child."""
    parts = split_function(reference)
    if parts is None:
        raise InputError(f"{reference} names no function.", "Write it as file.py:function.")
    source, name = parts
    with blaming(reference):
        function = getattr(_import_file(Path(source)) if source.endswith(".py") else _import(source), name, None)
    if not callable(function):
        raise InputError(f"{source} has no function named {name}.", "Check the name after the colon.")
    return function


@contextmanager
def blaming(reference: Path) -> Iterator[None]:
    """Report an error in the user's code as bad input, with the line of theirs that it came from."""
    try:
        yield
    except PipelineError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in str(reference)]
        where = f" at line {frames[-1].lineno}" if frames else ""
        raise InputError(f"{reference} raised {type(error).__name__}{where}: {error}", "Fix the function.") from error


class _SourceLoader(machinery.SourceFileLoader):
    """Python's bytecode cache misses an edit that keeps a file's size and second, and it litters the folder."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _import(module: str) -> Any:
    _read_afresh(Path.cwd())
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(module)


def _import_file(file: Path) -> Any:
    _read_afresh(file.parent)
    sys.path.insert(0, str(file.parent))  # It may import its neighbours, as it could if it were run.
    loader = _SourceLoader(f"user_{file.stem}", str(file))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _read_afresh(root: Path) -> None:
    """Have the modules under `root` imported from their source, but not those of an environment that lies there."""

    def finder_for(folder: str) -> machinery.FileFinder:
        path = Path(folder)
        is_installed = {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(_STANDARD_LIBRARY)
        if is_installed or not (path.is_relative_to(root) and path.is_dir()):
            raise ImportError
        extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
        return machinery.FileFinder(folder, extensions, (_SourceLoader, machinery.SOURCE_SUFFIXES))

    sys.path_hooks.insert(0, finder_for)
    sys.path_importer_cache.pop(str(root), None)
