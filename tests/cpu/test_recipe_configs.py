"""A launch's settings, where a job has several parts and a command names configuration files."""

import pytest

from support.project import Project, table

FILES = {
    "conf/base.yaml": "loss: {use_kl: true, clip: 0.2}\npolicy: {precision: bfloat16, engine: {precision: fp8}}\n",
    "conf/run.yaml": """
        defaults: base.yaml
        shared: &shared {packing: true}
        data: {<<: *shared, shuffle: false, api_key: k7f3a9c1e}
        grpo: {num_generations_per_prompt: 16, max_num_steps: 9, rows: "${mul:2,3}", kl: "${loss.use_kl}"}
        cluster: {num_nodes: 64, gpus_per_node: 8}
        """,
    "conf/hydra.yaml": "defaults: [{actor: small}, _self_]\nactor: {lr: 0.1}",
    "conf/actor/small.yaml": "lr: 0.5\nuse_kl: true",
    "conf/odd.yaml": "defaults: [{actor@critic: small}]",
    "conf/loop.yaml": "defaults: loop.yaml",
    "conf/broken.yaml": "a: [",
    "conf/flat.json": '{"bf16": true, "max_steps": 3}',
}
JOB = (
    "COMMAND='cd /absent/image && date && uv run t.py --config conf/run.yaml cluster.num_nodes=256 cluster.gpus_per_node=4"
    " engine.resources.num_nodes=128 engine.resources.gpus_per_node=2 grpo.max_num_steps=20'"
    " sbatch --nodes=256 --gres=gpu:4 : --nodes=2 --gres=gpu:1 job.sh"
)
HYDRA = "srun python t.py --config-path conf --config-name hydra"
CASES = [
    (JOB, {"nodes": 256, "gpus_per_node": 4, "updates": 20, "group_size": 16, "precision": "bf16"}, "ok"),
    (JOB, {"use_kl": True, "data.packing": True, "shuffle": False, "grpo.kl": True, "loss.clip": 0.2}, "ok"),
    (JOB, {"engine.resources.num_nodes": 128}, "ok"),
    (JOB, {"nodes": 128}, "mismatch"),
    (JOB.replace("cluster.num_nodes=256", ""), {"nodes": 256}, "mismatch"),
    (JOB, {"loss.use_kl": False}, "mismatch"),
    (JOB.replace("grpo.max", "loss.use_kl=false grpo.max"), {"use_kl": False, "grpo.kl": False}, "ok"),
    (JOB, {"grpo.rows": 6}, "unknown"),
    (JOB, {"loss.use_entropy": False}, "unknown"),
    (JOB, {"loss.beta": 1}, "not-set"),
    ("sbatch -N4 --wrap='cd conf && python t.py run.yaml cluster.num_nodes=4' : -N2", {"nodes": 4, "kl": True}, "ok"),
    ("cd conf; srun python t.py --config=flat.json", {"precision": "bf16", "updates": 3}, "ok"),
    ("srun t.py trainer.nnodes=4 reward_model.nnodes=1", {"nodes": 4}, "ok"),
    ("srun -N2 t.py trainer.nnodes=4", {"nodes": 2}, "mismatch"),
    ("srun -N2 t.py trainer.num_nodes=4", {"nodes": 2}, "mismatch"),
    (HYDRA, {"actor.lr": 0.1, "actor.use_kl": True}, "ok"),
    (f"{HYDRA} actor=large", {"actor.use_kl": True}, "unknown"),
    ("srun python -m trainer actor.lr=1", {"actor.use_kl": False}, "unknown"),
    ("srun python t.py --lr 1", {"--use-kl": False}, "ok"),
    ("srun t.py --config conf/absent.yaml --lr 1", {"--lr": 1}, "ok"),
    *((f"srun t.py --config conf/{name}.yaml", {"lr": 1}, "unknown") for name in ("absent", "odd", "loop", "broken")),
]
pytestmark = pytest.mark.xdist_group("recipe-configs")


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recipes"))
    for name, text in {**FILES, "job.sh": "#!/bin/sh\n"}.items():
        project.write(name, text)
    entries = [
        table("[[recipe]]", name=str(number), command=["bash", "-c", line], expect=expect)
        for number, (line, expect, _) in enumerate(CASES)
    ]
    project.ran = project.run("".join(entries))
    return project


@pytest.mark.parametrize("number", range(len(CASES)))
def test_each_launch_resolves_as_its_trainer_would(judged, number):
    findings = [finding for finding in judged.ran.findings if finding["name"] == str(number)]
    assert [finding["rule"] for finding in findings] == [f"recipe.{CASES[number][2]}"], findings


def test_the_files_are_judged_from_the_bundle_which_holds_no_secret_of_theirs(judged):
    (judged.root / "conf/base.yaml").unlink()
    assert judged.verify().findings == judged.ran.findings
    assert not any(b"k7f3a9" in path.read_bytes() for path in judged.bundle.rglob("*.*"))
