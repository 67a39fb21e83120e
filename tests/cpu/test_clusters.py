"""Campaigns rehearsed on a real two-node Ray cluster and on real SLURM."""

import json
import shutil
import signal
import subprocess

import pytest

from qualification.probes import closed_ray
from support import clusters
from support.campaigns import PHASES, Campaign, ancestor, is_gone
from support.clusters import until
from support.project import ROOT, table

pytestmark = pytest.mark.slow

# A small model of the real one's format and vocabulary, written in shards by Transformers.
SHRINK = """
import sys, torch, transformers
config = transformers.AutoConfig.from_pretrained(sys.argv[1])
config.update(dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=1, head_dim=8))
torch.manual_seed(0)
transformers.LlamaForCausalLM(config).save_pretrained(sys.argv[2], max_shard_size="1MB")
"""


@pytest.fixture
def network(project):
    with clusters.network() as own:
        project.prefix = own.prefix
        project.env["TMPDIR"] = str(own.folder)  # Ray's sockets need short paths.
        yield own


@pytest.fixture
def own_ray(project, network):
    """The network, for a Ray cluster that the test starts itself."""
    project.env["RAY_AUTH_TOKEN"] = network.env["RAY_AUTH_TOKEN"] = "7f3a9c1e" * 8
    project.env |= closed_ray.VARIABLES
    return network


def attempts(project, pattern):
    return [json.loads(path.read_text()) for path in sorted(project.bundle.glob(f"stages/campaign/attempts/{pattern}"))]


@pytest.mark.long
def test_two_ray_nodes_with_a_killed_worker_a_cancellation_and_a_continuation(project, own_ray, frameworks):
    own_ray.ray_node(frameworks, head=True)
    own_ray.ray_node(frameworks, head=False)
    (campaign := Campaign(project)).plan(launcher="ray", ray={"address": "127.0.0.1:6390", "nodes": 2})
    with campaign.held("--python", frameworks) as (process, trainer, result):
        process.send_signal(signal.SIGINT)
        assert result().status == 3
    until(lambda: is_gone(trainer), 60)
    with campaign.held("--python", frameworks) as (_, trainer, result):
        ancestor(trainer, "ray::").kill()
        ran = result()
    assert campaign.environment["QUALIFY_NODES"] == clusters.ADDRESS
    assert ran.status == 0 and "3 tries (interrupted, lost)" in ran.only("campaign.retried")["message"], ran
    assert (
        campaign.calls == [*PHASES, *PHASES[-2:]]
        and "ray, 2 nodes, 2 sittings" in ran.only("campaign.ok", "campaign")["message"]
    )


@pytest.mark.long
def test_a_crash_that_follows_a_lost_node_is_no_failure(project, own_ray, frameworks):
    nodes = [own_ray.ray_node(frameworks, head) for head in (True, False)]
    held = 'echo $$ > "$CONTROL/pid"; until [ -e "$CONTROL/go" ]; do sleep 0.1; done; exit 1'
    keys = {"launcher": "ray", "ray": {"address": "127.0.0.1:6390", "nodes": 2}, "retries": 0}
    (campaign := Campaign(project)).plan(train=["sh", "-c", held, "{out}", "{stop}"], **keys)
    with campaign.held("--python", frameworks) as (_, _, result):
        nodes[1].terminate()
        nodes[1].wait(60)
        (campaign.control / "go").touch()
        assert result().trouble == {"campaign.lost": "incomplete"}


@pytest.mark.long
def test_trainer_and_engine_as_actors_on_two_nodes_with_a_real_tokenizer(project, own_ray, frameworks, smollm):
    subprocess.run([frameworks, "-c", SHRINK, smollm, project.root / "model"], check=True, timeout=200)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smollm / name, project.root / "model")
    project.write("mine.py", "def score(response, row): return len(response) % 5 + len(row['label'])")
    own_ray.ray_node(frameworks, head=True)
    own_ray.ray_node(frameworks, head=False)
    keys = {
        "model": "model",
        "prompts": ROOT / "examples/campaigns/prompts.jsonl",
        "reward": "mine:score",
        "response_tokens": 3,
    }
    keys |= {"launcher": "ray", "ray": {"address": "127.0.0.1:6390", "nodes": 2}, "args": ["--chat"]}
    ran = project.run(
        table("[campaign]", device="cpu", objectives=["flow-dppo"], **keys), "--stage", "gpu", "--python", frameworks
    )
    assert ran.status == 0 and (project.root / "model/model.safetensors.index.json").exists(), ran
    for workers in attempts(project, "*/[cdrs]*/workers.json"):
        assert [worker["role"] for worker in workers] == ["trainer", "rollout"] and workers[0]["pid"] != workers[1][
            "pid"
        ]


