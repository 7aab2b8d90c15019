"""Feeds a reader damaged files. Anything but a result or a PipelineError, in little time and memory, is a finding.

    python -m tests.whole.fuzz.campaign READER [CPU_SECONDS [FIRST_CASE]]

A case's number is its seed, so `READER 0 N` makes and runs case N again.
"""

import itertools
import os
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from edgetpu_pipeline.errors import PipelineError
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.isolation import isolated
from tests.whole.fuzz.caps import TooSlow, cap_memory, cpu_seconds
from tests.whole.fuzz.readers import READERS, SECONDS_FOR_A_CASE

SPARE_BYTES = 256 << 20


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)  # Of "read", "refused" and "failed".
    findings: dict = field(default_factory=dict)  # The first case for each kind of failure and its place.
    seconds: float = 0


def fuzz(reader, numbers, seconds=float("inf")):
    with tempfile.TemporaryDirectory() as folder:
        return isolated(f"Fuzzing the {reader} reader", _fuzz, reader, numbers, seconds, Path(folder))


def _fuzz(reader, numbers, seconds, folder):
    damage, read = READERS[reader]
    # With so low a limit, any large allocation is one that no check stands before.
    limits.TENSOR_SIZE = replace(limits.TENSOR_SIZE, most=1 << 21)
    cap_memory(SPARE_BYTES)
    warnings.simplefilter("ignore")
    tally, start = Tally(), _cpu_time()
    for number in numbers:
        print("case", number)  # The log's last line tells which one crashed.
        case = damage(Random(number), folder)
        try:
            with cpu_seconds(SECONDS_FOR_A_CASE):
                read(case)
            tally.outcomes["read"] += 1
        except (Exception, TooSlow) as error:
            refused = isinstance(error, PipelineError) and not isinstance(error.__cause__, MemoryError)
            tally.outcomes["refused" if refused else "failed"] += 1
            if not refused:
                tally.findings.setdefault(_place(error), f"case {number}: {str(error)[:120]}")
        tally.seconds = _cpu_time() - start
        if tally.seconds >= seconds:
            break
    return tally


def _cpu_time():
    """With that of children."""
    return sum(os.times()[:4])


def _place(error):
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    last = [frame for frame in frames if "edgetpu_pipeline" in frame.filename or frame is frames[0]][-1]
    return f"{type(error).__name__} at {last.filename.rpartition('edgetpu_pipeline/')[2]}:{last.lineno}"


def main(reader, seconds="120", first="0"):
    tally = fuzz(reader, itertools.count(int(first)), float(seconds))
    print(f"{reader}: {tally.outcomes.total():,} cases in {tally.seconds:.0f} CPU seconds, {dict(tally.outcomes)}")
    for place, example in tally.findings.items():
        print(f"  {place}, {example}")
    return bool(tally.findings)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
