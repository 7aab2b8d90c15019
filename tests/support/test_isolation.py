import os

import pytest

from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.support import progress
from edgetpu_pipeline.support.isolation import isolated, logging_to
from tests.helpers import jobs

pytestmark = pytest.mark.parametrize("fresh", [False, True])


def test_the_result_and_the_progress_come_back_from_another_process(fresh):
    steps = []
    with progress.listening(steps.append):
        assert isolated("Counting", jobs.count_and_give_process_id, fresh=fresh) != os.getpid()
    assert [(step.activity, step.done, step.total) for step in steps] == [("Counting", done, 2) for done in range(3)]


def test_a_crash_becomes_an_error(fresh):
    with pytest.raises(ToolError, match="The converter was killed"):
        isolated("The converter", jobs.die, fresh=fresh)


def test_an_error_meant_for_users_passes_through(fresh):
    with pytest.raises(InputError) as caught:
        isolated("Reading", jobs.refuse, fresh=fresh)
    assert (caught.value.cause, caught.value.remedy) == ("It is broken.", "Mend it.")


def test_noise_and_tracebacks_go_to_the_log(fresh, tmp_path, capfd):
    log = tmp_path / "build.log"
    with logging_to(log), pytest.raises(ToolError, match=f"Dividing failed: ZeroDivisionError.*{log}"):
        isolated("Dividing", jobs.shout_and_divide, fresh=fresh)
    assert capfd.readouterr() == ("", "")
    assert "native noise" in log.read_text()
    assert "Traceback" in log.read_text()