@pytest.mark.long
def test_an_embedded_ray_leaves_no_process(project, network, frameworks):
    (campaign := Campaign(project)).plan(launcher="ray")
    with campaign.held("--python", frameworks) as (process, _, result):
        started = clusters.descendants(process)
        assert any(child.name() == "raylet" for child in started)
        listening = network.call("ss", "--listening", "--tcp", "--numeric", "--no-header").splitlines()
        assert listening and all("127.0.0.1" in line.split()[3] for line in listening), listening
        process.terminate()
        assert result().status == 3
    assert all(map(is_gone, started))


@pytest.mark.long
def test_slurm_with_a_service_a_cancellation_a_killed_worker_and_a_continuation(project, network, frameworks):
    network.slurm(nodes=4)
    project.env |= {"SLURM_CONF": network.env["SLURM_CONF"], "HF_TOKEN": "hf_sesame12345"}
    other = network.call("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 550")
    judge = {
        "name": "judge",
        "command": ["{python}", "-m", "http.server", "--bind", "127.0.0.1", "{port}"],
        "health": "/",
        "gpus_per_node": 1,
    }
    shape = {"training_nodes": 1, "rollout_nodes": 1, "time": "00:09:00"}
    (campaign := Campaign(project)).plan(launcher="slurm", slurm=shape, services=[judge])

    def queue():
        return network.call("squeue", "--noheader", "--format=%i").split()

    with campaign.held("--python", frameworks) as (process, trainer, result):
        assert sorted(job.partition("+")[2] for job in queue()) == ["", "0", "1"]
        process.send_signal(signal.SIGINT)
        assert result().status == 3 and queue() == [other]
    until(lambda: is_gone(trainer), 60)
    files = [path for path in (project.root / ".qualify-campaigns").rglob("*") if path.is_file()]
    assert campaign.environment["HF_TOKEN"] == "hf_sesame12345" and not any(
        b"sesame" in path.read_bytes() for path in files
    )
    with campaign.held("--python", frameworks) as (_, trainer, result):
        ancestor(trainer, "raylet").kill()
        ran = result()
    assert ran.status == 0 and "3 tries" in ran.only("campaign.retried")["message"] and queue() == [other], ran
    assert (
        campaign.calls == [*PHASES, *PHASES[-2:]]
        and "slurm, 2 nodes, 3 sittings" in ran.only("campaign.ok", "campaign")["message"]
    )
    assert campaign.environment["QUALIFY_SERVICE_JUDGE"] == "http://127.0.0.1:5000"
    assert campaign.environment["SLURM_MASTER_NODE_HET_GROUP_1"] == "127.0.0.1"

    campaign.plan(launcher="slurm", slurm=shape | {"gpus_per_node": 8})
    assert campaign.run("--python", frameworks).trouble == {"campaign.refused": "incomplete"}
    campaign.plan(launcher="slurm", slurm=shape | {"training_nodes": 3, "queue_timeout": 1})
    assert campaign.run("--python", frameworks).trouble == {"campaign.queue": "incomplete"} and queue() == [other]
    network.call("scancel", other)
    until(lambda: not queue())


def observed(script, *words, **keys):
    command = ["{python}", ROOT / script, *words]
    return table("[campaign]", device="cpu", **keys) + table("[[campaign.training]]", command=command, updates=3)


def test_an_unchanged_command_on_a_site_with_no_gres_a_hidden_partition_and_filters(project, network, frameworks):
    network.slurm(nodes=1, gres=False, partition="Hidden=YES")
    project.env |= {"SLURM_CONF": network.env["SLURM_CONF"], "SQUEUE_STATES": "FAILED", "SQUEUE_PARTITION": "other"}
    plan = observed("tests/gpu/trainer.py", "plain", "cpu", launcher="slurm", slurm={"time": "00:09:00"})
    ran = project.run(plan, "--stage", "gpu", "--python", frameworks)
    assert ran.status == 0 and "slurm, 1 node, 1 sitting" in ran.only("campaign.ok", "campaign")["message"], ran
    assert "3 updates on 1 rank" in ran.only("campaign.ok", "training")["message"] and project.verify().status == 0
    (worker,) = attempts(project, "training/training-1/workers.json")[0]
    assert "torch" in worker["packages"] and "--gres" not in next(project.bundle.rglob("sbatch.txt")).read_text()


