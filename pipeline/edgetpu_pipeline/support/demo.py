"""Finds the bundled demo, in a checkout or in an installed wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def project_root() -> Path:
    """Return the checkout, or the copy of its demo and Dockerfiles that a wheel carries."""
    bundled = _PACKAGE / "bundled"
    return bundled if bundled.is_dir() else _PACKAGE.parents[1]


def demo_recipe() -> Path:
    return project_root() / "models" / "fashion_mnist"
