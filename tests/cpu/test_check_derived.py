"""Twins and resumes that are derived from a bare command, in the real frameworks."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from support.observed import TORCHRUN, TRAINERS, check, checks
from support.project import ROOT, table

pytestmark = pytest.mark.slow
long = pytest.mark.long
NOT_SAME, DIVERGED = {"training.not-same": "fail"}, {"training.resume-diverged": "fail"}


def bare(project, frameworks, *command, options=()):
    return check(project, *command, python=frameworks, options=["--updates", "4", *options])


def twins(ran):
    return re.findall(r"`(.*?)` within", checks(ran)["derived twins"]["covered"])


def limits(ran):
    return " ".join(ran.json["scope"]["not_shown"])


@pytest.mark.long
def test_a_bare_trainer_script_gets_four_twins_and_four_kinds_of_resume(project, frameworks):
    ran = bare(project, frameworks, "with_trainer.py", "healthy", options=["--strict"])
    assert (ran.status, ran.trouble) == (0, {}) and not (project.root / "out").exists(), ran
    assert twins(ran) == [
        "1 micro-batch of 8",
        "activation checkpointing on",
        "evaluation between updates",
        "2 ranks with 2 micro-batches of 2",
    ]
    # 70 rows leave a last window of 6, and so do 30.
    assert (
        "after 2 then 4, after 4, after 5" in checks(ran)["resume"]["covered"]
        and "first 30 rows" in checks(ran)["resume"]["covered"]
    )
    assert "No resume was tried" not in limits(ran) and "padding" in checks(ran)
    assert project.verify().status == 0


@long
def test_derive_false_adds_no_twin_and_no_resume(project, frameworks):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    entry = table("[[training]]", command=[str(frameworks), "with_trainer.py", "forgetful"], updates=2, derive=False)
    ran = project.run(entry)
    assert ran.trouble == {} and not {"resume", "derived twins"} & set(checks(ran)), ran


@long
def test_a_trainer_that_loses_its_moments_and_is_changed_by_evaluation(project, frameworks):
    ran = bare(project, frameworks, "with_trainer.py", "forgetful")
    assert ran.trouble == NOT_SAME | DIVERGED and ran.only("training.resume-diverged")["where"].startswith(
        "optimizer"
    ), ran
    assert "`evaluation between updates` parts at update 2" in ran.only("training.not-same")["message"]
    assert "scale differs" not in ran.out


@long
def test_a_loss_that_nobody_divides_fails_under_accumulation(project, frameworks):
    ran = bare(project, frameworks, "with_trainer.py", "undivided")
    assert ran.trouble == NOT_SAME and "`1 micro-batch of 8` parts at update 1" in ran.out, ran


@long
def test_a_resume_that_crashes_is_told(project, frameworks):
    ran = bare(project, frameworks, "with_trainer.py", "unloadable")
    assert ran.trouble == {"training.resume-crashed": "warn"} and "no such checkpoint" in ran.out, ran


@long
@pytest.mark.parametrize(
    ("kind", "reason"), [("contrastive", "in-batch negatives"), ("mean", "by design a mean for each micro-batch")]
)
def test_a_twin_that_differs_rightly_is_left_out_with_the_reason(project, frameworks, kind, reason):
    ran = bare(project, frameworks, "with_trainer.py", kind, options=["--strict"])
    assert (ran.status, ran.trouble) == (0, {}) and reason in limits(ran), ran
    assert twins(ran) == ["activation checkpointing on", "evaluation between updates"]


@long
@pytest.mark.parametrize("kind", ["grpo", "rloo", "grpo-cooler"])
def test_trl_scores_what_it_samples(project, frameworks, kind):
    ran = bare(project, frameworks, "with_trainer.py", kind)
    # TRL's sampler of prompts starts its first order again after a resume; docs/known-faults.md shows it without qualify.
    assert ran.trouble == DIVERGED | ({"training.logprob-gap": "fail"} if kind == "grpo-cooler" else {}), ran
    assert "the temperature that their gradient shows" in checks(ran)["sampler's scores"]["covered"]
    assert {"1 micro-batch of 8", "evaluation between updates"} <= set(twins(ran))


@long
def test_a_command_that_saves_inside_a_rollout_is_resumed_there(project, frameworks):
    ran = bare(project, frameworks, "with_trainer.py", "grpo-reused", "25")
    finding = ran.only("training.resume-diverged")
    assert ran.trouble == DIVERGED and "between two updates that share a rollout" in finding["message"], ran
    assert finding["hint"].startswith("Save the rollout")


@long
def test_a_command_that_saves_only_after_whole_rollouts_passes_and_is_told_the_limit(project, frameworks):
    ran = bare(project, frameworks, "with_trainer.py", "grpo-reused", "50")
    assert ran.trouble == {} and "between the 2 updates that share a rollout" in limits(ran), ran


@long
@pytest.mark.parametrize("name", ["accelerate", "lightning"])
def test_a_loop_of_another_framework_gets_its_twins_and_resumes(project, frameworks, name):
    ran = bare(project, frameworks, "with_libraries.py", name, "out", options=["--strict"])
    assert (ran.status, ran.trouble) == (0, {}) and name in checks(ran)["resume"]["covered"].lower(), ran
    assert {"1 micro-batch of 8", "2 ranks with 2 micro-batches of 2"} <= set(twins(ran))


@long
def test_accelerate_with_erased_gradients_and_weights_that_are_not_loaded(project, frameworks):
    ran = bare(project, frameworks, "with_libraries.py", "accelerate", "out", "erasing")
    assert ran.trouble == NOT_SAME | DIVERGED and ran.only("training.resume-diverged")["where"].startswith(
        "weights"
    ), ran


@long
def test_two_deepspeed_ranks_train_as_one(project, frameworks):
    ran = bare(project, frameworks, *TORCHRUN, "with_deepspeed.py", "2", "out", "--loader", options=["--strict"])
    assert (ran.status, ran.trouble) == (0, {}) and "DeepSpeed" in checks(ran)["resume"]["covered"], ran
    assert twins(ran) == ["1 micro-batch of 4", "1 rank with 2 micro-batches of 4"]


LARGE = {
    "llama": {"hidden_size": 8192, "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8},
    "gpt2": {"n_embd": 1600, "n_layer": 48, "n_head": 25},
    "qwen3_moe": {"hidden_size": 4096, "num_hidden_layers": 94, "num_attention_heads": 64, "num_key_value_heads": 4}
    | {"head_dim": 128, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1536},
}


@long
@pytest.mark.parametrize("kind", LARGE)
def test_a_miniature_needs_only_a_configuration(project, frameworks, kind):
    sizes = {"model_type": kind, "vocab_size": 1000, "intermediate_size": 28672, "bos_token_id": 1, "eos_token_id": 2}
    project.write("large/config.json", json.dumps(sizes | LARGE[kind]))
    ran = bare(project, frameworks, "with_trainer.py", "named", "large", options=["--miniature"])
    # The Trainer does not load fused experts from its own checkpoints; see docs/known-faults.md.
    assert ran.trouble == (DIVERGED if kind == "qwen3_moe" else {}) and len(twins(ran)) == 4, ran
    assert f"of a miniature ({kind}, " in (project.bundle / "report.html").read_text()
    assert "a small random model stood in" in limits(ran)


@pytest.mark.long
@pytest.mark.parametrize("pins", [["deepspeed==0.19.0"], []], ids=["0.19.0", "locked"])
def test_deepspeeds_gradient_is_the_one_that_it_accumulates_in_float32(project, frameworks, pins):
    build = "import sys; from benchmarks import overlays; print(overlays.interpreter(sys.argv[1:]))"
    python = subprocess.check_output([sys.executable, "-c", build, *pins], cwd=ROOT, text=True, timeout=500).strip()
    command = [*TORCHRUN, "with_deepspeed.py", "1", "out", "--loader", "--float32"]
    ran = check(project, *command, python=python, options=["--strict", "--updates", "3"])
    assert (ran.status, ran.trouble) == (0, {}) and "`1 rank with" in checks(ran)["derived twins"]["covered"], ran


STOCK_GRPO = """
    import json, pathlib, language, transformers
    transformers.LlamaForCausalLM(language.config()).save_pretrained("tiny")
    language.tokenizer().save_pretrained("tiny")
    pathlib.Path("prompts").mkdir()
    rows = "".join(json.dumps({"prompt": text}) + "\\n" for text in language.texts(8))
    pathlib.Path("prompts/train.jsonl").write_text(rows)
    """


@pytest.mark.long
def test_the_twins_of_a_stock_trl_command_keep_the_size_of_its_rollouts(project, frameworks):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    subprocess.run([frameworks, project.write("make.py", STOCK_GRPO)], cwd=project.root, check=True, timeout=100)
    project.write(
        "rewards.py", "def varied(completions, **_):\n    return [float(len(set(text))) for text in completions]"
    )
    arguments = "--model_name_or_path tiny --dataset_name prompts --reward_funcs rewards.varied --output_dir out"
    arguments += " --use_cpu true --bf16 false --max_completion_length 4 --steps_per_generation 1"
    command = [str(frameworks.with_name("trl")), "grpo", *arguments.split()]
    plan = table("[subject]", python=frameworks) + table("[[training]]", command=command, updates=2, splits=[])
    ran = project.run(plan)
    ranks = json.loads((project.bundle / "stages/training/training/derived-ranks/observed.json").read_text())
    assert [process["rank"] for process in ranks["processes"] if process.get("updates")] in ([0, 1], [1, 0]), ran
    assert "`2 micro-batches of 4` within" in checks(ran)["derived twins"]["covered"], ran
