"""The `install-compiler` task."""

import sys

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.tasks.command import command
from edgetpu_pipeline.tasks.console import show
from edgetpu_pipeline.tasks.flag import Flag

_UNATTENDED = "To accept them without being asked, add --accept-licence."


@command(
    "install-compiler",
    Flag("source", "A URL, or a .tar.gz, .zip or .deb file. Default: a public mirror of 16.0."),
    Flag("sha256", "The archive's checksum. Default: that of the mirror's 16.0."),
    Flag("accept-licence", "Accept Google's licence terms without being asked.", "switch"),
)
def install_compiler(source: str | None = None, sha256: str | None = None, accept_licence: bool = False) -> None:
    """Install Google's edgetpu_compiler into the cache, where builds find it.

    The archive's checksum is checked and its licence terms are shown first. It needs no root.
    """
    from edgetpu_pipeline.edgetpu.compiler import install
    from edgetpu_pipeline.edgetpu.compiler.run import locate_compiler
    from edgetpu_pipeline.support.wording import printable

    def accept(terms: str) -> None:
        show(*map(printable, terms.splitlines()), "")
        if not accept_licence and not _agrees():
            raise InputError("The licence terms were not accepted, so nothing was installed.", _UNATTENDED)

    if not accept_licence and not sys.stdin.isatty():
        show(install.LICENCE_SUMMARY)
        raise InputError("There is no terminal on which to ask whether you accept the licence terms.", _UNATTENDED)
    source = source or install.DEFAULT_SOURCE
    show(f"Installing the compiler from {source}", "")
    launcher = install.install_compiler(source, sha256 or install.DEFAULT_SHA256, accept)
    show(f"Installed {launcher}")
    if (preferred := locate_compiler()) != launcher.resolve():
        show(f"Builds find {preferred} first. To use the new one, give its path as --compiler.")


def _agrees() -> bool:
    try:
        return input("Do you accept these terms? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
