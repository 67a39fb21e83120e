"""Campaigns on this host. Where a test needs GPUs to be seen, a stand-in for torch reports some; nothing computes on them."""

import json
import signal
import socket

import msgspec
import pytest

from qualification.stages.campaign import workers
from qualification.stages.campaign.config import Config
from qualification.stages.campaign.state import Gpu, Pause, Worker
from support.campaigns import PHASES, Campaign, ancestor, is_gone
from support.clusters import until
from support.project import ROOT, table

STAND_IN = """
import os
from types import SimpleNamespace as Space
visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
cuda = Space(
    is_available=lambda: True, is_initialized=lambda: "USES_GPU" in os.environ, device_count=lambda: len(visible),
    get_device_properties=lambda index: Space(uuid=f"GPU-{visible[index]}", name="stand-in", total_memory=1 << 30),
    max_memory_allocated=lambda index: 1 << 20,
)
version = Space(cuda="13.0")
"""


@pytest.fixture
def campaign(project):
    return Campaign(project)


def test_a_rehearsal_passes_and_is_called_one_everywhere(project, campaign):
    campaign.plan(env={"MY_API_KEY": "hunter2hunter2"})
    ran = campaign.run()
    assert (ran.status, campaign.calls) == (0, PHASES) and campaign.environment["MY_API_KEY"] == "hunter2hunter2", ran
    assert project.verify().status == 0 and not (project.root / ".qualify-campaigns").exists()
    assert project.qualify("publish", project.bundle, "public").status == 0
    pages = [project.bundle / name for name in ("report.html", "report.md", "junit.xml")] + [
        project.root / "public/report.md"
    ]
    shown = [*(page.read_text() for page in pages), ran.out, project.qualify("attest", project.bundle).out]
    assert all("CPU rehearsal" in text for text in shown) and "not run (CPU rehearsal: pass)" in shown[0]
    assert not any(b"hunter2" in path.read_bytes() for path in project.bundle.rglob("*") if path.is_file())


@pytest.mark.parametrize("plan", [None, ROOT / "examples/campaigns/nanbeige.toml"])
def test_without_a_gpu_it_is_incomplete_and_still_sealed(project, plan):
    ran = project.run(None, "--stage", "gpu", *(["--plan", plan] if plan else []), CUDA_VISIBLE_DEVICES="")
    assert ran.trouble == {"campaign.no-gpu": "incomplete"} and "CUDA" in ran.only("campaign.no-gpu")["message"]
    assert (ran.status, project.verify().status) == (3, 3)


@pytest.mark.parametrize(
    ("traits", "rule", "phases"), [("unloaded-optimizer", "resume.diverged", 5), ("crash", "resume.crashed", 4)]
)
def test_a_wrong_result_fails_and_is_never_retried(campaign, traits, rule, phases):
    campaign.plan(traits, retries=3)
    ran = campaign.run()
    assert (ran.trouble, campaign.calls) == ({rule: "fail"}, PHASES[:phases]) and ran.only("campaign.kept"), ran


@pytest.mark.slow
@pytest.mark.long
def test_no_signal_after_the_split_says_how_to_get_one(campaign):
    campaign.plan("frozen")
    ran = campaign.run()
    assert ran.status == 3 and "`group_size`" in ran.only("resume.no-learning")["hint"]


@pytest.mark.slow
@pytest.mark.long
def test_a_killed_worker_is_retried_and_every_attempt_is_kept(project, campaign):
    campaign.plan()
    with campaign.held() as (_, trainer, result):
        ancestor(trainer, "campaign.worker").kill()
        ran = result()
    assert ran.status == 0 and "2 tries (lost)" in ran.only("campaign.retried")["message"] and is_gone(trainer), ran
    assert {"resumed-1", "resumed-2"} < {
        path.name for path in project.bundle.glob("stages/campaign/attempts/trainer/*")
    }


@pytest.mark.long
def test_without_retries_a_loss_is_incomplete_and_the_next_run_continues(campaign):
    campaign.plan(retries=0)
    with campaign.held() as (_, trainer, result):
        assert campaign.run().trouble == {"campaign.running": "incomplete"}
        trainer.kill()
        assert result().trouble == {"campaign.lost": "incomplete"}
    campaign.plan(retries=1)
    assert (campaign.run().trouble, campaign.calls) == ({"campaign.retried": "warn"}, [*PHASES, PHASES[-1]])


