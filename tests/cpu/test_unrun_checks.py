"""A check that did not run is never hidden: not by a waiver, and not from `compare`."""

import pytest

from support.project import table

TRAINER = """
import os, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
rows, case = torch.randn(16, 4), os.environ["CASE"]
for step, batch in enumerate(torch.utils.data.DataLoader(rows, 4)):
    assert case != "crash" or step < 2
    (model(batch).square().mean() * (torch.nan if case == "nan" and step else 1)).backward()
    optimizer.step()
    if case != "stale":
        optimizer.zero_grad()
"""
GRADER = """
def score(response, row):
    assert row["answer"] and len(response) < {limit}
    return float(response == row["answer"])
"""


def waived(stage):
    return table("[[waive]]", rule=f"{stage}.*", reason="known")


def training(project, case):
    command = ["{python}", project.write("train.py", TRAINER).name]
    return table("[[training]]", command=command, updates=3, env={"CASE": case})


@pytest.mark.parametrize(
    ("case", "trouble"), [("crash", "training.cut-short"), ("nan", "training.cut-short"), ("stale", None)]
)
def test_a_waived_fault_of_training_passes_only_if_the_checks_ran(project, case, trouble):
    ran = project.run(training(project, case) + waived("training"))
    assert (ran.status, list(ran.trouble)) == ((3, [trouble]) if trouble else (0, [])), ran
    assert any(finding["waived"] for finding in ran.findings)


@pytest.mark.parametrize(
    ("first", "options", "status"),
    [
        ("def test_a(): assert False", [], 0),
        ("def test_a(): assert False", ["-x"], 3),
        ("def test_a(): assert False", ["-x", "-q"], 3),
        ("import absent_module", [], 3),
        ("import absent_module", ["--continue-on-collection-errors"], 3),
    ],
)
def test_a_waived_test_does_not_excuse_those_that_it_kept_from_running(project, first, options, status):
    project.write("test_a.py", first)
    project.write("test_b.py", "def test_b(): pass")
    command = ["{python}", "-m", "pytest", "--junitxml={junit}", *options]
    assert project.run(table("[[tests]]", command=command) + waived("tests")).status == status


@pytest.mark.parametrize(("script", "status"), [("exit 1", 0), ("kill -SEGV $$", 3), ("absent-linter", 3)])
def test_a_waived_linter_must_have_run(project, script, status):
    assert project.run(table("[[tests]]", command=["sh", "-c", script]) + waived("tests")).status == status


@pytest.mark.parametrize(("limit", "status"), [(1000, 0), (1, 3)])
def test_a_grader_whose_errors_are_waived_must_still_grade(project, limit, status):
    project.write("grader.py", GRADER.format(limit=limit))
    project.write("rows.jsonl", '{"question": "What is 6 times 7?", "answer": "42"}\n')
    entry = table("[[reward]]", function="grader:score", rows="rows.jsonl", formats=["{answer}"])
    ran = project.run(entry + waived("reward"))
    assert ran.status == status and ran.only("reward.crashed")["waived"], ran


def test_a_waived_objective_must_have_given_results(project):
    project.write(
        "losses.py", "def wrong(b): return 2 * b['logprobs']\ndef scalar(b): return 1.0\ndef raises(b): b['x']"
    )
    names = ("wrong", "scalar", "raises")
    plan = "".join(table("[[objectives]]", name=name, function=f"losses:{name}", definition="k1") for name in names)
    ran = project.run(plan + waived("objectives"))
    assert ran.only("objectives.ok", "wrong") and all(ran.only("objectives.cut-short", name) for name in names[1:])


def test_waive_writes_no_waiver_for_a_crash(project):
    project.run(table("[[recipe]]", command=["false"], expect={"nodes": 1}))
    assert (
        "0 waivers to qualify.toml. No waiver helps with recipe.crashed" in project.qualify("waive", project.bundle).out
    )


def test_compare_names_lost_checks_entries_and_stages(project):
    def named(*names):
        return "".join(table("[[tests]]", name=name, command=["true"]) for name in names)

    recipe = table("[[recipe]]", command=["srun", "-N1"], expect={"nodes": 1})
    assert project.run(training(project, "healthy") + named("lint", "types") + recipe).status == 0
    before = project.bundle
    project.run(training(project, "crash") + named("lint"))
    lost = project.qualify("compare", before, project.bundle, "--json").json["lost_checks"]
    assert {"recipe", "tests: types", "training: repeatable"} <= set(lost) and "tests: lint" not in lost
    assert "  training: repeatable" in project.qualify("compare", before, project.bundle).out
    assert project.qualify("compare", project.bundle, before, "--json").json["lost_checks"] == []
