"""The observer, twins and a campaign of them, on a real GPU."""

from pathlib import Path

import pytest

from support.project import table

TRAINER = ["{python}", Path(__file__).with_name("trainer.py")]


def test_the_observer_follows_a_resume(project, device):
    ran = project.run(
        table("[[training]]", reference="grpo", updates=4, splits=[2], args=["--device", device]), "--strict"
    )
    assert ran.status == 0 and f"({device})" in ran.only("training.ok")["message"], ran


def test_a_campaign_holds_twins_against_each_other_and_names_its_gpu(project, device):
    command = [*TRAINER, "plain", device]
    twins = [{"name": " ".join(more), "command": [*command, *more]} for more in (["2"], ["2", "summed"])]
    plan = table("[campaign]", device=device) + table("[[campaign.training]]", command=command, updates=4, same=twins)
    ran = project.run(plan, "--stage", "gpu")
    assert (
        ran.trouble == {"training.not-same": "fail"} and "`2 summed`" in ran.only("training.not-same")["message"]
    ), ran
    assert any("GPU" in limit for limit in ran.json["scope"]["not_shown"]) == (device == "cpu")


@pytest.mark.parametrize("library", ["transformers", "pytorch_lightning"])
def test_derived_twins_and_resumes_in_bfloat16(project, device, library):
    pytest.importorskip(library)
    ran = project.run(table("[[training]]", command=[*TRAINER, library, device]))
    checks = {own["name"] for own in ran.json["stages"]["training"]["checks"]["training"]}
    assert ran.status == 0 and {"resume", "derived twins"} <= checks, ran


def run_habit(project, habit, device, resumes=False):
    """With one twin that is right and one that is not."""
    command = ["{python}", Path(__file__).with_name("habits.py"), habit, device]
    twins = [{"name": name, "command": [*command, name]} for name in ("halves", "summed")]
    keys = {"resume": [*command, "resume"], "splits": [2]} if resumes else {}
    ran = project.run(table("[[training]]", command=command, updates=6, same=twins, **keys))
    assert ran.trouble == {"training.not-same": "fail"} and "`summed`" in ran.only("training.not-same")["message"], ran
    return {check["name"]: check["covered"] for check in ran.json["stages"]["training"]["checks"]["training"]}


def test_atomics_and_cudnns_tf32_cost_no_twin_and_no_resume(project, device):
    assert "resumed after" in run_habit(project, "atomics", device, resumes=True)["resume"]


def test_the_replays_of_a_cuda_graph_are_updates(project, cuda):
    assert "6 updates" in run_habit(project, "graph", "cuda")["finite values"]
