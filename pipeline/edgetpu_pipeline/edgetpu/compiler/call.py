"""One call of the compiler: the model, and the flags."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgetpu_pipeline.edgetpu.compiler.run import PROGRAM
from edgetpu_pipeline.graph import Graph
from edgetpu_pipeline.recipe.compiler import CompilerSection

DEFAULT_TIMEOUT_SECONDS = 180

# The release that brought each flag.
_SINCE = {
    "--num_segments": (2, 1),
    "--enable_multiple_subgraphs": (15, 0),
    "--timeout_sec": (16, 0),
    "--search_delegate": (16, 0),
}
LAST_RELEASE = (16, 0)


@dataclass(frozen=True)
class CompilerCall:
    graph: Graph
    name: str
    settings: CompilerSection
    release: tuple[int, ...] = LAST_RELEASE
    search_step: int | None = None

    def but(self, **changes: Any) -> "CompilerCall":
        return replace(self, **changes)

    def with_settings(self, **settings: Any) -> "CompilerCall":
        return self.but(settings=self.settings.model_copy(update=settings))

    def supports(self, flag: str) -> bool:
        return self.release >= _SINCE.get(flag, ())

    @property
    def flags(self) -> tuple[str, ...]:
        settings = self.settings
        flags = ["--show_operations"]
        if settings.multiple_subgraphs:
            flags += ["--enable_multiple_subgraphs"]
        if settings.min_runtime_version:
            flags += ["--min_runtime_version", str(settings.min_runtime_version)]
        if settings.segments > 1:
            flags += ["--num_segments", str(settings.segments)]
        if settings.timeout_seconds != DEFAULT_TIMEOUT_SECONDS and self.supports("--timeout_sec"):
            flags += ["--timeout_sec", str(settings.timeout_seconds)]
        if self.search_step:
            flags += ["--search_delegate", "--delegate_search_step", str(self.search_step)]
        return tuple(flags)

    @property
    def output_stems(self) -> tuple[str, ...]:
        """What the compiler calls this model's results, before .tflite and .log."""
        count = self.settings.segments
        if count == 1:
            return (f"{self.name}_edgetpu",)
        return tuple(f"{self.name}_segment_{index}_of_{count}_edgetpu" for index in range(count))

    @property
    def arguments(self) -> tuple[str, ...]:
        """For a folder that holds this model and those that are compiled with it."""
        return self._arguments(*(f"{path.stem}.tflite" for path in self.settings.co_compile))

    @property
    def command(self) -> str:
        """For the user to run, in the build's folder."""
        return shlex.join((PROGRAM, *self._arguments(*self.settings.co_compile)))

    def _arguments(self, *others: str | Path) -> tuple[str, ...]:
        models = map(str, (f"{self.name}.tflite", *others))
        return (*self.flags, *(f"./{model}" if model.startswith("-") else model for model in models))
