"""Caps on memory and CPU time, for a child process in which bad input is tried."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path


class TooSlow(BaseException):
    """No Exception, so that nothing under test can swallow it."""


def cap_memory(spare_bytes):
    """From here on, the process may map only so much more. There is no way back."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + spare_bytes,) * 2)


@contextmanager
def cpu_seconds(most):
    """CPU time does not depend on how busy the machine is."""

    def interrupt(*_):
        raise TooSlow(f"over {most} CPU seconds")

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, most)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
