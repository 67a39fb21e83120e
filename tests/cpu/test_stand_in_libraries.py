"""The stand-ins for vLLM, SGLang, flash-attn and DeepSpeed's kernels, beside the real frameworks and through `qualify check`."""

import shutil
import subprocess
import sys

import pytest

from support.observed import ENV, TORCHRUN, TRAINERS, check, checks
from support.project import ROOT, table

pytestmark = pytest.mark.slow
# That interpreter has neither pytest nor qualify, and finds them after its own packages.
BORROWING_PYTEST = f"import sys; sys.path += {sys.path!r}; import pytest; sys.exit(pytest.main(sys.argv[1:]))"
LONG_ONES = ("vllm_sampling", "flash_models deepspeed_adam")
FORGOTTEN = "model.layers.0.mlp.down_proj.weight"
STALE, NEEDS_GPU = "training.stale-sampler", "training.needs-gpu"


@pytest.mark.parametrize(
    "names", ["vllm_weights sglang_server", *(pytest.param(names, marks=pytest.mark.long) for names in LONG_ONES)]
)
def test_they_agree_with_the_frameworks(project, frameworks, names):
    files = [ROOT / f"tests/in_frameworks/{name}.py" for name in names.split()]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={project.tmp}/inner"]
    command, env = [frameworks, "-c", BORROWING_PYTEST, *options, *files], project.env | ENV | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


def grpo(project, frameworks, *words, options=("--stand-in",)):
    return check(project, "with_vllm.py", *words, options=["--updates", "4", *options], python=frameworks)


def assert_sampler_passed(ran):
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert {"sampler's scores", "sampled tokens"} <= set(checks(ran)) and "vLLM" in checks(ran)["stand-ins"]["covered"]
    assert "whether each sync sent all of them" in checks(ran)["sampler's weights"]["covered"]


@pytest.mark.long
@pytest.mark.parametrize("sleep", ["light", "deep"])
def test_a_loop_that_sends_every_weight_passes(project, frameworks, sleep):
    assert_sampler_passed(grpo(project, frameworks, "by-hand", sleep, options=["--strict"]))
    assert project.verify().status == 0


@pytest.mark.long
@pytest.mark.parametrize(("sleep", "words"), [("light", "did not send that"), ("deep", "asked to sample without")])
def test_a_weight_that_the_sync_leaves_out_is_named(project, frameworks, sleep, words):
    ran = grpo(project, frameworks, "by-hand", sleep, "forgetful")
    message = ran.only(STALE)["message"]
    assert (ran.status, ran.trouble[STALE]) == (1, "fail") and FORGOTTEN in message and words in message, ran


@pytest.mark.long
@pytest.mark.parametrize(("habit", "words"), [("banning", "bad_words"), ("prying", "has no engine_core")])
def test_what_the_stand_in_lacks_is_not_the_loops_failure(project, frameworks, habit, words):
    ran = grpo(project, frameworks, "by-hand", habit)
    assert (ran.status, ran.trouble) == (3, {NEEDS_GPU: "incomplete"}) and words in str(ran.only(NEEDS_GPU)), ran


@pytest.mark.long
@pytest.mark.parametrize("habits", ["", "deep lora"])
def test_trl_passes_with_vllm_beside_it(project, frameworks, habits):
    assert_sampler_passed(grpo(project, frameworks, "trl", *habits.split(), options=[]))


@pytest.mark.long
def test_trl_passes_on_two_ranks_with_vllm_beside_each(project, frameworks):
    plan = {"command": [frameworks, *TORCHRUN, "with_vllm.py", "trl"], "updates": 3, "derive": False, "stand_in": True}
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    ran = project.run(table("[[training]]", **plan), "--python", frameworks, **ENV)
    assert_sampler_passed(ran)
    assert "replicas agree" in checks(ran)


@pytest.mark.long
def test_what_is_gathered_from_two_ranks_has_the_gradients_of_both(project):
    program = """
        import torch
        from qualification.probes.observer.stand_ins.flash_attn.padding import all_gather

        torch.distributed.init_process_group("gloo")
        rank = torch.distributed.get_rank()
        own = torch.full((1, 2), float(rank), requires_grad=True)
        whole = all_gather(own, torch.distributed.group.WORLD)
        whole.backward(torch.tensor([[1.0, 2.0], [3.0, 4.0]]) * 10**rank)
        open(f"rank-{rank}", "w").write(str((whole.tolist(), own.grad.tolist())))
        torch.distributed.destroy_process_group()
    """
    command = [sys.executable, *TORCHRUN, project.write("gather.py", program)]
    subprocess.run(command, cwd=project.root, env=project.env | ENV, check=True, timeout=300)
    for rank, gradient in enumerate(([[11.0, 22.0]], [[33.0, 44.0]])):
        assert (project.root / f"rank-{rank}").read_text() == str(([[0.0, 0.0], [1.0, 1.0]], gradient))
