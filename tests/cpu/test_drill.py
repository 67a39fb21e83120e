"""The drill: every planted fault is caught by its own rule, and no clean twin raises an alarm."""

import json
import re

import msgspec
import pytest

from qualification.core.rules import CRASHED
from qualification.engine import drill
from qualification.evidence.manifest import Manifest
from qualification.reference import faults
from support.project import ROOT, reseal

PARTS = 8
CAUSES = {
    "drop-scheduler": "the optimizer's settings differ (lr of group 0",
    "drop-cursor": "other prompts were drawn",
    "drop-critic": "the critic is saved but not restored",
    "drop-critic-momentum": "the optimizer's state differs (Critic/",
    "lose-weight-decay": "param_groups/0/weight_decay",
    "reset-adam-step": "state/0/step",
    "reset-version": "policy_version",
    "tie-head-on-load": "changed by the save or the load",
    "rng-only-mid-epoch": "ends an epoch",
    "masters-from-half": "the weights differ",
    "lose-loss-scale": "scaler.pt/scale is saved but not restored",
    "reference-after-load": "copy of the resumed policy",
    "reset-kl-coefficient": "the raw gradient differs",
    "mean-over-tokens": "this is the per-token mean",
    "loss-without-temperature": "ignores the temperature",
    "no-lower-clamp": "weight_low = 0",
    "one-loop": "runs one loop only",
    "loop-loses-weights": "starts from the initial weights",
    "loop-loses-buffers": "buffers differ (1.running_mean",
    "loop-loses-moments": "the optimizer's state differs",
    "loop-loses-schedule": "lr of group 0 is 0.01, not 0.00729",
    "loop-loses-position": "another batch",
    "loop-loses-rng": "generator is in another state (torch)",
    "summed-not-averaged": "exactly 2 times as large",
}


def test_the_catalogue_and_the_code_have_the_same_faults():
    assert sorted(drill.catalogue()) == sorted(faults.FAULTS) and CAUSES.keys() <= faults.FAULTS.keys()


def test_only_the_faults_know_of_faults():
    sources = [path for path in (ROOT / "qualification/reference").rglob("*.py") if "faults" not in path.parts]
    assert len(sources) > 20 and not [path for path in sources if re.search(r"\bfaults?\b", path.read_text())]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("part", range(PARTS))
def test_the_whole_drill_is_clean(project, part):
    names = list(drill.catalogue())
    names = names[len(names) * part // PARTS : len(names) * (part + 1) // PARTS]
    ran = project.qualify("drill", *names, "--json", "--out", "bundle")
    assert (ran.status, ran.json["missed"], ran.json["false_alarms"]) == (0, [], []), ran
    assert [row["fault"] for row in ran.json["caught"]] == names
    stages = json.loads((project.root / "bundle/manifest.json").read_text())["stages"].values()
    for name in CAUSES.keys() & names:
        said = [f["message"] for stage in stages for f in stage["findings"] if f["name"] == name]
        assert any(CAUSES[name] in message for message in said), (name, said)


def test_one_fault_shows_its_report_and_the_judge_does_not_need_to_be_told(project):
    ran = project.qualify("drill", "No_Clip", "--out", "bundle")
    assert ran.status == 0 and "has no clip_low and no clip_high" in ran.out and "1 of 1 faults caught" in ran.out, ran
    plan = project.root / "bundle/plan.toml"
    plan.write_text(plan.read_text().replace('fault = "no-clip"', "#" * len('fault = "no-clip"')))
    reseal(plan.parent)
    assert project.qualify("verify", "bundle").status == 1

    manifest = msgspec.json.decode((plan.parent / "manifest.json").read_bytes(), type=Manifest)
    swapped = [
        msgspec.structs.replace(CRASHED.of("objectives")("", ""), name=name) for name in ("no-clip", "clean-ppo")
    ]
    manifest.stages["objectives"] = msgspec.structs.replace(manifest.stages["objectives"], findings=swapped)
    score = drill.score(drill.select(["no-clip"]), manifest)
    assert (score.verdict, score.caught, len(score.missed), len(score.false_alarms)) == ("fail", [], 1, 1)


def test_without_torch_nothing_counts_as_caught(project):
    ran = project.qualify("drill", "no-clip", "--json", "--python", project.bare_environment()[0])
    assert (ran.status, ran.json["caught"], len(ran.json["not_run"])) == (3, [], 2), ran


def test_a_misspelt_fault_gets_a_suggestion(project):
    ran = project.qualify("drill", "drop-optimiser")
    assert ran.status == 2 and "`drop-optimizer`" in ran.err
