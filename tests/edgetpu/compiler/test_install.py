import functools
import http.server
import io
import shutil
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest

from edgetpu_pipeline.edgetpu.compiler.run import installed_folder, probe_compiler
from edgetpu_pipeline.support.files import CACHE_VARIABLE, sha256_of_path
from tests.edgetpu.packages import NOTICE, write_package
from tests.helpers.requirements import program


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "my cache"))
    return tmp_path / "my cache"


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}"
        listening.shutdown()


def archive(folder, kind="gztar", version="16.0.384591198"):
    write_package(folder / version, version, mode=0o644)
    return Path(shutil.make_archive(folder / version, kind, folder / version))


def install(cli, file, source=None):
    return cli("install-compiler", "--source", source or file, "--sha256", sha256_of_path(file), "--accept-licence")


def installed_version():
    return probe_compiler(installed_folder() / "edgetpu_compiler").version


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_a_local_archive_is_installed_runnable_after_its_terms_are_shown(cli, tmp_path, cache, kind):
    code, output = install(cli, archive(tmp_path, kind))
    assert code == 0 and NOTICE in output and "redistribute" in output
    assert installed_version() == "16.0.384591198"
    assert [path.name for path in cache.iterdir()] == ["compiler"]


def test_a_real_debian_package_is_installed(cli, tmp_path):
    write_package(tmp_path / "root")
    (tmp_path / "root" / "DEBIAN").mkdir(0o755)
    control = "Package: edgetpu-compiler\nVersion: 16.0\nArchitecture: amd64\nMaintainer: test\nDescription: test\n"
    (tmp_path / "root" / "DEBIAN" / "control").write_text(control)
    subprocess.run([program("dpkg-deb"), "-Zxz", "--build", "root", "c.deb"], cwd=tmp_path, check=True)
    assert install(cli, tmp_path / "c.deb")[0] == 0 and installed_version() == "16.0.384591198"
    (tmp_path / "cut.deb").write_bytes((tmp_path / "c.deb").read_bytes()[:100])
    assert "not a whole Debian package" in install(cli, tmp_path / "cut.deb")[1]


def test_a_download_replaces_the_installed_compiler(cli, tmp_path, server):
    install(cli, archive(tmp_path, version="15.0.1"))
    new = archive(tmp_path)
    assert install(cli, new, f"{server}/{new.name}")[0] == 0 and installed_version() == "16.0.384591198"


def unsafe_archive(folder):
    with tarfile.open(folder / "unsafe.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../../escaped"), io.BytesIO())
    return folder / "unsafe.tar.gz"


def test_a_failed_installation_leaves_the_old_compiler_and_nothing_else(cli, tmp_path, cache, server):
    good, other = archive(tmp_path, version="15.0.1"), archive(tmp_path)
    install(cli, good)
    (tmp_path / "empty").mkdir()
    (page := tmp_path / "page.html").write_text("<html>403</html>")
    failures = [
        (install(cli, good, other), 2, sha256_of_path(other)),
        (install(cli, good, f"{server}/{other.name}"), 2, "SHA-256"),
        (install(cli, other, f"{server}/absent"), 3, "Cannot download"),
        (install(cli, other, tmp_path / "absent"), 2, "There is no archive"),
        (install(cli, page), 2, "not a whole tar or zip"),
        (install(cli, unsafe_archive(tmp_path)), 2, "unsafe"),
        (
            install(cli, Path(shutil.make_archive(tmp_path / "none", "gztar", tmp_path / "empty"))),
            2,
            "There is no edge",
        ),
        (install(cli, archive(tmp_path, version="broken")), 3, "not a working"),
        (cli("install-compiler", "--source", other, "--accept-licence"), 2, "SHA-256"),
        (cli("install-compiler", "--source", other, "--sha256", "abc", "--accept-licence"), 2, "64 hexadecimal"),
    ]
    for (code, output), expected_code, cause in failures:
        assert code == expected_code and cause in output, output
    assert installed_version() == "15.0.1" and [path.name for path in cache.iterdir()] == ["compiler"]


@pytest.mark.parametrize(
    ("terminal", "answer", "accepted"),
    [(True, "yes\n", True), (True, "\n", False), (True, "", False), (False, "y\n", False)],
)
def test_the_licence_has_to_be_accepted(cli, tmp_path, monkeypatch, terminal, answer, accepted):
    monkeypatch.setattr(sys, "stdin", type("Keyboard", (io.StringIO,), {"isatty": lambda self: terminal})(answer))
    file = archive(tmp_path)
    code, output = cli("install-compiler", "--source", file, "--sha256", sha256_of_path(file))
    assert (code, installed_folder().exists()) == (0 if accepted else 2, accepted)
    assert "redistribute" in output
