import io
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from edgetpu_pipeline.data.downloads import fetch_downloads
from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support import downloads, limits
from edgetpu_pipeline.support.archives import unpack
from edgetpu_pipeline.support.downloads import fetch
from edgetpu_pipeline.support.files import CACHE_VARIABLE, sha256
from tests.helpers.sources import zipped

WEIGHTS = b"weights" * 1000


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A loopback server for `site.files`. Files named "cut" and "silent" misbehave."""
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files, requests, ended = {}, [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(name := self.path[1:])
            if name not in files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(files[name])))
            self.end_headers()
            if name == "silent":
                return ended.wait()
            return self.wfile.write(files[name][: 10 if name == "cut" else None])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", files=files, requests=requests)
        ended.set()
        server.shutdown()


def tarred(members):
    """A member is its content, or a table of its attributes."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            attributes = {"size": len(content), "mode": 0o755} if isinstance(content, bytes) else content
            for key, value in attributes.items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(content) if isinstance(content, bytes) else None)
    return stream.getvalue()


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


def recipe_with(folder, inside, **download):
    keys = "\n".join(f'{key} = "{value}"' for key, value in download.items())
    (folder / "recipe.toml").write_text(f'model = "download:it/{inside}"\n[downloads.it]\n{keys}')
    return Recipe.load(folder)


@pytest.mark.parametrize(
    ("name", "content", "inside", "expected"),
    [
        ("net.tflite", WEIGHTS, "net.tflite", WEIGHTS),
        ("my%20net.keras", zipped({"a": WEIGHTS}), "my net.keras", None),
        ("net.zip", zipped({"v1/net.pb": WEIGHTS}), "v1/net.pb", WEIGHTS),
        ("net.tar.gz?raw=true", tarred({"./v1/net.pb": WEIGHTS}), "v1/net.pb", WEIGHTS),
    ],
    ids=["file", "keras is not unpacked", "zip", "tar"],
)
def test_a_recipe_gets_its_download_once(site, tmp_path, name, content, inside, expected):
    site.files[name] = content
    recipe = recipe_with(tmp_path, inside, url=f"{site.url}/{name}", sha256=sha256(content).upper())
    fetch_downloads(recipe)
    fetch_downloads(recipe)
    assert recipe.model.read_bytes() == (expected or content)
    assert site.requests == [name]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_listed_files_are_fetched_and_an_interrupted_run_resumes(site, tmp_path, encoding):
    lines = ["\ufeff# Photos", f"{sha256(b'cat')}  ./cats/a b.png", "", f"{sha256(b'dog').upper()} *dog.png "]
    (tmp_path / "sums").write_text("\r\n".join(lines), encoding, newline="")
    recipe = recipe_with(tmp_path, "dog.png", url=f"{site.url}/photos/", checksums="sums")
    site.files["photos/cats/a%20b.png"] = b"cat"
    with pytest.raises(ToolError, match=r"dog\.png"):
        fetch_downloads(recipe)
    site.files["photos/dog.png"] = b"dog"
    fetch_downloads(recipe)
    assert recipe.model.read_bytes() == b"dog"
    assert (recipe.model.parent / "cats" / "a b.png").read_bytes() == b"cat"
    assert site.requests.count("photos/cats/a%20b.png") == 1


@pytest.mark.parametrize(
    "line", ["abc  x.png", *(f"{'0' * 64}  {name}" for name in ("../x", "/x", "C:x", "a\\b", "."))]
)
def test_a_bad_line_of_checksums_is_named(site, tmp_path, line):
    (tmp_path / "sums").write_text(f"# Photos\n{line}")
    with pytest.raises(InputError, match="Line 2 of"):
        recipe_with(tmp_path, "x", url=site.url, checksums="sums")


@pytest.mark.parametrize(
    "download",
    [
        {"url": "http://127.0.0.1/x"},
        {"sha256": "0" * 64},
        {"url": "file:///x", "sha256": "0" * 64},
        {"package": "unpinned", "sha256": "0" * 64},
    ],
)
def test_a_download_needs_an_origin_and_a_checksum(tmp_path, download):
    with pytest.raises(InputError, match=r"downloads\.it"):
        recipe_with(tmp_path, "x", **download)


def test_an_empty_list_of_checksums_is_an_error(site, tmp_path):
    (tmp_path / "sums").touch()
    with pytest.raises(InputError, match="lists no files"):
        recipe_with(tmp_path, "x", url=site.url, checksums="sums")


