import sys
from pathlib import Path

import pytest

from support.project import table

TRAINER = "open('trained', 'w')"
SLIME = """
set -e
STEPS=$((1 + 2))
ray stop --force
ray start --head --num-gpus 8
ray job submit --runtime-env-json='{"env_vars": {"HF_TOKEN": "hf_inthescript"}}' -- python3 train.py \\
  --num-rollout 9 --num-rollout $STEPS --n-samples-per-prompt=4 --rollout-max-response-len 48 --lr 1e-5 --bf16 \\
  --num-steps-per-rollout 2 --offload-train --actor-num-gpus-per-node 4 --rollout-num-gpus 4
"""
RIGHT = {
    "updates": 3,
    "group_size": 4,
    "response_length": 48,
    "steps_per_rollout": 2,
    "precision": "bfloat16",
    "offload": True,
}
RIGHT |= {"gpus_per_node": 4, "rollout_gpus": 4, "--lr": 0.00001, "--num-gpus": 8, "--colocate": False}


def run(project, script, expect, **keys):
    project.write("train.py", TRAINER)
    project.write("launch.sh", script)
    ran = project.run(table("[[recipe]]", command=["bash", "launch.sh"], expect=expect, **keys))
    assert not (project.root / "trained").exists()
    return ran


def test_resolved_arguments_are_held_against_the_plan(project):
    assert "11 of 11 settings" in run(project, SLIME, RIGHT).only("recipe.ok")["message"]
    assert not any(b"hf_inthescript" in path.read_bytes() for path in project.bundle.rglob("*.*"))
    wrong = {"updates": 9, "precision": "fp32", "offload": False, "--lr": 0.1}
    ran = run(project, SLIME, RIGHT | wrong | {"nodes": 1})
    assert {f["where"]: f["rule"] for f in ran.findings} == dict.fromkeys(wrong, "recipe.mismatch") | {
        "nodes": "recipe.not-set"
    }


@pytest.mark.parametrize(
    "launch",
    [
        "torchrun --nnodes 2 train.py --max_steps 3",
        f"{Path(sys.executable).with_name('torchrun')} --nnodes 2 train.py --max_steps 3",
        "python -u -m torch.distributed.run --nnodes 2 train.py --max_steps 3",
        "export PATH=/usr/bin:/bin; srun -N 2 bash -c 'python train.py trainer.total_training_steps=3'",
        "sbatch --nodes=2 --wrap='python train.py --updates 3'",
        "COMMAND='python train.py ++grpo.max_num_steps=3' sbatch <<EOF\n#!/bin/sh\n#SBATCH --nodes=2\npython train.py\nEOF",
    ],
)
def test_every_way_of_launching_is_intercepted(project, launch):
    ran = run(project, launch, {"updates": 3, "nodes": 2})
    assert ran.status == 0, ran


def test_a_batch_script_is_followed_only_when_asked(project):
    project.write("job.sh", '#!/bin/bash\n#SBATCH --gres=gpu:8\nsrun python train.py --updates "$1"')
    expect = {"updates": 3, "gpus_per_node": 8}
    assert run(project, "sbatch job.sh 3", expect).trouble == {"recipe.not-set": "fail"}
    assert run(project, "sbatch job.sh 3", expect, follow_batch=True).status == 0


def test_a_named_python_call_stops_the_program_and_shows_its_defaults(project):
    project.write("cluster/__init__.py", "from cluster.core import init")
    project.write("cluster/core.py", "def init(**_): pass")
    source = "import argparse\nfrom cluster import init\np = argparse.ArgumentParser()\np.add_argument('--group-size', default=4)\n"
    project.write("main.py", source + "p.parse_args()\ninit(num_gpus=2)\n" + TRAINER)
    assert run(project, "python main.py", {"group_size": 4, "num_gpus": 2}, intercept="cluster.init").status == 0
    assert run(project, "python main.py", {"group_size": 8}, intercept=["cluster.init"]).trouble == {
        "recipe.mismatch": "fail"
    }


def test_a_call_inside_a_submodule_of_torch_is_intercepted(project):
    project.write("torch/__init__.py", "")
    project.write("torch/distributed.py", "def init_process_group(**_): pass")
    project.write("main.py", "import torch.distributed\ntorch.distributed.init_process_group(num_gpus=2)\n" + TRAINER)
    ran = run(project, "python main.py", {"num_gpus": 2}, intercept="torch.distributed.init_process_group")
    assert ran.status == 0, ran


@pytest.mark.slow
def test_real_ray_init_is_intercepted(project, frameworks):
    project.write("main.py", "import ray\nray.init(num_gpus=2)\n" + TRAINER)
    assert run(project, f"{frameworks} main.py", {"num_gpus": 2}, intercept="ray.init").status == 0


def test_a_script_that_launches_nothing_or_crashes(project):
    assert run(project, "ray stop", {"updates": 3}).trouble == {"recipe.no-launch": "incomplete"}
    assert run(project, "srun --updates 3; exit 1", {"updates": 3}).trouble == {"recipe.crashed": "fail"}


def test_the_launchs_environment_and_its_killers(project):
    script = "case $(type -t pkill) in function) MODE=fast srun x;; esac"
    assert run(project, script, {}, expect_env={"MODE": "fast"}).status == 0
    assert run(project, script, {}, expect_env={"MODE": "safe"}).trouble == {"recipe.mismatch": "fail"}


@pytest.mark.parametrize(
    ("line", "right", "wrong"),
    [
        (
            "sbatch -N128 --gres=gpu:8 : --nodes=2 --gres=gpu:4 --wrap=true",
            {"nodes": 128, "gpus_per_node": 8},
            {"nodes": 2},
        ),
        ('srun bash -c "a.py --num-rollout 3 --group-size 8; b.py --group-size 4"', {"updates": 3}, {"group_size": 4}),
        ("srun train.py actor.optimizer_offload=True --no-fp16", {"--fp16": False}, {"offload": False}),
        ("python -W ignore -m torch.distributed.run absent.py --updates 3", {"updates": 3}, {"updates": 4}),
    ],
)
def test_every_part_of_a_launch_counts(project, line, right, wrong):
    entries = {"right": right, "wrong": wrong}
    ran = project.run(
        "".join(table("[[recipe]]", name=n, command=["bash", "-c", line], expect=own) for n, own in entries.items())
    )
    assert ran.only("recipe.ok", "right") and ran.only("recipe.mismatch", "wrong"), ran


def test_an_earlier_launch_with_another_variable_fails(project):
    command = ["bash", "-c", "ALGO=Tree srun train; ALGO=Ring srun evaluate"]
    assert project.run(table("[[recipe]]", command=command, expect_env={"ALGO": "Ring"})).trouble == {
        "recipe.mismatch": "fail"
    }