@pytest.mark.long
def test_after_ctrl_c_other_inputs_start_anew_and_the_same_continue(project, campaign):
    campaign.plan()
    helper = project.write("../elsewhere/flags.txt", "RATE = 1")
    (project.root / "linked").symlink_to(helper.parent)
    with campaign.held() as (process, trainer, result):
        process.send_signal(signal.SIGINT)
        assert result().status == 3 and not (project.bundle / "SHA256SUMS").exists()
    until(lambda: is_gone(trainer), 20)
    helper.write_text("RATE = 2")
    assert (campaign.run().status, campaign.calls[4:]) == (0, PHASES)
    helper.write_text("RATE = 1")
    assert (campaign.run().status, campaign.calls[9:]) == (0, PHASES[3:])


@pytest.mark.slow
@pytest.mark.long
def test_code_that_is_edited_on_the_way_is_no_pass(project, campaign):
    project.write("train.sh", 'echo "# edited" >> helper.py; exec "$@"')
    project.write("helper.py", "")
    campaign.plan()
    assert campaign.run().trouble == {"campaign.inputs-changed": "incomplete"}


def test_the_cap_stops_a_phase_and_holds_across_runs(campaign):
    campaign.plan(max_gpu_hours=1 / 3600, train=["sh", "-c", "sleep 200", "{out}", "{stop}"])
    for _ in range(2):
        assert campaign.run().trouble == {"campaign.budget": "incomplete", "campaign.unfinished": "incomplete"}
    assert len(list(campaign.project.bundle.glob("stages/campaign/attempts/trainer/*"))) == 1


@pytest.mark.parametrize(
    ("keys", "rule"),
    [
        ({"disk_gib": 1e8}, "disk"),
        ({"memory_gib": 1e8}, "memory"),
        ({"model": "a/b", "revision": 40 * "0"}, "missing-package"),
    ],
)
def test_what_is_lacking_is_found_before_anything_runs(campaign, keys, rule):
    campaign.plan(**keys)
    assert (campaign.run("--python", campaign.project.bare_environment()[0]).trouble, campaign.calls) == (
        {f"campaign.{rule}": "incomplete"},
        [],
    )


@pytest.mark.slow
@pytest.mark.long
def test_all_starts_the_campaign_only_after_a_pass(project, campaign):
    campaign.plan(more=table("[[tests]]", command=["false"]))
    assert project.run(None, "--stage", "all").trouble["campaign.not-started"] == "incomplete" and not campaign.calls
    campaign.plan(more=table("[[tests]]", command=["true"]))
    assert list(project.run().json["stages"]) == ["tests"] and not campaign.calls
    assert project.run(None, "--stage", "all").status == 0 and campaign.calls == PHASES


@pytest.mark.slow
@pytest.mark.long
def test_a_service_is_waited_for_and_a_dead_one_stops_the_campaign(campaign):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = {"name": "my-judge", "port": port, "health": "/"}
    command = ["{python}", "-m", "http.server", "--bind", "127.0.0.1", "{port}"]
    for broken, words in (
        ({"command": ["false"]}, "ended before"),
        ({"command": command, "health": "/no", "health_timeout": 1}, "within 1 s"),
    ):
        campaign.plan(services=[serve | broken])
        assert words in campaign.run().only("campaign.service")["message"] and not campaign.calls
    campaign.plan(services=[serve | {"command": command}])
    assert campaign.run().status == 0 and campaign.environment["QUALIFY_SERVICE_MY_JUDGE"] == f"http://127.0.0.1:{port}"


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.long
def test_speed_is_compared_only_between_matching_runs(project, campaign):
    bundles = []
    for traits in ("", "", "pickle"):
        campaign.plan(traits)
        assert campaign.run().status == 0
        bundles.append(project.bundle)
    matched, other = (project.qualify("compare", bundles[0], bundle, "--json").json for bundle in bundles[1:])
    ratio = matched["matches"]["trainer"]["seconds"]["whole run"]
    assert 0 < ratio["low"] <= ratio["ratio"] <= ratio["high"] and "CPU rehearsal" in matched["speed"]
    assert other["speed"] == other["memory"] == "not measured: the campaigns have other settings, weights or prompts"


