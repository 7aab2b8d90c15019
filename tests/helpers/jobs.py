"""Work for child processes, which have to be able to import it."""

import os
import signal

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support import progress


def count_and_give_process_id():
    list(progress.track("ab", "Counting", 2))
    return os.getpid()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def refuse():
    raise InputError("It is broken.", "Mend it.")


def shout_and_divide():
    os.write(1, b"native noise\n")
    return 1 / 0
