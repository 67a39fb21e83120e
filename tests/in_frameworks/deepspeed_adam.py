"""DeepSpeed's optimizers on the stand-ins for their kernels, against torch's."""

import copy
import importlib

import pytest
import torch

from support.libraries import refusal_of

SETTINGS = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2}
MODE = {"FusedAdam": "adam_w_mode", "DeepSpeedCPUAdam": "adamw_mode"}
SLOPES = torch.randn(4, 5, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def ops(watched):
    return importlib.import_module("deepspeed").ops


def weight(dtype=torch.float32):
    return torch.nn.Parameter(torch.linspace(-1, 1, 5).to(dtype))


def stepped(optimizer, slopes=SLOPES):
    (own,) = optimizer.param_groups[0]["params"]
    for slope in slopes:
        own.grad = slope.to(own.dtype)
        optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2
    return own.detach()


@pytest.mark.parametrize("name", MODE)
@pytest.mark.parametrize(("decouples", "oracle"), [(True, torch.optim.AdamW), (False, torch.optim.Adam)])
def test_it_steps_and_resumes_as_torchs_adam(watched, ops, name, decouples, oracle):
    own = weight()
    first, second = (getattr(ops.adam, name)([own], **SETTINGS, **{MODE[name]: decouples}) for _ in range(2))
    stepped(first, SLOPES[:2])
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    plain = oracle([weight(torch.float64)], **SETTINGS)
    torch.testing.assert_close(stepped(second, SLOPES[2:]), stepped(plain).float())
    (expected,) = plain.state.values()
    for moment in ("exp_avg", "exp_avg_sq"):
        torch.testing.assert_close(second.state[own][moment], expected[moment].float())
    assert "DeepSpeed's kernels" in [event["name"] for event in watched.events("stand_in")]


@pytest.mark.parametrize("name", MODE)
def test_the_bias_may_be_left_uncorrected(ops, name):
    slope, start = SLOPES[0].double(), weight(torch.float64).detach()
    expected = start * (1 - 0.1 * 0.2) - 0.1 * (0.2 * slope) / ((0.1 * slope**2).sqrt() + 1e-3)
    optimizer = getattr(ops.adam, name)([weight()], bias_correction=False, **SETTINGS)
    torch.testing.assert_close(stepped(optimizer, SLOPES[:1]), expected.float())


@pytest.mark.parametrize("name", MODE)
def test_a_step_in_bfloat16_is_rounded_once(ops, name):
    slopes = SLOPES[:1].bfloat16()
    expected = stepped(torch.optim.AdamW([weight(torch.float64)], **SETTINGS), slopes)
    assert torch.equal(
        stepped(getattr(ops.adam, name)([weight(torch.bfloat16)], **SETTINGS), slopes), expected.bfloat16()
    )


def test_other_kernels_are_refused(ops):
    assert "fused_lion" in refusal_of(lambda: ops.lion.FusedLion([weight()]))
    optimizer = ops.adam.DeepSpeedCPUAdam([own := weight()])
    own.grad = SLOPES[0]
    optimizer.step_subgroup(0)
    assert "rollback" in refusal_of(lambda: optimizer.rollback_subgroup(0))
