"""However a run ends, it leaves no process and no sealed pass."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support.project import QUALIFY, table
from support.toy import toy

DAEMON = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    with open("daemon.tmp", "w") as file:
        file.write(str(os.getpid()))
    os.rename("daemon.tmp", "daemon.pid")
    time.sleep(300)
while not os.path.exists("daemon.pid"):
    time.sleep(0.01)
time.sleep(float(sys.argv[1]))
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def survivors(project):
    """Every process that the run started has the project's own TMPDIR."""
    found = psutil.process_iter(["environ", "status"], ad_value={})
    return [
        p for p in found if (p.info["environ"] or {}).get("TMPDIR") == str(project.tmp) and p.info["status"] != "zombie"
    ]


def start(project, out, **options):
    command = [*QUALIFY, "run", "--out", out]
    return subprocess.Popen(
        command, cwd=project.root, env=project.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )


@pytest.mark.parametrize(("sleep", "status"), [(0, 0), (300, 3)])
def test_a_daemon_ends_with_its_command_or_its_deadline(project, sleep, status):
    ran = project.run(table("[[tests]]", command=["{python}", "-c", DAEMON, str(sleep)], timeout=3))
    assert ran.status == status and (project.root / "daemon.pid").exists()
    assert not survivors(project)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("warm", [False, True])
def test_an_interrupted_run_is_unsealed_and_leaves_nothing_running(project, number, warm):
    command = ["{python}", "-c", DAEMON, "300", "{out}", "{stop}"]
    resume = table("[[resume]]", train=command, resume=command, checkpoint="{out}", preload=["json"], parallel=False)
    project.write("qualify.toml", resume if warm else table("[[tests]]", command=command))
    with start(project, "bundle") as process:
        wait_for((project.root / "daemon.pid").exists)
        process.send_signal(number)
        _, said = process.communicate(timeout=60)
    if number == signal.SIGKILL:
        wait_for(lambda: not survivors(project))
    else:
        assert process.returncode == 3 and b"interrupted" in said and b"Traceback" not in said
        assert not survivors(project) and not list(project.tmp.iterdir())
    assert project.qualify("verify", "bundle", "--json").trouble == {"evidence.unsealed": "fail"}


@pytest.mark.long
def test_a_kill_at_any_point_never_leaves_a_pass(project):
    """The last stage fails, so any bundle that verified as a pass would have lost it."""
    project.write("qualify.toml", table("[[tests]]", command=["true"]) + toy("unloaded-rng"))
    assert project.qualify("run", "--out", "whole").status == 1
    total, draw, statuses = len(list((project.root / "whole").rglob("*"))), random.Random(0), set()
    for trial, entries in enumerate([*draw.sample(range(1, total), 6), *range(total - 5, total + 1)]):
        bundle = project.root / f"killed-{trial}"
        with start(project, bundle) as process:
            while process.poll() is None and sum(len(d) + len(f) for _, d, f in os.walk(bundle)) < entries:
                time.sleep(0.001)
            process.kill()
        statuses.add(project.qualify("verify", bundle).status)
    assert 4 in statuses and statuses <= {1, 4}
    wait_for(lambda: not survivors(project))


def test_a_disk_that_fills_leaves_no_seal(project):
    """A limit on file size refuses the harness's writes as a full disk does."""
    project.write("qualify.toml", table("[[tests]]", command=["true"]) + "# padding\n" * 30_000)
    with start(
        project, "bundle", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    ) as process:
        _, said = process.communicate(timeout=60)
    assert process.returncode == 3 and b"Traceback" not in said
    assert not (project.root / "bundle/SHA256SUMS").exists() and not survivors(project)


def test_a_subject_that_finds_the_disk_full_is_not_blamed(project):
    ran = project.run(table("[[tests]]", command=["{python}", "-c", "open('/dev/full', 'wb', 0).write(b'x')"]))
    assert (ran.status, ran.trouble) == (3, {"tests.disk-full": "incomplete"})


