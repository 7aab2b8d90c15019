import pytest

from edgetpu_pipeline.tasks.collection import namespace
from edgetpu_pipeline.tasks.program import PipelineProgram


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its exit code and all that it printed."""

    def run(*arguments):
        code = 0
        try:
            PipelineProgram(namespace=namespace).run(["edgetpu-pipeline", *map(str, arguments)])
        except SystemExit as stop:
            code = stop.code
        return code, "".join(capsys.readouterr())

    return run
