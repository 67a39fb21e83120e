"""What users stored with a release opens in every later one. Nothing in tests/frozen is ever written again."""

import json
import shutil

import torch

from qualification.core.folder import Folder
from qualification.reference.training.learner import TorchLearner
from qualification.reference.training.settings import Settings
from qualification.reference.training.trainer import Trainer
from qualification.rewards.mathematics.examples import Example
from qualification.runs import shield
from support.project import ROOT

FROZEN = ROOT / "tests/frozen"


def test_evidence_1_gets_the_same_verdicts(project):
    ran = project.qualify("verify", FROZEN / "evidence-1", "--json", "--plan", FROZEN / "project-1/qualify.toml")
    assert (ran.status, ran.json["recomputed"]) == (1, True), ran
    assert ran.trouble == {"resume.diverged": "fail", "objectives.wrong-gradient": "fail"}
    passing = {"deps", "sources", "imports", "recipe", "tests", "model", "native", "data", "reward"}
    assert {name for name, stage in ran.json["stages"].items() if stage["verdict"] == "pass"} == passing


def test_campaign_1_is_still_a_passing_rehearsal(project):
    ran = project.qualify("verify", FROZEN / "campaign-1", "--plan", FROZEN / "project-1/campaign.toml")
    assert ran.status == 0 and "CPU rehearsal" in str(ran), ran


def test_training_1_gets_the_same_verdicts(project):
    ran = project.qualify("verify", FROZEN / "training-1", "--json")
    assert (ran.status, ran.json["recomputed"]) == (1, True), ran
    assert ran.trouble == {"training.resume-diverged": "fail", "training.not-same": "fail"}
    assert ran.only("training.resume-diverged")["where"].startswith("optimizer")


def test_shield_1_says_what_was_enforced_and_refused():
    record = shield.read(Folder(FROZEN, "shield-1"))
    assert (record.enforced, record.allow) == (True, ("localhost:9",))
    assert [(refusal.kind, refusal.survived) for refusal in record.refusals] == [("write", True), ("connect", False)]


def test_summary_1_is_still_what_its_evidence_gives(project):
    assert project.qualify("verify", FROZEN / "summary-1", "--private", FROZEN / "evidence-1").status == 1


def test_plan_1_and_pin_1_still_run(project):
    shutil.copytree(FROZEN / "project-1", project.root, dirs_exist_ok=True)
    assert project.run(None, "--stage", "sources", "--stage", "recipe").status == 0


def test_reference_checkpoint_1_resumes(tmp_path):
    shutil.copytree(FROZEN / "reference-checkpoint-1", tmp_path, dirs_exist_ok=True)
    stored = torch.load(tmp_path / "checkpoint-2/actor/optimizer.pt")["state"][0]["step"]
    trainer = Trainer(Settings("grpo", tmp_path, resume=True, config=tmp_path / "config.json"), TorchLearner)
    trainer.run()
    assert (trainer.updates_done, trainer.version, stored) == (3, 4, 4)
    assert torch.load(tmp_path / "checkpoint-3/actor/optimizer.pt")["state"][0]["step"] == 6


def test_blend_manifest_1_still_guards_its_splits(project):
    shutil.copytree(FROZEN / "project-1", project.root, dirs_exist_ok=True)
    assert project.run(None, "--stage", "data", "--strict").status == 0
    with (project.root / "data/rlhf/train-split.jsonl").open("a") as file:
        file.write('{"question": "One more?", "answer": "1"}\n')
    assert project.run(None, "--stage", "data").trouble == {"data.manifest": "fail"}


def test_export_1_still_loads():
    rows = map(json.loads, (FROZEN / "export-1/examples.jsonl").read_text().splitlines())
    chosen = json.loads((FROZEN / "export-1/selection.json").read_text())["task_ids"]
    assert [Example(**row).id for row in rows] == chosen and len(chosen) == 3
