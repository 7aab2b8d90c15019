"""The layout of Google's package, with shell scripts for binaries."""

NOTICE = "Terms of the test package."

_FILES = {
    # Like Google's, it finds its binaries beside the path it was called by, and does not quote that path.
    "edgetpu_compiler": 'b=$(dirname "$0")/edgetpu_compiler_bin\n'
    '$b/ld-linux-x86-64.so.2 --library-path $b $b/edgetpu_compiler "$@"',
    "edgetpu_compiler_bin/ld-linux-x86-64.so.2": '[ "$1" = --library-path ] && [ -d "$2" ] && shift 2 && exec "$@"',
    "edgetpu_compiler_bin/edgetpu_compiler": "echo Edge TPU Compiler version VERSION",
}


def write_package(folder, version="16.0.384591198", mode=0o755):
    """Return the launcher."""
    programs = folder / "usr" / "bin"
    (programs / "edgetpu_compiler_bin").mkdir(parents=True)
    (programs / "edgetpu_compiler_bin" / "NOTICE").write_text(NOTICE)
    for name, script in _FILES.items():
        (programs / name).write_text(f"#!/bin/sh\n{script.replace('VERSION', version)}\n")
        (programs / name).chmod(mode)
    return programs / "edgetpu_compiler"
