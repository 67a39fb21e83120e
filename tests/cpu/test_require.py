"""A required check must run, and `init` and `waive` require those that ran."""

import sys
import tomllib

import pytest

from qualification.checks.check import Result
from qualification.training import required
from support.project import table

TRAINER = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
rows = torch.randn(8, 4)
for epoch in range(3):
    for batch in {batches}:
        model(batch).square().mean().backward(), optimizer.step(), optimizer.zero_grad()
"""
LOADER, BY_HAND = "torch.utils.data.DataLoader(rows, 4, shuffle=True)", "rows[torch.randperm(8)].chunk(2)"


@pytest.mark.parametrize(
    ("words", "absent"),
    [
        (["twins", "Padding", "derived twins"], []),
        (["sampler", "sampled tokens", "resume"], ["sampler", "resume"]),
        (["objective", "replicas", "data"], ["objective", "replicas", "data"]),
    ],
)
def test_a_word_is_met_only_by_a_check_that_ran(words, absent):
    results = dict.fromkeys(("derived twins", "padding", "sampled tokens"), Result("ran"))
    findings = list(required.missing(words, results | {"resume": Result(not_shown=["It never saved."])}))
    assert [finding.where for finding in findings] == absent
    assert all(finding.actual == "It never saved." for finding in findings if finding.where == "resume")


def requires(project):
    return [
        entry.get("require", []) for entry in tomllib.loads((project.root / "qualify.toml").read_text())["training"]
    ]


def test_todays_checks_are_written_into_the_plan_and_one_that_vanishes_is_missed(project):
    project.write("train.py", TRAINER.format(batches=LOADER))
    assert project.qualify("check", "--require", "data,repeatable", "--", sys.executable, "train.py").status == 0

    project.qualify("init", "--", "python", "train.py", "--other")
    assert requires(project) == [[]]
    project.qualify("init", "--force", "--", "python", "train.py")
    (written,) = requires(project)
    assert {"data", "order reshuffled", "repeatable"} <= set(written) and not {"sampler", "resume"} & set(written)

    command = ["{python}", "train.py"]
    other = table("[[training]]", name="other", command=[*command, "--other"])
    project.write("qualify.toml", f"# mine\n{other}" + table("[[training]]", command=command, require=["repeatable"]))
    assert "repeatable" not in project.qualify("waive", "--json").json["required"]
    assert [set(words) for words in requires(project)] == [set(), set(written)]
    assert project.qualify("waive", "--json").json["required"] == []

    project.write("train.py", TRAINER.format(batches=BY_HAND))
    ran = project.run((project.root / "qualify.toml").read_text().replace(other, ""))
    assert (ran.status, ran.trouble) == (3, {"training.check-missing": "incomplete"}), ran
    assert "order reshuffled" in [finding["where"] for finding in ran.findings]
    assert project.verify().status == 3
