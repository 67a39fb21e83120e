"""`qualify check` on commands that were written for a GPU."""

import pytest

from qualification.training import gpu_needs
from support.observed import TORCHRUN, check, checks

pytestmark = pytest.mark.skipif(gpu_needs.host_has_gpu(), reason="with a GPU, nothing is started again on stand-ins")
RESTART = "starting again on stand-ins"
SHORT = ["--updates", "4"]


def test_a_script_that_names_cuda_is_started_again_on_stand_ins(project):
    ran = check(project, "on_gpu.py", "plain", options=SHORT)
    assert (ran.status, ran.trouble) == (0, {}) and RESTART in ran.err, ran
    assert checks(ran)["stand-ins"]["covered"] == "CUDA; nothing ran on a GPU"
    assert any("The stand-in for CUDA hides" in limit for limit in ran.json["scope"]["not_shown"])
    assert project.verify().status == 0


@pytest.mark.slow
@pytest.mark.long
def test_a_checkpoint_that_keeps_the_gpus_generator_resumes_exactly(project):
    ran = check(project, "on_gpu.py", "plain", options=[*SHORT, "--resume=--resume", "--stand-in"])
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "resumed after 2" in checks(ran)["resume"]["covered"]


@pytest.mark.slow
@pytest.mark.long
def test_a_checkpoint_that_forgets_the_gpus_generator_is_caught(project):
    ran = check(project, "on_gpu.py", "forgets", options=[*SHORT, "--resume=--resume", "--stand-in"])
    assert ran.trouble == {"training.resume-diverged": "fail"} and RESTART not in ran.err, ran
    finding = ran.only("training.resume-diverged")
    assert "cuda" in finding["where"] and "generator" in finding["message"], finding


@pytest.mark.slow
@pytest.mark.long
def test_a_script_that_runs_as_it_is_gets_no_stand_ins(project):
    ran = check(project, "on_gpu.py", "modest", options=SHORT)
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "stand-ins" not in checks(ran) and RESTART not in ran.err


def test_without_stand_ins_a_gpu_command_is_incomplete_and_its_call_is_named(project):
    ran = check(project, "on_gpu.py", "plain", options=["--no-stand-in"])
    assert (ran.status, ran.trouble) == (3, {"training.needs-gpu": "incomplete"}) and RESTART not in ran.err, ran
    assert "network(dropout=0.2).to(device)" in ran.only("training.needs-gpu")["actual"]


@pytest.mark.slow
@pytest.mark.long
def test_a_call_that_no_stand_in_offers_is_incomplete_even_if_the_script_would_catch_its_error(project):
    ran = check(project, "on_gpu.py", "graph", options=["--stand-in"])
    assert (ran.status, ran.trouble) == (3, {"training.needs-gpu": "incomplete"}), ran
    assert "asked for torch.cuda.CUDAGraph, and no stand-in offers that" in ran.only("training.needs-gpu")["message"]


@pytest.mark.slow
@pytest.mark.long
def test_an_ordinary_bug_that_mentions_cuda_is_the_scripts_own_fault(project):
    ran = check(project, "on_gpu.py", "buggy")
    assert (ran.status, ran.trouble) == (1, {"training.crashed": "fail"}), ran
    assert "KeyError: 'cuda'" in ran.only("training.crashed")["actual"]


@pytest.mark.slow
@pytest.mark.long
def test_two_ranks_train_with_nccl_and_resume_exactly(project):
    ran = check(project, *TORCHRUN, "on_gpu.py", "plain", options=[*SHORT, "--resume=--resume"])
    assert (ran.status, ran.trouble) == (0, {}) and RESTART in ran.err, ran
    assert checks(ran)["stand-ins"]["covered"].startswith("CUDA, NCCL;")
    assert "2 ranks" in checks(ran)["replicas agree"]["covered"] and "resume" in checks(ran)


@pytest.mark.slow
@pytest.mark.long
def test_two_ranks_that_never_use_their_group_are_caught(project):
    ran = check(project, *TORCHRUN, "on_gpu.py", "unwrapped", options=["--updates", "2", "--stand-in"])
    assert ran.status == 1 and checks(ran)["replicas agree"]["verdict"] == "fail", ran
