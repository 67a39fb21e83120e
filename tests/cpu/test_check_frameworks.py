"""The observer in real launchers and frameworks."""

import json
import shutil
from pathlib import Path

import pytest

from qualification.reference.trainable import SYNCHRONOUS
from support import clusters
from support.observed import ENV, TORCHRUN, TRAINERS, assert_unchanged_by_watching, check, checks
from support.project import table

pytestmark = [pytest.mark.slow, pytest.mark.long]
RESUMING = ["--strict", "--updates", "6", "--resume=--resume"]


@pytest.mark.parametrize("objective", SYNCHRONOUS)
def test_the_reference_objectives_pass(project, objective):
    ran = project.run(table("[[training]]", reference=objective, updates=8), "--strict")
    assert (ran.status, ran.trouble) == (0, {}) and "resume" in checks(ran), ran


def test_megatron_passes_on_two_ranks(project):
    entry = table(
        "[[training]]", reference="grpo", updates=5, splits=[2], args=["--backend", "megatron", "--ranks", "2"]
    )
    ran = project.run(entry, "--strict")
    assert (ran.status, ran.trouble) == (0, {}) and {"resume", "replicas agree"} <= set(checks(ran)), ran


@pytest.mark.parametrize(
    ("kind", "ran_too"),
    [
        ("ddp", {"replicas agree", "data not shared", "rows per epoch"}),
        ("fsdp", {"data not shared", "order reshuffled"}),
    ],
)
def test_data_parallel_ranks_pass_and_resume(project, kind, ran_too):
    ran = check(project, *TORCHRUN, "parallel.py", kind, "{out}", options=RESUMING)
    assert (ran.status, ran.trouble) == (0, {}) and {"resume", *ran_too} <= set(checks(ran)), ran
    assert_unchanged_by_watching(project, *TORCHRUN, "parallel.py", kind)


@pytest.mark.parametrize(
    ("kind", "trouble"),
    [
        ("tensor", {}),
        ("local", {}),
        ("apart", {"training.replicas-differ": "fail"}),
        ("unseeded", {"training.replicas-differ": "fail"}),
        ("overlapping", {"training.same-data": "fail", "training.rows-lost": "warn", "training.rows-repeated": "warn"}),
    ],
)
def test_ranks_that_differ_rightly_and_wrongly(project, kind, trouble):
    ran = check(project, *TORCHRUN, "parallel.py", kind, options=["--updates", "8"])
    assert ran.trouble == trouble, ran


def test_one_rank_is_a_twin_of_two_replicated_or_sharded_ones_but_not_of_two_unconnected(project):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    kinds = ("replicated", "fsdp", "apart")
    twins = [{"name": kind, "command": ["{python}", *TORCHRUN, "parallel.py", kind]} for kind in kinds]
    command = ["{python}", *TORCHRUN[:-1], "1", "parallel.py", "replicated"]
    ran = project.run(table("[[training]]", command=command, same=twins, updates=6, env=ENV))
    assert ran.trouble == {"training.not-same": "fail"} and "`apart`" in ran.only("training.not-same")["message"], ran


@pytest.mark.parametrize("stage", ["0", "1", "2", "3", "pipeline"])
def test_deepspeed(project, frameworks, stage):
    command = [*TORCHRUN, "with_deepspeed.py", stage, "{out}"]
    resume = ["--resume=--resume"] if stage in ("2", "pipeline") else []
    ran = check(project, *command, python=frameworks, options=["--strict", "--updates", "4", *resume])
    assert (ran.status, ran.trouble) == (0, {}) and "4 updates on 2 ranks" in ran.only("training.ok")["message"], ran
    if stage in ("2", "3"):  # The engine has taken the gradients off the parameters.
        assert "gradients cleared" not in checks(ran)
    assert_unchanged_by_watching(project, *command, python=frameworks)


@pytest.mark.parametrize("name", ["lightning", "baselines", "sac"])
def test_libraries_with_loops_of_their_own(project, frameworks, name):
    options = RESUMING if name == "lightning" else ["--strict", "--updates", "12" if name == "baselines" else "150"]
    ran = check(project, "with_libraries.py", name, "{out}", python=frameworks, options=options)
    assert (ran.status, ran.trouble) == (0, {}), ran
    page = (project.bundle / "report.html").read_text()
    assert ("lightning" if name == "lightning" else "stable-baselines3") in page
    assert not any(word in page for word in ("megatron", "flow-dppo", "publication", "deepspeed"))
    assert_unchanged_by_watching(project, "with_libraries.py", name, "{out}", python=frameworks, least=2)


def test_accelerate_launch_is_a_console_script_whose_interpreter_is_found(project, frameworks):
    command = [frameworks.with_name("accelerate"), "launch", "--cpu", "with_libraries.py", "accelerate", "out"]
    ran = check(project, *command, python=None, options=["--strict"])
    assert (ran.status, ran.trouble) == (0, {}) and "order reshuffled" in checks(ran), ran
    assert Path(ran.json["subject"]["python"]).parent.samefile(frameworks.parent)


def test_a_ray_worker_is_observed_and_its_ray_tries_no_outside_address(project):
    with clusters.network() as network:
        network.trace()
        project.prefix, project.env["TMPDIR"] = network.prefix, str(network.folder)  # Ray's sockets need a short path.
        ran = check(project, "with_libraries.py", "ray", "{out}", options=["--updates", "3"])
        assert {"127.0.0.1"} <= network.addresses_tried() <= {"127.0.0.1", "::1"}
    assert ran.trouble == {"training.stale-gradient": "fail"}, ran


@pytest.mark.parametrize(("task", "trouble"), [("", {"training.untrained-parameter": "fail"}), ("SEQ_CLS", {})])
def test_a_new_head_must_be_trained(project, frameworks, task, trouble):
    ran = check(project, "with_libraries.py", "peft", "out", task, python=frameworks, options=["--updates", "11"])
    assert ran.trouble == trouble and not (project.root / "out").exists() and "order reshuffled" in checks(ran), ran


def test_stock_trl_sft_with_lora_saves_nothing_and_pushes_nothing(project, frameworks, smollm):
    project.write(
        "data/train.jsonl", "".join(json.dumps({"text": f"{n} and {n} make {2 * n}."}) + "\n" for n in range(16))
    )
    command = [frameworks.with_name("trl"), "sft", "--model_name_or_path", smollm, "--dataset_name", "data"]
    command += [
        "--output_dir",
        "sft",
        "--use_cpu",
        "--bf16",
        "false",
        "--use_peft",
        "--per_device_train_batch_size",
        "2",
    ]
    ran = check(project, *command, "--push_to_hub", python=None, options=["--strict", "--updates", "5"])
    assert (ran.status, ran.trouble) == (0, {}) and not (project.root / "sft").exists(), ran