class TestWithStandInGpus:
    @pytest.fixture
    def python(self, project):
        python, site = project.bare_environment()
        (site / "torch.py").write_text(STAND_IN)
        (site / "uses_torch.pth").write_text("import torch")
        project.env.pop("CUDA_VISIBLE_DEVICES", None)
        return python

    @pytest.mark.slow
    @pytest.mark.long
    def test_objectives_get_a_gpu_each_and_deterministic_modes(self, project, campaign, python):
        campaign.plan("{objective}", env={"USES_GPU": "1"}, device="cuda", objectives=["a", "b"])
        ran = campaign.run("--python", python)
        assert ran.status == 0 and ran.only("campaign.ok", "a")["message"].startswith("on 1 GPU: "), ran
        assert sorted(call[-1] for call in campaign.calls) == ["0"] * 5 + ["1"] * 5
        assert campaign.environment["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
        assert ran.json["scope"]["not_shown"] == ["Distinct training and rollout GPUs were not shown."]

    def test_a_trainer_that_falls_back_on_the_cpu_is_no_gpu_result(self, campaign, python):
        campaign.plan(device="cuda")
        ran = campaign.run("--python", python)
        assert ran.trouble == {"campaign.gpu-unproven": "incomplete"} and "No GPU campaign ran" in ran.out

    @pytest.mark.slow
    @pytest.mark.long
    def test_a_worker_with_other_packages_fails(self, project, campaign, python):
        (site,) = python.parent.parent.glob("lib/*/site-packages")
        for folder, version in ((site, "1.0"), (project.root / "other", "2.0")):
            project.write(folder / f"kernel-{version}.dist-info/METADATA", f"Name: kernel\nVersion: {version}\n")
        project.write("train.sh", 'PYTHONPATH="$PYTHONPATH:other" exec "$@"')
        campaign.plan()
        ran = campaign.run("--python", python)
        assert ran.status == 1 and ran.only("campaign.other-environment")["actual"] == "kernel 2.0, not 1.0", ran


@pytest.mark.parametrize(
    ("rollout", "pause", "rules"),
    [
        ("b", Pause(100, 96, "x", "x"), []),
        ("a", Pause(100, 96, "x", "x"), ["campaign.shared-gpu"]),
        ("b", Pause(100, 96, "x", "y"), ["campaign.offload-changed"]),
        ("b", Pause(100, 0, "x", "x"), ["campaign.offload-idle"]),
        ("b", None, ["campaign.offload-unseen"]),
    ],
)
def test_the_rules_on_written_gpu_records(rollout, pause, rules):
    trainer = Worker("trainer", "host", 1, "3.11", "580", [Gpu("a", "H100", 80)], {}, 1, {}, [pause] if pause else [])
    engine = msgspec.structs.replace(trainer, role="rollout", gpus=[Gpu(rollout, "H100", 80)], offload=[])
    assert [
        finding.rule for finding in workers.devices(Config(offload=True), {"control": [trainer, engine]}, True)
    ] == rules


def test_the_proof_recipes_shape_is_rendered_and_validated(project):
    plan = ROOT / "examples/campaigns/proof-recipe.toml"
    ran = project.qualify("run", "--plan", plan, "--stage", "gpu", "--dry-run", "--json", HF_TOKEN="hf_sesame12345")
    lines = ran.json["stages"]["campaign"]["campaign"]
    first, *judges = next(line for line in lines if line.startswith("sbatch")).split(" : ")
    assert (
        any(line.startswith("272 nodes, 1,088 GPUs") for line in lines)
        and "--nodes=256" in first
        and "--segment=16" in first
    )
    assert len(judges) == 8 and all(
        "--nodes=2 " in judge and "--gres=gpu:4" in judge and "--segment" not in judge for judge in judges
    )
    assert "--container-name=qualify-<id>" in ran.out
    assert "--het-group=8" in ran.out and "--container-env=HF_TOKEN," in ran.out and "sesame" not in ran.out
    ran = project.run(
        plan.read_text().replace("training_nodes = 128", "training_nodes = 120"), "--stage", "gpu", "--dry-run"
    )
    assert ran.status == 2 and "multiples of `segment`" in ran.err


@pytest.mark.slow
@pytest.mark.long
def test_the_recipe_stage_confirms_the_nanbeige_campaign(project):
    plan = (ROOT / "examples/campaigns/nanbeige.toml").read_text()
    ran = project.run(
        plan + table("[[recipe]]", name="wrong", campaign="grpo", expect={"group_size": 8}), "--stage", "recipe"
    )
    assert [f["name"] for f in ran.findings if f["rule"] == "recipe.ok"] == ["ppo", "grpo", "dppo", "flow-dppo"], ran
    assert ran.only("recipe.mismatch", "wrong")["actual"].startswith("group_size = 4")


def test_a_prompt_without_its_label_is_refused_with_its_line(project):
    project.write("model/config.json", "{}")
    project.write("rows.jsonl", "\ufeff" + json.dumps({"Prompt": "a", "LABEL": 1}) + '\r\n\r\n{"prompt": "b"}\r\n')
    ran = project.run(table("[campaign]", model="model", prompts="rows.jsonl"), "--stage", "gpu")
    assert ran.status == 2 and "rows.jsonl:3: no `label`" in ran.err
