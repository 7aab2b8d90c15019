"""The compiler, and its settings, that a prediction is made for."""

from dataclasses import dataclass

from edgetpu_pipeline.recipe.compiler import COMPILERS, LAST_COMPILER, CompilerSection

_DEFAULT_RUNTIMES = {1: 10, 2: 13, 14: 13, 15: 13, 16: 14}


@dataclass(frozen=True)
class Target:
    compiler_version: int = LAST_COMPILER
    multiple_subgraphs: bool = False
    min_runtime_version: int | None = None

    @classmethod
    def of(cls, section: CompilerSection, installed_version: str | None = None) -> "Target":
        """What the recipe asks for, else the installed compiler, else the last one."""
        installed = int(installed_version.partition(".")[0]) if installed_version else LAST_COMPILER
        version = section.version or max((known for known in COMPILERS if known <= installed), default=COMPILERS[0])
        return cls(version, section.multiple_subgraphs, section.min_runtime_version)

    @property
    def runtime(self) -> int:
        """The Edge TPU runtime whose operators the compiler may use."""
        default = _DEFAULT_RUNTIMES[self.compiler_version]
        return min(default, self.min_runtime_version or default)
