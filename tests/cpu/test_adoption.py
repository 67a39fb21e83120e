"""A first week with qualify: what the terminal says, and living with known faults."""

import pytest

from support.project import table
from support.toy import TRAINER, toy


def test_todays_findings_become_waivers_and_a_new_one_still_fails(project):
    plan = project.write("qualify.toml", toy("unloaded-optimizer", name="old"))
    assert project.qualify("waive").status == 2
    assert project.qualify("run").status == 1
    assert project.qualify("waive", "--json").json["added"] >= 1
    refused = project.qualify("run")
    assert refused.status == 2 and "reason" in refused.err, refused

    text = plan.read_text().replace('reason = ""', 'reason = "known"')
    assert project.run(text).status == 0
    assert project.qualify("waive", project.bundle, "--json").json["added"] == 0 and plan.read_text() == text
    ran = project.run(text + toy("unloaded-optimizer", name="new"))
    assert ran.status == 1 and [own["name"] for own in ran.findings if own["verdict"] == "fail"] == ["new"], ran


def test_a_waiver_for_one_lost_state_does_not_excuse_another(project):
    project.write("qualify.toml", toy("unloaded-rng"))
    assert project.qualify("run").status == 1 and project.qualify("waive", "--reason", "known").status == 0
    assert project.run().status == 0
    assert (
        project.run((project.root / "qualify.toml").read_text().replace("unloaded-rng", "unloaded-optimizer")).status
        == 1
    )


def test_the_terminal_fits_a_log_and_gives_relative_gaps(project):
    project.write("qualify.toml", toy("unloaded-optimizer"))
    ran = project.qualify("run", COLUMNS="300")
    # Commands and paths stay whole, so that they can be copied.
    long = [line for line in (ran.out + ran.err).splitlines() if len(line) > 100 and "/" not in line]
    assert ran.status == 1 and not long and "relative" in ran.out and "ULP" not in ran.out, ran


def test_a_script_that_lacks_the_plans_option_is_not_a_failed_trainer(project):
    train = ["{python}", TRAINER, "--out", "{out}", "--until", "{stop}"]
    ran = project.run(
        table("[[resume]]", train=train, resume=[*train, "--resume"], checkpoint="{out}/checkpoint-{step}")
    )
    assert (ran.status, ran.trouble) == (3, {"resume.bad-command": "incomplete"}), ran
    assert "--until" in ran.only("resume.bad-command")["actual"]
    assert project.run(toy("crash")).trouble == {"resume.crashed": "fail"}


FORGETFUL = """
import os, sys, torch
model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(64, 64))
optimizer, start = torch.optim.Adam(model.parameters()), 0
if os.path.exists("saved"):
    start, weights, moments = torch.load("saved")
    model.load_state_dict(weights), optimizer.load_state_dict(moments)
for step in range(start, 9):
    model(torch.ones(64)).sum().backward(), optimizer.step(), optimizer.zero_grad()
    torch.save((step + 1, model.state_dict(), optimizer.state_dict()), "saved")
"""


@pytest.mark.slow
@pytest.mark.long
def test_lost_random_state_matters_less_than_lost_optimizer_state(project):
    command = ["{python}", project.write("train.py", FORGETFUL).name]
    observed = table("[[training]]", command=command, resume=command, updates=3, splits=[2])
    pages = {}
    for plan, rule in ((observed, "training.resume-diverged"), (toy("unloaded-optimizer"), "resume.diverged")):
        matters = project.run(plan).only(rule)["matters"]
        pages[matters.split(".")[0]] = (project.bundle / "report.md").read_text()
    assert "Do not train" in pages["Much"] and "Do not train" not in pages["Little"]
    assert not any(word in pages["Little"] for word in ("flow-dppo", "critic", "megatron"))
