"""`qualify check` on a GPU script that trains a real `GPTModel` with Transformer Engine, on stand-ins."""

import pytest

from support.observed import TORCHRUN, check, checks

pytestmark = pytest.mark.slow


def megatron(project, *words, options=()):
    return check(project, *TORCHRUN, "megatron_gpt.py", *words, options=["--stand-in", "--updates", "4", *options])


def test_packed_rows_on_two_tensor_parallel_ranks_resume_bit_for_bit(project):
    ran = megatron(project, options=["--resume=--resume"])
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "Transformer Engine" in checks(ran)["stand-ins"]["covered"]
    assert "resumed after 2, and compared bit for bit up to update 4" in checks(ran)["resume"]["covered"]


@pytest.mark.long
def test_moments_that_a_resume_loses_are_named(project):
    ran = megatron(project, "--fault", "moments", options=["--resume=--resume"])
    assert ran.trouble == {"training.resume-diverged": "fail"}, ran
    assert ran.only("training.resume-diverged")["where"].startswith("optimizer")


@pytest.mark.long
def test_ranks_that_share_the_optimizer_are_replicas_and_add_up_their_micro_batches_alike(project):
    ran = megatron(project, "--split", "1", options=["--same=--micro-batch 1"])
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "13 tensors on 2 ranks" in checks(ran)["replicas agree"]["covered"] and "twins" in checks(ran)
