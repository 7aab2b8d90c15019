import os
import re
import shlex
import subprocess

import yaml

from edgetpu_pipeline.tasks.regress import regress
from tests.helpers.requirements import PROJECT, program

WORKFLOWS = PROJECT / ".github" / "workflows"


def commands(workflow):
    jobs = yaml.safe_load((WORKFLOWS / workflow).read_text())["jobs"].values()
    return [step["run"] for job in jobs for step in job["steps"] if "run" in step]


def test_the_workflows_pass_actionlint():
    files = sorted(WORKFLOWS.glob("*.yml"))
    assert [file.name for file in files] == ["nightly.yml", "push.yml"]
    linted = subprocess.run([program("actionlint"), *files], cwd=PROJECT, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_the_nightly_workflow_calls_real_targets_with_real_flags():
    dry_runs = [f"make -n {command[5:]}" for command in commands("nightly.yml") if command.startswith("make ")]
    environment = {"PATH": os.environ["PATH"], "SHARD": "1/2"}
    printed = subprocess.check_output(" && ".join(dry_runs), shell=True, cwd=PROJECT, env=environment, text=True)
    calls = [shlex.split(line) for line in printed.splitlines() if "edgetpu-pipeline regress" in line]
    used = {match[1] for call in calls for word in call if (match := re.match("--([a-z-]+)", word))}
    known = {argument.names[0] for argument in regress.get_arguments()}
    assert {"require-compiler", "shard", "merge"} <= used <= known


def test_the_push_workflow_runs_the_projects_own_script():
    assert "bash .ci/run" in commands("push.yml")


def test_the_image_step_sets_only_variables_that_make_passes_on():
    steps = yaml.safe_load((WORKFLOWS / "nightly.yml").read_text())["jobs"]["shard"]["steps"]
    (variables,) = (step["env"] for step in steps if step.get("run", "").startswith("make image"))
    assert set(variables) <= set((PROJECT / "make" / "container.mk").read_text().split())


def test_no_action_runs_on_node_20():
    first_on_node_24 = {"checkout": 5, "cache": 5, "upload-artifact": 6, "download-artifact": 7, "setup-micromamba": 3}
    used = re.findall(r"uses: [\w-]+/([\w-]+)\S*@v(\d+)", "".join(file.read_text() for file in WORKFLOWS.iterdir()))
    assert used and not [(name, major) for name, major in used if int(major) < first_on_node_24[name]]
