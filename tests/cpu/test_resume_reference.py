"""The reference trainer, through the same contract as anyone's."""

import json
import shutil

import pytest

from support.project import ROOT, Project, table

OBJECTIVES = ["ppo", "grpo", "dppo", "flow-dppo"]
FAULTS = {
    "drop-optimizer": ("resume.diverged", "fail", "optimizer state is saved but not restored"),
    "lose-rng": ("resume.diverged", "fail", "RNG (rng.pt/torch) is saved but not restored"),
    "stale-weights": ("resume.stale-publication", "fail", "stale weights were published"),
    "restart": ("resume.checkpoint-unread", "fail", "restarts from zero"),
    "no-learning": ("resume.no-learning", "incomplete", "had no gradient"),
    "unseeded": ("resume.not-repeatable", "incomplete", "not repeatable"),
}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    plan = "".join(table("[[resume]]", name=fault, reference="ppo", fault=fault) for fault in FAULTS)
    return Project(tmp_path_factory.mktemp("faults")).run(plan)


@pytest.mark.xdist_group("reference-faults")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_with_its_cause(faulty, fault):
    rule, verdict, cause = FAULTS[fault]
    assert faulty.only(rule, fault)["verdict"] == verdict and cause in faulty.only(rule, fault)["message"]
    assert verdict == "fail" or all(f["verdict"] != "fail" for f in faulty.findings if f["name"] == fault)


@pytest.mark.slow
@pytest.mark.long
def test_every_objective_resumes_exactly_and_every_branch_fires(project):
    ran = project.run("", "--stage", "resume", "--strict")
    assert ran.status == 0 and [f["name"] for f in ran.findings] == OBJECTIVES, ran
    entries = json.loads((project.bundle / "manifest.json").read_text())["stages"]["resume"]["entries"]
    fired = {
        name: {branch for branch, tokens in entry["facts"]["branches"].items() if tokens}
        for name, entry in entries.items()
    }
    clips, critic = {"clip_low", "clip_high", "gradient_clip"}, {"value_clip", "gradient_clip"}
    assert fired == {
        "ppo": clips | critic,
        "grpo": clips,
        "dppo": clips | critic | {"weight_low", "weight_high"},
        "flow-dppo": critic | {"gate_up", "gate_down", "gate_inward"},
    }


@pytest.mark.slow
@pytest.mark.long
def test_a_warm_start_equals_a_cold_one_bit_for_bit(project):
    results = {}
    for start, flags in (("warm", []), ("cold", ["--cold"])):
        ran = project.run(table("[[resume]]", reference="dppo"), *flags)
        assert f"{start} start" in ran.only("resume.ok")["message"]
        kept = [*project.bundle.rglob("snapshot-*.json"), *project.bundle.rglob("trace.jsonl")]
        results[start] = {path.relative_to(project.bundle): path.read_bytes() for path in kept}
    assert len(results["warm"]) == 15 and results["warm"] == results["cold"]


def test_without_torch_it_says_which_extra_to_install(project):
    ran = project.run(table("[[resume]]", reference="grpo"), "--python", project.bare_environment()[0])
    assert ran.status == 3 and "`reference` extra" in ran.only("resume.missing-package")["hint"]


@pytest.mark.slow
@pytest.mark.long
def test_the_plain_pytorch_example_passes_and_fails_when_it_forgets(project):
    shutil.copytree(ROOT / "examples/pytorch", project.root, dirs_exist_ok=True)
    plan = (project.root / "qualify.toml").read_text()
    assert project.run(plan, "--strict").status == 0
    one_split = plan.replace("[1, 3, [1, 2]]", "[3]").partition("require")[0]
    broken = [
        one_split.replace('"{stop}"', f'"{{stop}}", "--forget", "{part}"').replace("plain-loop", part)
        for part in ("rng", "optimizer")
    ]
    ran = project.run("".join(broken))
    # Neither is in the checkpoint, so only the observer can name them.
    assert "another batch" in ran.only("resume.diverged", "rng")["message"]
    assert "the optimizer's state differs" in ran.only("resume.diverged", "optimizer")["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "objectives"),
    [(1, OBJECTIVES), (2, OBJECTIVES)],
)
@pytest.mark.long
def test_megatron_resumes_exactly_with_its_shim_named(project, ranks, objectives):
    swapped = ["--actor-optimizer", "sgd", "--critic-optimizer", "adam", "--lr", "0.3", "--critic-lr", "0.03"]
    entries = [
        table("[[resume]]", reference=name, backend="megatron", ranks=ranks, args=swapped * (name == "ppo"))
        for name in objectives
    ]
    entries += [table("[[resume]]", name="faulty", reference="grpo", backend="megatron", fault="drop-optimizer")] * (
        ranks == 1
    )
    ran = project.run("".join(entries))
    assert all(f["verdict"] != "fail" for f in ran.findings if f["name"] != "faulty"), ran
    assert ranks == 2 or "optimizer state is saved but not restored" in ran.only("resume.diverged", "faulty")["message"]
    assert all(ran.only("resume.cpu-shim", name) and ran.only("resume.ok", name) for name in objectives)
    assert any("shim" in limit for limit in ran.json["scope"]["not_shown"])