def test_a_long_log_keeps_its_start_and_end(project):
    project.run(table("[[tests]]", command=["{python}", "-c", "print('first\\n' + 'noise\\n' * 3_000_000 + 'last')"]))
    log = (project.bundle / "stages/tests/tests/output.log").read_text()
    assert log.startswith("first") and log.endswith("last\n") and "bytes left out" in log and len(log) < 9_000_000


class TestWarmStart:
    SCRIPT = """
        import atexit, json, os, random, sys, threading, time, preloaded
        log = open(os.path.join(sys.argv[1], "unclosed.json"), "w")
        seen = {"argv": sys.argv[0], "path": sys.path[0], "name": __name__, "random": random.random(), "stdin": sys.stdin.read()}
        threading.Thread(target=lambda: time.sleep(0.05) or seen.update(thread=True)).start()
        atexit.register(lambda: log.write(json.dumps(seen)))
        print(preloaded.PID, hash("text"))
        """

    def run(self, project, program, *flags, preloaded="import os, random; PID = os.getpid(); random.seed(1)"):
        project.write("script.py", self.SCRIPT)
        project.write("preloaded.py", preloaded)
        command = ["{python}", *program, "{out}", "{stop}"]
        ran = project.run(
            table("[[resume]]", train=command, resume=command, checkpoint="{out}", preload=["preloaded"]), *flags
        )
        return ran, project.bundle / "stages/resume/resume"

    @pytest.mark.parametrize("program", [["script.py"], ["-u", "-m", "script"], ["-c", "import script"]])
    def test_a_forked_program_sees_what_a_cold_one_sees(self, project, program):
        warm, cold = (self.run(project, program, *flags)[1] for flags in ([], ["--cold"]))
        assert json.loads((warm / "start.json").read_text())["warm"]
        snapshots = [json.loads((folder / "continuous/0-3/snapshot-3.json").read_text()) for folder in (warm, cold)]
        assert snapshots[0] == snapshots[1] and "unclosed.json/thread" in snapshots[0]["values"]

    def test_no_phase_shares_an_interpreter_with_the_one_it_is_held_against(self, project):
        folder = self.run(project, ["script.py"])[1]
        phases = ("continuous/0-3", "control/0-3", "split-2/0-2", "split-2/2-3")
        continuous, control, saver, resumer = ((folder / phase / "output.log").read_text().split() for phase in phases)
        assert continuous == resumer and control == saver
        assert continuous[0] != control[0] and continuous[1] != control[1]

    @pytest.mark.parametrize(
        ("program", "preloaded", "reason"),
        [
            (
                ["-c", "import os; os.environ['OMP_NUM_THREADS'] = '7'; import script"],
                "PID = 0",
                "sets OMP_NUM_THREADS",
            ),
            (
                ["script.py"],
                "import threading, time; PID = 0; threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
                "thread",
            ),
            (["-X", "utf8", "script.py"], "PID = 0", "not a plain script"),
        ],
    )
    def test_it_falls_back_to_cold_when_a_fork_would_differ(self, project, program, preloaded, reason):
        assert reason in self.run(project, program, preloaded=preloaded)[0].only("resume.cold-start")["message"]


def test_live_progress_on_a_terminal_and_plain_lines_elsewhere(project):
    project.write("qualify.toml", table("[[tests]]", name="nap", command=["sleep", "0.3"]))
    plain = project.qualify("run")
    assert "tests nap: started" in plain.err and "\x1b" not in plain.err + plain.out
    assert plain.out.split("\n")[2].split() == ["stage", "verdict", "coverage", "time"]
    env = {name: value for name, value in project.env.items() if name != "CI"} | {"TERM": "xterm"}
    program = f"import pty, sys; pty.spawn({[*QUALIFY, 'run']!r})"
    shown = subprocess.run(
        [sys.executable, "-c", program], cwd=project.root, env=env, input=b"", capture_output=True, timeout=60
    ).stdout
    assert b"\x1b[" in shown and b"tests nap" in shown and b"started" not in shown
