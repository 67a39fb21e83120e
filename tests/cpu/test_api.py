"""qualify from Python and from pytest."""

import json
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import pytest

import qualification
from support.observed import TRAINERS
from support.project import table
from support.toy import toy

PLAN = toy(name="whole") + toy("unloaded-optimizer", name="lossy") + table("[[tests]]", name="unit", command=["true"])


def test_run_and_verify_give_the_verdict_and_findings_of_the_command_line(project, capsys):
    said = project.run(PLAN)
    result = qualification.run(project.root / "qualify.toml", out=project.root / "bundle")
    assert not result and result.verdict == said.json["verdict"] == "fail"
    assert {(own.rule, own.name) for own in result.findings} == {(own["rule"], own["name"]) for own in said.findings}
    again = qualification.verify(result.evidence)
    assert (again.verdict, again.id, again.findings) == (result.verdict, result.id, result.findings)

    passed = qualification.run(project.root / "qualify.toml", stages="tests", out=project.root / "passed")
    assert passed and qualification.verify(passed.evidence)
    (passed.evidence / "added").write_text("")
    broken = qualification.verify(passed.evidence)
    assert not broken and broken.findings[0].rule.startswith("evidence.")
    assert capsys.readouterr() == ("", "")


def test_check_takes_a_command_as_a_list_or_a_text(project, monkeypatch):
    monkeypatch.chdir(project.root)
    assert qualification.check([sys.executable, TRAINERS / "single.py", "plain"], updates=3)
    idle = qualification.check(f"{sys.executable} -c 'print(1)'")
    assert not idle and [own.rule for own in idle.findings] == ["training.no-updates"]


def test_diff_names_each_key(project):
    first, second = (project.write(f"{n}/state.json", json.dumps({"a": 1.0, "b": n})).parent for n in (2.0, 2.5))
    assert qualification.diff(first, first) and qualification.diff(first, second, absolute=0.5)
    assert [own.where for own in qualification.diff(first, second).findings] == ["state.json/b"]
    assert qualification.diff(first, second, ignore="*").verdict == "incomplete"
    with pytest.raises(qualification.PlanError, match="tolerance"):
        qualification.diff(first, second, relative=2)


def test_bad_input_raises_an_error_that_names_it(project):
    with pytest.raises(qualification.PlanError, match="tset"):
        qualification.run(project.write("qualify.toml", "[[tset]]"))
    with pytest.raises((qualification.InputError, qualification.PlanError), match="absent"):
        qualification.diff(project.root / "absent", project.root)


def pytest_in(project, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", *arguments]
    return subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True, timeout=200)


def test_pytest_collects_each_entry_and_its_options_work_on_them(project):
    project.write("qualify.toml", PLAN)
    done = pytest_in(project, "--qualify", "-n", "2", "--junitxml", "out.xml")
    cases = {
        own.get("name"): own.find("failure") for own in ElementTree.parse(project.root / "out.xml").iter("testcase")
    }
    assert done.returncode == 1 and set(cases) == {"resume[whole]", "resume[lossy]", "tests[unit]"}, done.stdout
    assert [name for name, failure in cases.items() if failure is not None] == ["resume[lossy]"]
    assert "resume.diverged" in cases["resume[lossy]"].text
    chosen = pytest_in(project, "--qualify", "-k", "whole")
    assert chosen.returncode == 0 and "1 passed, 2 deselected" in chosen.stdout, chosen.stdout


def test_an_incomplete_entry_is_red_and_a_bad_plan_is_a_usage_error(project):
    project.write("qualify.toml", table("[[training]]", pending=True))
    assert "1 failed" in pytest_in(project, "--qualify").stdout
    project.write("qualify.toml", "[[tset]]")
    done = pytest_in(project, "--qualify")
    assert done.returncode == 4 and "tset" in done.stderr


def test_without_the_flag_the_plugin_loads_nothing(project):
    project.write("qualify.toml", PLAN)
    loaded = "sorted(n for n in sys.modules if n.startswith('qualification'))"
    project.write(
        "test_a.py", f"import sys\ndef test(): assert {loaded} == ['qualification', 'qualification.pytest_plugin']"
    )
    assert "1 passed" in pytest_in(project).stdout


@pytest.mark.parametrize(
    ("command", "keys", "complaint"),
    [
        ("python 'train.py", {}, "`command`.*quotation"),
        (["python", "train.py", 8], {}, "`command`.*int"),
        ("true", {"resume": "'"}, "`resume`"),
        ("true", {"same": "--b '2"}, "`same`"),
        ("true", {"same": [""]}, "adds no arguments"),
        ("true", {"against": ""}, "empty name"),
        ("true", {"require": "smapler"}, "did you mean `sampler`"),
        *(("true", {"updates": updates}, "`updates`") for updates in (0, -1, 2.5, "3")),
    ],
)
def test_check_refuses_bad_arguments_before_it_runs(project, monkeypatch, command, keys, complaint):
    monkeypatch.chdir(project.root)
    with pytest.raises(qualification.PlanError, match=complaint):
        qualification.check(command, **keys)
    assert not list(project.root.iterdir())


@pytest.mark.parametrize("same", ["--b 2", ["--b 2"], [["--b", "2"]]])
def test_one_text_is_one_twin(project, monkeypatch, same):
    monkeypatch.chdir(project.root)
    plan = tomllib.loads((qualification.check("true", same=same).evidence / "plan.toml").read_text())
    assert [twin["command"] for twin in plan["training"][0]["same"]] == [["true", "--b", "2"]]
