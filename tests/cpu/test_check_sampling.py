"""The checks of a trainer that samples its own data, with no trace."""

import pytest

from support.observed import TORCHRUN, check, checks
from support.project import table

long = [pytest.mark.slow, pytest.mark.long]
GAP = {"training.logprob-gap": "fail"}
CHECKS = {"sampler's scores", "sampled tokens", "sampler's weights"}


def said(ran):
    return " ".join(finding["message"] for finding in ran.json["stages"]["training"]["findings"])


@pytest.mark.parametrize(
    "kind", ["remote", *(pytest.param(kind, marks=long) for kind in ("copied", "shared", "exploring"))]
)
def test_a_trainer_that_scores_what_it_sampled_passes(project, kind):
    ran = check(project, "sampling.py", kind, options=["--strict", "--updates", "4"])
    assert (ran.status, ran.trouble) == (0, {}) and set(checks(ran)) >= CHECKS, ran
    assert "the temperature that their gradient shows" in checks(ran)["sampler's scores"]["covered"]
    roles = "2 processes: actor, sampler" if kind == "remote" else "1 process: actor and sampler"
    assert checks(ran)["processes"]["covered"] == roles and project.verify().status == 0


@pytest.mark.parametrize(
    ("kind", "trouble", "words"),
    [
        ("remote-forgetful", GAP | {"training.stale-sampler": "fail"}, "still holds an older memory.weight_ih_l0"),
        pytest.param("untempered", GAP, "samples at temperature 0.70 and scores at 1.00", marks=long),
        pytest.param(
            "lagging", GAP | {"training.stale-sampler": "fail"}, "the sampler's weights are 1 step old", marks=long
        ),
        pytest.param("unmasked", {"training.after-stop": "fail"}, "after the sampler had stopped", marks=long),
        pytest.param("retokenised", {"training.not-sampled": "fail"}, "were not sampled there", marks=long),
    ],
)
def test_the_usual_mistakes_fail_with_their_causes(project, kind, trouble, words):
    ran = check(project, "sampling.py", kind, options=["--updates", "4"])
    assert ran.trouble == trouble and words in said(ran), ran


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "limit"), [("imitating", "no sampled token was made less likely"), ("teacher", "Log-prob")]
)
def test_fine_tuning_on_samples_may_score_them_otherwise(project, kind, limit):
    ran = check(project, "sampling.py", kind, options=["--strict", "--updates", "4"])
    assert (ran.status, ran.trouble) == (0, {}) and limit in " ".join(ran.json["scope"]["not_shown"]), ran


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("kind", ["apart", "alike"])
def test_ranks_must_sample_apart(project, kind):
    ran = check(project, *TORCHRUN, "sampling.py", kind, options=["--updates", "3"])
    assert checks(ran)["ranks sample apart"]["verdict"] == ("fail" if kind == "alike" else "pass"), ran
    assert ran.trouble == ({"training.same-data": "fail"} if kind == "alike" else {}), ran


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "trouble", "words"),
    [
        ("", {}, ""),
        ("frozen-engine", GAP | {"training.stale-sampler": "fail"}, "steps old"),
        ("stale-prefix-cache", GAP, "scores differ, before any temperature"),
        ("dropout-in-scoring", GAP, "scores differ, before any temperature"),
        ("renormalise-top-k", GAP, "as top-k or top-p does"),
        ("loss-without-temperature", GAP, "and scores at 1.00"),
    ],
)
def test_the_reference_stacks_faults_show_without_its_trace(project, fault, trouble, words):
    ran = project.run(table("[[training]]", reference="ppo", fault=fault, updates=10, splits=[]))
    assert ran.trouble == trouble and words in said(ran) and set(checks(ran)) >= CHECKS, ran
    assert not list(project.bundle.rglob("trace*"))
