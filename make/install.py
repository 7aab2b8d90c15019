"""Installs this checkout into the running Python, with the tested versions: python make/install.py EXTRA,EXTRA

On Linux, PyPI's PyTorch brings gigabytes of CUDA libraries that the pipeline never uses, so its CPU build comes first.
TORCH_INDEX names the index that has it. If that is empty, PyTorch comes from the same place as everything else.
"""

import os
import re
import subprocess
import sys

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
PIP = (sys.executable, "-m", "pip")
INSTALL = (*PIP, "install", "--quiet", "--constraint=constraints.txt")


def torch_index() -> str:
    """Whoever has told pip where to find packages wants them from nowhere else."""
    if "TORCH_INDEX" in os.environ:
        return os.environ["TORCH_INDEX"]
    settings = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True, check=True).stdout
    has_own_sources = re.search(r"^[^=]*\.((extra-)?index-url|find-links|no-index)=", settings, re.MULTILINE)
    return "" if has_own_sources or sys.platform != "linux" else CPU_INDEX


def install_cpu_torch(index: str) -> None:
    # That index has old copies of PyTorch's dependencies, which are left to the main install.
    command = [*INSTALL, "--no-deps", "--retries=1", "--timeout=15", f"--index-url={index}", "torch"]
    if subprocess.run(command, capture_output=True).returncode:
        print(
            f"PyTorch's CPU build could not be installed from {index}, so the default build is used. On Linux it "
            "takes several GB. EXTRAS=onnx leaves PyTorch out.",
            file=sys.stderr,
        )


def install(listed: str) -> int:
    extras = [extra for extra in listed.split(",") if extra not in ("", "none")]
    if {"all", "pytorch"} & set(extras) and (index := torch_index()):
        install_cpu_torch(index)
    return subprocess.run([*INSTALL, "--editable", f".[{','.join(extras)}]" if extras else "."]).returncode


if __name__ == "__main__":
    sys.exit(install(sys.argv[1]))
