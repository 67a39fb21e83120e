"""The measured objective through the command line: plans, ranks, evidence and reports."""

import json
import re
import shutil
import sys

import pytest

from support.experimented import KINDS
from support.observed import TORCHRUN, TRAINERS, check, checks
from support.project import table

long = [pytest.mark.slow, pytest.mark.long]


def planned(project, *command, **keys):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    return project.run(table("[[training]]", command=["{python}", *command], **keys))


def test_planted_rewards_are_read_back_and_judged_again_without_a_token(project):
    objective = {"definition": "grpo", "reduction": "sample"}
    ran = planned(
        project, "rl/habits.py", "never-right", reward="rl/habits.py:grade", objective=objective, require=["objective"]
    )
    assert ran.trouble == {"training.wrong-objective": "fail"}, ran
    assert "measured to have token mean" in ran.only("training.wrong-objective")["message"]
    assert "a planted reward was added" in " ".join(ran.json["scope"]["not_shown"])
    assert project.verify().trouble == ran.trouble

    for path in project.bundle.rglob("observed.json"):
        history = json.loads(path.read_text())
        assert {kind for process in history["processes"] for kind in process.get("more", {})} <= {
            "pays",
            "seeded",
            "spans",
            "schedule_ends",
        }
    page = (project.bundle / "report.html").read_text()
    assert (
        checks(ran)["objective"]["covered"] in page and ">reward</b>" in page and len(re.findall("<rect ", page)) == 8
    )


@pytest.mark.parametrize(
    ("objective", "words"),
    [
        ({"definition": "grpp"}, "did you mean `grpo`?"),
        ({"definition": "gae"}, "no run can be held to `gae`"),
        ({"reduction": "sample"}, "missing key `definition`"),
        ({"definition": "ppo", "parameters": {"delta": 0.1}}, "ppo has no parameter `delta`"),
        ({"definition": "ppo", "parameters": {"clip": -1}}, "must be a finite number above 0"),
        ({"definition": "ppo", "reduction": "mean"}, "`reduction` cannot be 'mean'"),
    ],
)
def test_an_objective_that_makes_no_sense_is_refused(project, objective, words):
    ran = project.run(table("[[training]]", command=["true"], objective=objective))
    assert ran.status == 2 and words in ran.out + ran.err, ran


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=long) for kind, known in KINDS["agent"].items() if "ranks" in known]
)
def test_two_ranks(project, kind):
    ran, rules = check(project, *TORCHRUN, "rl/agent.py", kind), KINDS["agent"][kind]["rules"]
    assert ran.trouble.keys() & set(rules) if rules else ran.trouble == {}, ran
    assert "clip 0.2 and 0.2" in checks(ran)["objective"]["covered"]


@pytest.mark.parametrize(
    ("definition", "parameters"),
    [
        pytest.param("ppo", {"clip": 0.2, "anchor": "rollout"}, marks=long),
        pytest.param("grpo", {"clip": 0.2, "normalise": True, "group": 4}, marks=long),
        pytest.param("dppo", {"clip": 0.2, "weight_low": 0.5, "weight_high": 2}, marks=long),
        ("flow-dppo", {"delta": 0.01}),
    ],
)
def test_each_objective_of_the_reference_stack_is_recognised_without_its_trace(project, definition, parameters):
    objective = {"definition": definition, "reduction": "sample", "parameters": parameters}
    ran = project.run(table("[[training]]", reference=definition, splits=[], objective=objective))
    assert (ran.status, ran.trouble) == (0, {}) and not list(project.bundle.rglob("trace*")), ran
    assert checks(ran)["objective"]["covered"].startswith(f"{definition}: ")


@pytest.mark.slow
@pytest.mark.long
def test_compare_says_that_the_objective_changed(project):
    bundles = []
    for kind in ("grpo", "sample-mean"):
        assert check(project, "rl/grouped.py", kind).status == 0
        bundles.append(project.bundle)
    (change,) = project.qualify("compare", *bundles, "--json").json["changes"]["measured objectives"]
    assert "token mean" in change["a"] and "mean over each reply's tokens" in change["b"]


@pytest.mark.slow
@pytest.mark.long
def test_an_objective_that_changes_on_another_interpreter_fails(project):
    twin = {"name": "newer", "python": sys.executable, "command": ["{python}", "rl/grouped.py", "sample-mean"]}
    ran = planned(project, "rl/grouped.py", "grpo", same=[twin])
    assert "the objective changes in `newer`, in its reduction" in ran.only("training.wrong-objective")["message"], ran


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("habit", "expected"), [("numpy-seeded", {}), ("by-position", {"training.wrong-reward": "warn"})]
)
def test_further_runs_tell_a_misplaced_reward_from_what_looks_like_one(project, habit, expected):
    ran = check(project, "rl/habits.py", habit)
    assert ran.trouble == expected and project.verify().trouble == expected, ran
