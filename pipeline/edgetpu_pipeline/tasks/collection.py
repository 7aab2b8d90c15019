"""All tasks, for `invoke` and `edgetpu-pipeline` alike."""

from importlib import import_module

from invoke.collection import Collection
from invoke.tasks import Task

_MODULES = "build inspect diagnose evaluate benchmark deploy regress init doctor install_compiler"

namespace = Collection()
for name in _MODULES.split():
    try:
        module = import_module(f"edgetpu_pipeline.tasks.{name}")
    except ModuleNotFoundError:
        continue
    for task in vars(module).values():
        if isinstance(task, Task):
            namespace.add_task(task)
