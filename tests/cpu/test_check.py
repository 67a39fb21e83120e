"""`qualify check` on plain loops: what it says, what it leaves alone, and how it takes bad input."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import tomllib

import pytest

from qualification.cli.check import interpreter_of
from qualification.training.config import with_another_seed
from support.observed import TRAINERS, assert_unchanged_by_watching, check, checks
from support.project import reseal, table

long = [pytest.mark.slow, pytest.mark.long]


def test_a_loop_full_of_healthy_oddities_passes_and_is_unchanged_by_watching(project):
    ran = check(project, "single.py", "odd", "{out}", options=["--strict", "--resume=--resume", "--updates", "8"])
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "resumed after 2 then 4" in checks(ran)["resume"]["covered"]
    assert "2 frozen" in checks(ran)["parameters learn"]["covered"]
    limits = " ".join(ran.json["scope"]["not_shown"])
    assert "experts, were idle" in limits and "--nproc-per-node 2" in limits and "No trainer of" not in limits
    assert "continuous: update 8 of 8" in ran.err and "split-2-4/from-4: started" in ran.err
    assert_unchanged_by_watching(project, "single.py", "odd", "{out}", least=8)
    page = (project.bundle / "report.html").read_text()
    assert "| | resume | pass | resumed after 2 then 4" in (project.bundle / "report.md").read_text()
    assert "resumed after 2 and 4" in page and 'href="./stages/training/training/control/output.log"' in page
    assert project.verify().status == 0

    # A forger makes the control's last gradient another, and the judge must see it.
    path = project.bundle / "stages/training/training/control/observed.json"
    record = json.loads(path.read_text())
    next(iter(record["processes"][0]["updates"][-1]["gradient"].values()))[0] = "other"
    path.write_text(json.dumps(record))
    reseal(project.bundle)
    assert project.verify().status == 4


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=long) for kind in ("turns", "closure", "scaled", "fused", "masters", "compiled")]
)
def test_other_ways_to_step_pass_and_are_unchanged_by_watching(project, kind):
    resume = [] if kind == "masters" else ["--resume=--resume"]
    ran = check(project, "single.py", kind, "{out}", options=["--strict", "--updates", "8", *resume])
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert_unchanged_by_watching(project, "single.py", kind, "{out}")


@pytest.mark.parametrize(
    ("kind", "words"), [("rounded", "in bfloat16 that every step"), pytest.param("halted", "rate of 0", marks=long)]
)
def test_weights_that_never_move_fail_and_are_told_at_once(project, kind, words):
    ran = check(project, "single.py", kind, options=["--updates", "4"])
    assert ran.trouble == {"training.untrained-parameter": "fail"}, ran
    assert words in ran.only("training.untrained-parameter")["message"]
    assert ran.err.index("found training.untrained-parameter") < ran.err.index("control: started")


@pytest.mark.slow
@pytest.mark.long
def test_twins_must_train_the_same_and_a_finding_gives_the_shape_of_the_error(project):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    twins = [{"name": kind, "command": ["{python}", "single.py", kind]} for kind in ("accumulated", "summed", "faster")]
    ran = project.run(table("[[training]]", command=["{python}", "single.py", "plain"], same=twins))
    summed, faster = (finding["message"] for finding in ran.findings)
    assert (
        ran.trouble == {"training.not-same": "fail"} and "`accumulated` within" in checks(ran)["twins"]["covered"]
    ), ran
    assert "`summed` parts at update 1" in summed and "exactly 4 times as large" in summed
    assert "learning rate" in faster and "0.02, not 0.01" in faster
    assert ["scale differs" in str(finding) for finding in ran.findings] == [True, False]


def test_twins_come_from_the_command_line_too(project):
    options = ["--same", "--fast 'a b'", "--against", sys.executable]
    assert check(project, "-c", "pass", options=options).status == 3
    first, second = tomllib.loads((project.bundle / "plan.toml").read_text())["training"][0]["same"]
    assert (first["command"][-2:], second["python"]) == (["--fast", "a b"], sys.executable)
    assert check(project, "-c", "pass", options=["--against", "no/such/python"]).status == 2


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("isolation", [pytest.param("auto", marks=long), "copy"])
@pytest.mark.slow
@pytest.mark.long
def test_a_real_output_folder_is_neither_changed_nor_resumed_from(project, isolation):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    command = [sys.executable, "single.py", "plain", "runs", "--resume"]
    subprocess.run(command, cwd=project.root, check=True, capture_output=True, timeout=100)
    project.write(
        "qualify.toml",
        table("[[training]]", command=command, resume=command, updates=4, splits=[2], isolation=isolation),
    )
    before = contents(project.root)
    ran = project.run()
    assert (ran.status, ran.trouble) == (0, {}) and "runs/step-016.pt hidden" in checks(ran)["files untouched"][
        "covered"
    ], ran
    assert contents(project.root) == before and not list(project.tmp.iterdir())


@pytest.mark.parametrize(
    ("command", "status", "rule", "words"),
    [
        (["no-such-trainer"], 3, "training.bad-command", "cannot start no-such-trainer"),
        ([sys.executable, "-c", "raise OSError('no data')"], 1, "training.crashed", "OSError: no data"),
        (["sh", "-c", "echo waiting; sleep 100"], 3, "training.timeout", "waiting"),
        ([sys.executable, "-c", "print('done')"], 3, "training.no-updates", "stepped a PyTorch optimizer"),
        ([sys.executable, "-I", "-c", "pass"], 3, "training.no-updates", "got into no Python process"),
    ],
)
def test_a_command_that_does_not_train_gets_a_finding_with_its_log(project, command, status, rule, words):
    ran = check(project, *command, python=None, options=["--timeout", "2" if "sh" in command else "60"])
    assert (ran.status, list(ran.trouble)) == (status, [rule]) and words in str(ran.only(rule)), ran


def test_a_shell_script_is_followed_and_its_next_line_never_runs(project):
    project.write("site/sitecustomize.py", "print('own sitecustomize')")
    project.write("train.sh", f"#!/bin/sh\n{sys.executable} single.py plain\necho uploading\n").chmod(0o755)
    project.env["PYTHONPATH"] = str(project.root / "site")
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    ran = project.qualify("check", "--updates", "2", "--python", sys.executable, "--out", "bundle", "./train.sh")
    log = (project.root / "bundle/stages/training/training/continuous/output.log").read_text()
    assert ran.status == 0 and "own sitecustomize" in log and "uploading" not in log, ran
    assert "gradients cleared" in ran.out and "not shown: No resume was tried" in ran.out


@pytest.mark.slow
@pytest.mark.long
def test_runs_that_want_one_port_take_turns(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    # The runs cannot see each other's files, so they count themselves here. The third is sure to find its port taken.
    with socket.create_server(("127.0.0.1", 0)) as counter:
        script = f"""
            import runpy, socket
            with socket.create_connection({counter.getsockname()}) as line:
                held = socket.create_server(line.getpeername() if line.recv(1) == b"2" else {address})
            runpy.run_path("single.py", run_name="__main__")
            """

        def count():
            with contextlib.suppress(OSError):
                for number in itertools.count():
                    with counter.accept()[0] as line:
                        line.sendall(b"2" if number == 2 else b"-")

        threading.Thread(target=count, daemon=True).start()
        options = [
            "--jobs",
            "2",
            "--updates",
            "4",
            "--resume=--resume",
            f"--allow=localhost:{counter.getsockname()[1]}",
        ]
        ran = check(project, project.write("holding.py", script).name, "plain", "{out}", options=options)
        counter.shutdown(socket.SHUT_RDWR)
    assert "resumed after" in checks(ran)["resume"]["covered"], ran
    assert (ran.status, ran.trouble) == (0, {}) and "one at a time" in ran.err, ran


def test_secrets_in_the_command_and_its_environment_stay_out_of_the_evidence(project):
    command = ["sh", "-c", "echo $MY_API_KEY $1", "--token", "hunter2hunter2"]
    project.run(table("[[training]]", command=command, env={"MY_API_KEY": "swordfish-swordfish"}))
    assert not [path for path, data in contents(project.bundle).items() if b"swordfish" in data or b"hunter2" in data]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "missing key `command`"),
        ({"command": ["a"], "splits": [3]}, "`splits` needs `resume`"),
        ({"command": ["a"], "resume": ["a"], "splits": [[6, 3]]}, "must rise"),
        ({"command": ["a", "{ou}"]}, "did you mean {out}"),
        ({"command": ["a"], "env": {"A=B": ""}}, "cannot be set"),
    ],
)
def test_a_bad_entry_is_refused(project, keys, words):
    ran = project.run(table("[[training]]", **keys))
    assert ran.status == 2 and words in ran.err, ran


def test_the_interpreter_is_that_of_the_command(project):
    python = str(project.bare_environment()[0])
    short = project.write("short", f"#!{python}\nimport trainer\n")
    long = project.write("long", f'#!/bin/sh\n\'\'\'exec\' "{python}" "$0" "$@"\n')
    for script in (short, long):
        os.chmod(script, 0o755)
    assert {interpreter_of(words) for words in ([python], ["env", "A=1", python], [str(short)], [str(long)])} == {
        python
    }


def test_only_a_seed_is_changed():
    assert with_another_seed(("t", "--seed", "9", "trainer.seed=1", "--seeds", "3")) == (
        "t",
        "--seed",
        "10",
        "trainer.seed=2",
        "--seeds",
        "3",
    )
    assert with_another_seed(("t", "--seed", "random", "seed-1.yaml")) is None


@pytest.mark.slow
@pytest.mark.long
def test_the_batch_is_seen_where_a_module_steps_within_its_own_forward_pass(project):
    script = """
        import torch
        class Stepping(torch.nn.Linear):
            def forward(self, rows):
                super().forward(rows).sum().backward(), optimizer.step(), optimizer.zero_grad()
        optimizer = torch.optim.SGD((model := Stepping(2, 1)).parameters(), 0.1)
        for _ in range(9):
            model(torch.rand(2, generator=torch.Generator().manual_seed(__import__("os").getpid())))
        """
    ran = check(project, project.write("stepping.py", script).name, options=["--updates", "2", "--cold"])
    assert ran.only("training.not-repeatable")["where"] == "batch", ran


SAVES_BESIDE_OTHERS = """
import os, torch
from common import network, rows

assert open("runs/trial-1/notes.txt").read() == "mine"
model, (x, y) = network(), rows(8)[:]
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(1, 5):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), y).backward()
    optimizer.step()
    os.makedirs(f"runs/trial-2/step-{step}", exist_ok=True)
    torch.save(model.state_dict(), f"runs/trial-2/step-{step}/model.pt")
"""


@pytest.mark.slow
@pytest.mark.long
def test_an_earlier_save_is_hidden_and_a_numbered_folder_beside_the_output_is_not(project):
    project.write("saves.py", SAVES_BESIDE_OTHERS)
    for name in ("trial-1/notes.txt", "trial-1/step-9/model.pt", "trial-2/step-9/model.pt"):
        project.write(f"runs/{name}", "mine")
    ran = check(project, "saves.py", options=["--updates", "3"])
    hidden = checks(ran)["files untouched"]["covered"]
    assert ran.status == 0 and "trial-2/step-9" in hidden and "trial-1" not in hidden, ran