@pytest.mark.long
def test_an_unchanged_command_whose_trainer_is_an_actor_of_the_campaigns_ray(project, network, frameworks):
    project.write(
        "train.py",
        f"""
        import contextlib, os, ray, runpy, socket, sys

        @ray.remote(num_cpus=0, max_retries=0)
        def train():
            for _ in range(2):  # As verl makes the socket for each sync of its weights.
                with contextlib.suppress(FileNotFoundError):
                    os.remove(name := f"/tmp/weights-{{os.getpid()}}.sock")
                socket.socket(socket.AF_UNIX).bind(name)
            os.remove(name)
            sys.argv[1:] = ["plain", "cpu"]
            runpy.run_path("{ROOT}/tests/gpu/trainer.py")

        ray.init()
        ray.get(train.remote())
        """,
    )
    plan = observed(project.root / "train.py", launcher="ray", uses_ray=True)
    ran = project.run(plan, "--stage", "gpu", "--python", frameworks)
    assert ran.status == 0 and attempts(project, "training/training-1/workers.json")[0], ran


@pytest.mark.long
@pytest.mark.parametrize("is_chosen", [True, False])
def test_an_actor_may_have_other_packages_only_if_its_interpreter_was_chosen(project, network, frameworks, is_chosen):
    python, site = project.bare_environment()
    (site / "frameworks.pth").write_text(str(next(frameworks.parents[1].glob("lib/*/site-packages"))))
    project.write(site / "numpy-0.1.dist-info/METADATA", "Name: numpy\nVersion: 0.1\n")
    runtime = {"py_executable": str(python)} if is_chosen else {}
    project.write(
        "train.py",
        f"""
        import ray, runpy, sys

        @ray.remote(num_cpus=0)
        class Trainer:
            def train(self):
                sys.path.insert(0, "{site}")
                sys.argv[1:] = ["plain", "cpu"]
                runpy.run_path("{ROOT}/tests/gpu/trainer.py")

        ray.init()
        ray.get(Trainer.options(runtime_env={runtime}).remote().train.remote())
        """,
    )
    plan = observed(project.root / "train.py", launcher="ray", uses_ray=True)
    ran = project.run(plan, "--stage", "gpu", "--python", frameworks)
    assert ran.trouble == ({} if is_chosen else {"campaign.other-environment": "fail"}), ran
    assert any("that the program chose" in limit for limit in ran.json["scope"]["not_shown"]) == is_chosen


@pytest.mark.parametrize("strays", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_worker_of_a_running_cluster_may_write_temporary_files_and_no_others(project, own_ray, frameworks, strays):
    kept = project.write("../elsewhere/kept.txt", "mine").resolve()
    project.write(
        "train.py",
        f"""
        import os, ray, runpy, sys, tempfile

        @ray.remote(num_cpus=0, max_retries=0)
        def train():
            tempfile.NamedTemporaryFile()
            assert os.system("rm {kept}")
            if {strays}:
                open("{kept}", "w")
            sys.argv[1:] = ["plain", "cpu"]
            runpy.run_path("{ROOT}/tests/gpu/trainer.py")

        ray.init("127.0.0.1:6390")
        ray.get(train.remote())
        """,
    )
    # As on another host, the node shares the work folder with the driver, but not the folder of temporary files.
    (local := own_ray.folder / "local").mkdir()
    own_ray.prefix = [*own_ray.prefix, "unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', local]
    own_ray.ray_node(frameworks, head=True)
    plan = table("[[training]]", command=["{python}", "train.py"], updates=3, allow=["localhost"])
    env = {"TMPDIR": str(local)}
    ran = project.run(plan, "--python", frameworks, "--work", own_ray.folder / "work", **env)
    assert ran.trouble == ({"training.would-write": "incomplete"} if strays else {}), ran
    assert kept.read_text() == "mine" and (not strays or str(kept) in ran.only("training.would-write")["message"])
