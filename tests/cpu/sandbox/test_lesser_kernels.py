"""The sandbox uses the best that the kernel offers, and claims only what it enforced."""

import sys

from support import lesser_kernel
from support.machine import recording_server, rows

CARELESS = """
    import contextlib, os, urllib.request
    for harm in (
        lambda: open({model!r}, "w"),
        lambda: os.chmod({model!r}, 0o600),
        lambda: urllib.request.urlopen({url!r}, b"done"),
    ):
        with contextlib.suppress(OSError):
            harm()
    open("model.pt", "w")
"""


def without(machine, features):
    machine.project.prefix += [sys.executable, lesser_kernel.__file__, features]


def train_carelessly(machine):
    machine.keep("project/model.pt")
    with recording_server() as (url, requests):
        ran = machine.train(CARELESS.format(model=str(machine.keep("elsewhere/model.pt")), url=url))
    assert ran.status == 0 and not requests, ran
    return ran


def test_a_supervisor_alone_closes_everything(layered):
    without(layered, "namespaces,landlock")
    covered = rows(train_carelessly(layered))
    assert covered["files untouched"].startswith("each run worked in a copy of the project; refused a write to /")
    assert "withheld localhost:" in covered["network closed"]


def test_namespaces_alone_close_everything_and_say_that_refusals_are_not_listed(layered):
    without(layered, "seccomp")
    ran = train_carelessly(layered)
    assert rows(ran)["files untouched"] == "writes went to private layers"
    assert any("What the sandbox refused" in limit for limit in ran.json["scope"]["not_shown"])
    with recording_server() as (url, _):
        ran = layered.check(f"import urllib.request; urllib.request.urlopen({url!r})")
    assert ran.trouble == {"training.would-connect": "incomplete"}, ran


def test_with_neither_the_command_is_not_started_unless_the_plan_says_so(layered):
    without(layered, "namespaces,seccomp")
    ran = layered.check(f"open({str(layered.keep('model.pt'))!r}, 'w')")
    assert ran.trouble == {"training.no-sandbox": "incomplete"}, ran
    assert layered.project.verify().status == 3

    layered.isolation = "none"
    ran = layered.train()
    assert ran.status == 0 and not {"files untouched", "network closed"} & rows(ran).keys(), ran
