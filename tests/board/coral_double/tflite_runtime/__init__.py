"""A stand-in for Coral's packages, to put on a runner's PYTHONPATH. It runs "compiled" models on the CPU.

The JSON file that CORAL_DOUBLE names says how it behaves; see `settings`.
"""

import json
import os
from pathlib import Path

__version__ = "2.5.0.post1"

DEFAULTS = {
    "devices": ["usb"],
    "pycoral": True,
    "runtime": 14,
    "fault": None,  # no_library, old_library, numpy_2, mismatch, segfault, hang, unplugged, miscompiled, slow or jitter
    "only_with": None,  # A kind of operator. Models without it have no fault.
    "calls": None,  # A file to note calls in.
}


def settings():
    return {**DEFAULTS, **json.loads(Path(os.environ["CORAL_DOUBLE"]).read_text())}


opened = []  # The paths of the Corals that this process has open.


def listed():
    """As libedgetpu lists them: cards, then the sticks that have no firmware yet, then the sticks that were opened."""
    corals = [
        {"type": kind, "path": f"/dev/apex_{index}" if kind == "pci" else f"/sys/bus/usb/devices/2-{index + 1}"}
        for index, kind in enumerate(settings()["devices"])
    ]
    return sorted(corals, key=lambda coral: (coral["type"], coral["type"] == "usb" and coral["path"] in opened))


def note(call):
    if settings()["calls"]:
        with Path(settings()["calls"]).open("a") as calls:
            calls.write(call + "\n")