def test_a_wheel_comes_through_pip_and_is_checked(site, tmp_path, monkeypatch):
    information = {"METADATA": "Metadata-Version: 2.1\nName: zoo\nVersion: 1.0\n", "WHEEL": "Wheel-Version: 1.0\n"}
    wheel = zipped({"zoo/net.tflite": WEIGHTS} | {f"zoo-1.0.dist-info/{k}": v for k, v in information.items()})
    (tmp_path / "zoo-1.0-py3-none-any.whl").write_bytes(wheel)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    recipe = recipe_with(tmp_path, "zoo/net.tflite", package="zoo==1.0", sha256=sha256(wheel))
    fetch_downloads(recipe)
    assert recipe.model.read_bytes() == WEIGHTS
    with pytest.raises(InputError, match="SHA-256"):
        fetch_downloads(recipe_with(tmp_path, "x", package="zoo==1.0", sha256="0" * 64))
    with pytest.raises(ToolError, match=r"pip cannot download zoo==2\.0"):
        fetch_downloads(recipe_with(tmp_path, "x", package="zoo==2.0", sha256="0" * 64))


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("changed", InputError, sha256(b"other")),
        ("large", InputError, "limit of .* for a download"),
        ("absent", ToolError, "Not Found"),
        ("cut", ToolError, "ended after 10 of 7000 bytes"),
        ("silent", ToolError, "timed out"),
    ],
)
def test_a_failed_download_leaves_the_old_file_and_nothing_else(site, tmp_path, monkeypatch, name, error, words):
    monkeypatch.setattr(limits, "DOWNLOAD_SIZE", replace(limits.DOWNLOAD_SIZE, most=len(WEIGHTS)))
    monkeypatch.setattr(downloads, "SILENCE_SECONDS", 0.2 if name == "silent" else 60)
    site.files.update(changed=b"other", large=2 * WEIGHTS, cut=WEIGHTS, silent=WEIGHTS)
    (tmp_path / "net").write_bytes(b"old")
    with pytest.raises(error, match=words):
        fetch(f"{site.url}/{name}", sha256(WEIGHTS), tmp_path / "net")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("net", b"old")]


def test_unpacking_keeps_executables_and_inner_links(tmp_path):
    (tmp_path / "archive").write_bytes(
        tarred({"bin/tool": b"#!", "lib/tool": link("../bin/tool"), "same": link("bin/tool", tarfile.LNKTYPE)})
    )
    unpack(tmp_path / "archive", tmp_path / "out")
    assert (tmp_path / "out/lib/tool").read_bytes() == (tmp_path / "out/same").read_bytes() == b"#!"
    assert (tmp_path / "out/bin/tool").stat().st_mode & 0o100


REFUSED = {
    "tar climbs": (tarred({"fine": b"", "../escaped": b""}), "unsafe"),
    "zip climbs": (zipped({"a/../../escaped": b""}), "unsafe"),
    "zip climbs as on Windows": (zipped({"..\\escaped": b""}), "unsafe"),
    "link out": (tarred({"door": link(".."), "door/escaped": b""}), "unsafe"),
    "link out, unused": (tarred({"door": link("../archive")}), "unsafe"),
    "hard link out": (tarred({"copy": link("../archive", tarfile.LNKTYPE)}), "unsafe"),
    "pipe": (tarred({"pipe": {"type": tarfile.FIFOTYPE}}), "unsafe"),
    "too large": (zipped({"a": WEIGHTS, "b": WEIGHTS, "c": WEIGHTS}), "limit of .* for an archive"),
    "cut tar": (tarred({"a": WEIGHTS, "b": WEIGHTS})[:-40], "not a whole"),
    "cut zip": (zipped({"a": WEIGHTS})[:-40], "not a whole"),
    "text": (b"hello", "not a whole"),
}


@pytest.mark.parametrize(("content", "words"), REFUSED.values(), ids=REFUSED)
def test_a_bad_archive_unpacks_to_nothing(tmp_path, monkeypatch, content, words):
    monkeypatch.setattr(limits, "ARCHIVE_SIZE", replace(limits.ARCHIVE_SIZE, most=2 * len(WEIGHTS)))
    (tmp_path / "archive").write_bytes(content)
    with pytest.raises(InputError, match=words):
        unpack(tmp_path / "archive", tmp_path / "out")
    assert [file.name for file in tmp_path.iterdir()] == ["archive"]
