"""A build that came from someone else runs none of their code, and steers no terminal."""

import json
import shutil
from pathlib import Path

import pytest

from edgetpu_pipeline.recipe.consent import stored_recipe
from tests.whole.faults.mishaps import OUT, build

CODE = "from pathlib import Path\nPath(__file__).with_name('marker').touch()\ndef function(*_):\n    return 1.0\n"
ON_CPU = ("--device", "cpu", "--runs", 1)


def edit_recipe(folder, section, key, value):
    report = json.loads((folder / "report.json").read_text())
    (report["recipe"].setdefault(section, {}) if section else report["recipe"])[key] = value
    (folder / "report.json").write_text(json.dumps(report))


@pytest.mark.parametrize(
    ("section", "key", "ending"),
    [
        ("evaluate", "metric", ":function"),
        ("data", "evaluation", ":function/."),
        ("source", "custom_objects", ""),
        (None, "model", ":function"),
    ],
)
def test_code_that_a_report_names_is_not_run(project, cli, section, key, ending):
    build()
    Path("theirs.py").write_text(CODE)
    edit_recipe(OUT, section, key, f"{project / 'theirs.py'}{ending}")
    code, output = cli("benchmark", "--out", OUT, *ON_CPU)
    assert code == 2 and "--trust-code" in output
    assert cli("benchmark", "--out", OUT, "--skip-accuracy", *ON_CPU)[0] == 0
    cli("benchmark", "--recipe", ".", *ON_CPU)
    cli("evaluate", OUT / "colours_quant.tflite")
    assert not Path("marker").exists()


def test_the_users_own_build_runs_its_code_and_a_copy_does_with_consent(project, cli):
    Path("mine.py").write_text(CODE)
    build(**{"evaluate.metric": "mine.py:function"})
    assert cli("benchmark", "--out", OUT, *ON_CPU)[0] == 0
    shutil.copytree(OUT, "copy")
    Path("marker").unlink()
    assert cli("benchmark", "--out", "copy", *ON_CPU)[0] == 2 and not Path("marker").exists()
    assert cli("benchmark", "--out", "copy", "--trust-code", *ON_CPU)[0] == 0 and Path("marker").exists()


def test_a_received_report_chooses_no_compiler(tmp_path):
    assert stored_recipe({"model": "net.onnx", "compiler": {"path": "theirs.sh"}}, tmp_path).compiler.path is None


def test_escape_codes_in_names_do_not_reach_the_terminal(project, cli):
    source = Path("colours.tflite")
    source.write_bytes(source.read_bytes().replace(b"scores", b"\x1b[2Jab"))
    for arguments in (["--recipe", "."], ["--recipe", ".", "--outputs", "absent"]):
        output = cli("build-edgetpu", *arguments)[1]
        assert "[2Jab" in output and "\x1b" not in output
