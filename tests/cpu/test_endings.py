"""A closed pipe, a late signal and a kill change no verdict, and leave nothing for good."""

import signal
import subprocess
import sys
import time

import pytest

from support.project import QUALIFY, table

WAITS = table("[[tests]]", name="waits", command=["sh", "-c", "touch started; sleep 300"])


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("command", "status"), [("true", 0), ("false", 1)])
def test_a_reader_that_leaves_does_not_change_the_status(project, command, status):
    project.write("qualify.toml", table("[[tests]]", command=[command]))
    with subprocess.Popen([*QUALIFY, "run"], cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        run.stdout.close()
        assert run.wait(120) == status


def test_a_signal_after_the_seal_is_too_late_to_interrupt(project):
    project.write("qualify.toml", table("[[tests]]", command=["true"]))
    program = (
        "import os, signal; from qualification import cli; from qualification.evidence import seal; real = seal.seal\n"
        "seal.seal = lambda root: (real(root), os.kill(os.getpid(), signal.SIGTERM))[0]\ncli.main(['run'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=project.root, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0 and "interrupted" not in done.stderr


def test_the_next_run_sweeps_what_a_killed_one_left_and_nothing_else(project):
    project.write("qualify.toml", WAITS)
    green = project.write("green.toml", table("[[tests]]", command=["true"]))
    (project.tmp / "qualify-mine").mkdir()
    with project.running() as (process, result):
        wait_for(project.root / "started")
        assert project.run(None, "--plan", green).status == 0 and len(list(project.tmp.iterdir())) == 2
        process.kill()
        result()
    project.run(None, "--plan", green)
    assert [path.name for path in project.tmp.iterdir()] == ["qualify-mine"]


def test_a_fault_that_was_found_survives_an_interruption(project):
    project.write("qualify.toml", table("[[imports]]", module="absent_module") + WAITS)
    with project.running("--stage", "imports", "--stage", "tests") as (process, result):
        wait_for(project.root / "started")
        process.send_signal(signal.SIGINT)
        ran = result()
    assert ran.status == 3 and [own["name"] for own in ran.json["findings"]] == ["absent_module"]
    assert list(project.bundle.rglob("output.log")) and not (project.bundle / "SHA256SUMS").exists()


def test_no_report_holds_a_control_character(project):
    project.run(table("[subject]", name="a\x1b[31m\u202eb") + table("[[tests]]", command=["true"]))
    for name in ("report.html", "report.md", "junit.xml"):
        assert not {"\x1b", "\u202e"} & set((project.bundle / name).read_text())
