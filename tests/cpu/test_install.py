"""The package as a user gets it: outside the checkout, without torch, on each supported Python."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from support.project import ROOT, Project, table
from support.toy import toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]


def call(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=550, **options)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package, as a Git repository of its own."""
    copy = Project(tmp_path_factory.mktemp("repository"))
    shutil.copytree(ROOT / "qualification", copy.root / "qualification", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "action.yml"):
        shutil.copy(ROOT / name, copy.root)
    shutil.copytree(ROOT / "scripts", copy.root / "scripts")
    copy.commit()
    return copy.root


def interpreter(version):
    """From the PATH, or from among pyenv's versions."""
    installed = sorted(os.path.join(folder, "bin", f"python{version}") for folder in pyenv_versions())
    for candidate in filter(None, [shutil.which(f"python{version}"), *installed]):
        if (
            os.path.exists(candidate)
            and subprocess.run([candidate, "-V"], capture_output=True, timeout=60).returncode == 0
        ):
            return candidate
    pytest.skip(f"no Python {version} on this machine")


def pyenv_versions():
    root = os.path.join(os.environ.get("PYENV_ROOT", ""), "versions")
    return [os.path.join(root, name) for name in os.listdir(root)] if os.path.isdir(root) else []


@pytest.mark.parametrize(
    ("version", "route"),
    [
        ("3.11", "wheel"),
        pytest.param("3.12", "git", marks=pytest.mark.long),
        pytest.param("3.13", "wheel", marks=pytest.mark.long),
    ],
)
@pytest.mark.long
def test_the_base_install_audits_and_verifies_without_torch(project, repository, frameworks, version, route):
    source = f"git+{repository.as_uri()}"
    if route == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", project.tmp, repository)
        (source,) = project.tmp.glob("*.whl")
    call(interpreter(version), "-m", "venv", venv := project.tmp / "venv")
    call(venv / "bin/pip", "install", "--quiet", source)
    call(venv / "bin/python", "-c", "import torch", status=1)

    def qualify(*arguments, status=0):
        return call(venv / "bin/qualify", *arguments, status=status, cwd=project.root, env=project.env)

    assert "`reference` extra" in qualify("run", "--stage", "resume", status=3)
    # One Python runs everything; the others, the stages whose judges compute.
    stages = ["deps", "objectives", "model", "resume", "native"] if route == "git" else ["objectives"]
    result = json.loads(
        qualify("run", "--python", frameworks, "--json", *([] if route == "git" else ["--stage", *stages]))
    )
    assert {name: stage["verdict"] for name, stage in result["stages"].items()} == dict.fromkeys(stages, "pass")
    qualify("verify", result["evidence"])
    assert (
        project.qualify("verify", result["evidence"]).status == 0
    ), "another Python gives the same manifest and reports"
    qualify("verify", ROOT / "tests/frozen/evidence-1", status=1)


def test_the_probes_run_on_python_3_9(project):
    call(interpreter("3.9"), "-m", "venv", venv := project.tmp / "venv")

    ran = project.run(
        '[deps]\n[native]\n[[imports]]\nmodule = "json"\nwithout = ["yaml"]\n' + toy(preload=["json"]),
        "--python",
        venv / "bin/python",
    )
    assert ran.status == 0 and "warm start" in ran.only("resume.ok")["message"], ran


def test_the_workflow_and_the_action_pass_actionlint():
    assert shutil.which("actionlint"), ".ci/run installs actionlint"
    assert call("actionlint", *ROOT.glob(".github/workflows/*.yml"), cwd=ROOT) == ""


@pytest.mark.long
def test_the_actions_own_steps_gate_on_the_verdict(project, repository):
    steps = {step.get("id"): step for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]}
    project.write("my plan.toml", table("[[tests]]", command=["false"]))
    inputs = {"PLAN": "my plan.toml", "STAGES": "tests", "SUBJECT": "", "STRICT": "true", "OUT": "a bundle", "KEY": ""}
    assert set(inputs) == set(steps["run"]["env"])
    runner = {
        "GITHUB_ACTION_PATH": repository,
        "RUNNER_TEMP": project.tmp,
        "GITHUB_OUTPUT": project.tmp / "output",
        "HARNESS": sys.executable,
    }
    env = project.env | inputs | {name: str(value) for name, value in runner.items()}
    for step, status in (("install", 0), ("run", 1)):
        call("bash", "-eo", "pipefail", "-c", steps[step]["run"], status=status, cwd=project.root, env=env)
    outputs = dict(line.split("=", 1) for line in (project.tmp / "output").read_text().splitlines())
    assert outputs == {
        "verdict": "fail",
        "evidence": "a bundle",
        "id": project.qualify("verify", "a bundle", "--json").json["id"],
    }
