"""`deploy` and `rollback`"""

import shlex

from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show, showing_progress
from edgetpu_pipeline.tasks.device import CHECK_FLAGS, CONNECTION_FLAGS, RELEASE_FLAGS, chosen_build, show_run
from edgetpu_pipeline.tasks.flag import RECIPE, Flag, RecipeFlags
from edgetpu_pipeline.tasks.flags import MODEL, OUT


@command(
    "deploy",
    *CHECK_FLAGS,
    *RELEASE_FLAGS,
    Flag("stop", "A shell command that frees the board's Coral for the checks.", key="board.stop"),
    Flag("keep-releases", "How many releases stay on the board. Default: 3.", key="board.keep_releases"),
)
def deploy(recipe: RecipeFlags) -> None:
    """Check a compiled build on a board, and make it live there if it passes."""
    from edgetpu_pipeline.commands import deploy as deploying

    chosen, finished = chosen_build(recipe)
    try:
        with showing_progress():
            deployment = deploying.deploy(chosen, finished)
    except deploying.DeviceGateError as error:
        show_run(error.run)
        raise
    assert deployment.report.device is not None
    show_run(deployment.report.device)
    switch = deployment.switch
    example = shlex.join([chosen.board.python or "python3", f"{switch.folder}/current/example.py", "IMAGE"])
    show("", switch.summary, f"Try it there: {example}")


@command("rollback", RECIPE, MODEL, OUT, *CONNECTION_FLAGS, *RELEASE_FLAGS)
def rollback(recipe: RecipeFlags) -> None:
    """Return a board to the release that was live before the current one."""
    from edgetpu_pipeline.commands import deploy as deploying

    with showing_progress():
        switch = deploying.rollback(chosen_build(recipe)[0])
    show(switch.summary)
