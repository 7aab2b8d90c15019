"""`benchmark`"""

from edgetpu_pipeline.errors import GateError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.device import CHECK_FLAGS, chosen_build, show_run
from edgetpu_pipeline.tasks.flag import RecipeFlags


@command("benchmark", *CHECK_FLAGS)
def benchmark(recipe: RecipeFlags) -> int:
    """Run a deploy's checks without deploying: on a board, else on a Coral here, else on the CPU."""
    from edgetpu_pipeline.commands import deploy

    chosen, finished = chosen_build(recipe)
    with showing_progress():
        run = deploy.benchmark(chosen, finished).device
    assert run is not None
    show_run(run)
    show("", f"The figures are in {chosen.out / 'report.json'}.")
    return 0 if run.passed else GateError.exit_code
