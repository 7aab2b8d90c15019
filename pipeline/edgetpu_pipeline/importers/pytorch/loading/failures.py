"""Says in one line what PyTorch or the user's code raised."""

import re
import sysconfig
import textwrap
import traceback
from pathlib import Path

_OURS = str(Path(__file__).parents[3])
_NOT_THE_USERS = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), _OURS, "<")
_ADVICE = re.compile(r"\. (?:This|Please) ")
_LONGEST = 300


def describe(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or ["no message"]
    # TorchScript puts its own traceback first, and the cause last.
    line = lines[-1] if any("Traceback of TorchScript" in line for line in lines) else lines[0]
    cause = textwrap.shorten(_ADVICE.split(line.removeprefix("RuntimeError: "))[0], _LONGEST).rstrip(".")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_NOT_THE_USERS)]
    where = f" at line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""
    return f"{type(error).__name__}{where}: {cause}."
