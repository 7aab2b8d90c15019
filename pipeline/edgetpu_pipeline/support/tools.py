"""The versions of all that shapes a build."""

import platform
from functools import cache
from importlib import metadata
from pathlib import Path

from edgetpu_pipeline.support.files import sha256
from edgetpu_pipeline.version import __version__

_ALWAYS_USED = ("ai-edge-litert", "numpy", "pillow")
TENSORFLOW = ("tensorflow", "keras", "tf-keras")
ONNX = ("onnx", "onnxruntime")
PYTORCH = ("torch",)
_MODEL_LIBRARIES = ("ultralytics", "timm", "transformers")


@cache
def installed_version(package: str) -> str | None:
    for name in (package, f"{package}-cpu"):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def tool_versions(frameworks: tuple[str, ...] = (*TENSORFLOW, *ONNX, *PYTORCH, *_MODEL_LIBRARIES)) -> dict[str, str]:
    packages = (*_ALWAYS_USED, *frameworks)
    found = {package: version for package in packages if (version := installed_version(package))}
    return {"edgetpu-pipeline": __version__, "python": platform.python_version(), **found}


@cache
def code_digest() -> str:
    """Return a hash of this package's source, which changes more often than its version."""
    return sha256(b"\0".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py"))))
