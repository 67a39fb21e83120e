"""Every rule says why it matters, and every rule of training has an example and its fix."""

import ast
import fnmatch
import subprocess
import tomllib

import pytest

from qualification.core import plan as plans
from qualification.engine import examples
from qualification.engine.explain import catalogue
from qualification.stages import STAGES
from support.project import ROOT

EXAMPLES = examples.by_rule()


def test_every_rule_says_why_it_matters():
    assert [rule.id for rule in catalogue() if not rule.why.endswith(".")] == []
    assert [rule.id for rule in catalogue() if rule.why in (rule.meaning, rule.advice)] == []


def test_every_rule_of_training_has_an_example():
    assert [rule.id for rule in catalogue() if rule.id.startswith("training.") and rule.id not in EXAMPLES] == []


def test_no_example_is_left_for_an_unknown_rule():
    assert set(EXAMPLES) - {rule.id for rule in catalogue()} == set()


def without_comments(code):
    return [text for line in code.splitlines() if (text := line.partition("#")[0].rstrip())]


@pytest.mark.parametrize("identity", EXAMPLES)
def test_an_example_is_short_and_valid_and_its_fix_changes_more_than_a_comment(identity, tmp_path):
    example = EXAMPLES[identity]
    assert without_comments(example.faulty) != without_comments(example.fixed)
    for code in (example.faulty, example.fixed):
        assert 2 <= len(code.splitlines()) <= 8 and code.endswith("\n")
        if example.language == "python":
            ast.parse(code)
        elif example.language == "sh":
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)
        else:
            (tmp_path / "qualify.toml").write_text(code)
            assert plans.load(tmp_path / "qualify.toml", STAGES)[0].stages["training"]


def test_the_examples_are_installed_with_the_package():
    patterns = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]["*"]
    assert any(fnmatch.fnmatch("examples.toml", pattern) for pattern in patterns)


def test_one_rule_is_explained_to_people_and_to_scripts(project):
    data = project.qualify("explain", "training.stale-gradient", "--json").json
    assert data["example"]["language"] == "python" and "zero_grad" in data["example"]["fixed"]
    parts = [data["meaning"], data["why"], data["example"]["faulty"], data["example"]["fixed"], data["advice"]]
    shown = " ".join(project.qualify("explain", "training.stale-gradient").out.split())
    places = [shown.index(" ".join(part.split())) for part in parts]
    assert places == sorted(places)


@pytest.mark.parametrize("identity", ["tests.failed", "tests.timeout"])
def test_a_rule_without_an_example_still_has_its_reason(project, identity):
    data, shown = project.qualify("explain", identity, "--json").json, project.qualify("explain", identity).out
    assert (data["id"], data["example"]) == (identity, None)
    assert data["why"] in " ".join(shown.split()) and "Example" not in shown


def test_the_list_of_all_rules_has_their_reasons_and_examples(project):
    page, listed = project.qualify("explain").out, project.qualify("explain", "--json").json["rules"]
    assert [rule["id"] for rule in listed] == [rule.id for rule in catalogue()]
    for rule in listed:
        assert f"### `{rule['id']}`" in page and rule["why"] in page
        assert not rule["example"] or rule["example"]["fixed"] in page
