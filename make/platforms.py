"""The Pythons and platforms for which every dependency has a wheel. Python 3.6 can read this file.

python3 make/platforms.py            fails, saying why, if this Python is not one of them
python3 make/platforms.py --resolve  proves with uv that constraints.txt can be installed on each of them
"""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

PYTHONS = ("3.11", "3.12", "3.13", "3.14")
OLDEST_MACOS = 14
# uv's name for each system and processor.
PLATFORMS = {
    ("Linux", "x86_64"): "x86_64-manylinux_2_28",
    ("Linux", "aarch64"): "aarch64-manylinux_2_28",
    ("Darwin", "arm64"): "aarch64-apple-darwin",
    ("Windows", "AMD64"): "x86_64-pc-windows-msvc",
}
CONTAINER = "run in the container: make CONTAINER=1"


def obstacle(python, system, machine, macos):
    """Why nothing can be installed there, and what to do; or None."""
    if (system, machine) == ("Darwin", "x86_64"):
        return f"TensorFlow has no wheels for Intel Macs. On Apple silicon, use an arm64 Python. Otherwise, {CONTAINER}"
    if (system, machine) not in PLATFORMS:
        return f"TensorFlow has no wheels for {system} on {machine}. Build on another machine, and deploy to this one."
    if system == "Darwin" and int(macos.split(".")[0]) < OLDEST_MACOS:
        return f"The dependencies have no wheels for macOS {macos}. Upgrade to macOS {OLDEST_MACOS}, or {CONTAINER}"
    if python not in PYTHONS:
        return (
            f"The dependencies have wheels for Python {PYTHONS[0]} to {PYTHONS[-1]}, and this is {python}. "
            f"Name another, as in make PYTHON=python3.12, or {CONTAINER}"
        )
    return None


def check_this_python():
    python = ".".join(platform.python_version_tuple()[:2])
    # A 32-bit Raspberry Pi OS runs on a 64-bit kernel.
    machine = platform.machine() if sys.maxsize > 1 << 32 else "a 32-bit system"
    reason = obstacle(python, platform.system(), machine, platform.mac_ver()[0])
    if reason:
        print(f"error: {reason}", file=sys.stderr)
    return 3 if reason else 0


def requirements():
    import tomllib

    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return "\n".join(line for group in groups for line in group if not line.startswith(project["name"]))


def resolves(target):
    python, name = target
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--constraint=constraints.txt", "--quiet"]
    command += ["--only-binary=:all:", "--no-python-downloads", f"--python={sys.executable}"]
    command += [f"--python-version={python}", f"--python-platform={name}"]
    environment = {**os.environ, "MACOSX_DEPLOYMENT_TARGET": f"{OLDEST_MACOS}.0"}
    ran = subprocess.run(command, input=requirements(), env=environment, capture_output=True, text=True)
    print(f"Python {python} on {name}: {ran.stderr if ran.returncode else 'resolved'}", flush=True)
    return ran.returncode == 0


def resolve_all():
    first, *others = product(PYTHONS, PLATFORMS.values())
    with ThreadPoolExecutor(4) as pool:
        results = [resolves(first), *pool.map(resolves, others)]  # The first fills uv's cache for the others.
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(resolve_all() if sys.argv[1:] == ["--resolve"] else check_this_python())
