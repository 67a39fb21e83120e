"""A twin's gradient is measured after all that makes it whole, and before any clipping."""

import pytest
import torch
from torch import nn

from qualification.history.sketches import gap
from qualification.probes.observer.settings import TWIN
from support.in_process import batch, loss_of, network, train

LIMIT = 1e-3


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def norm_of(model):
    return torch.stack([gradient.norm() for gradient in gradients(model)]).norm()


def private_function(model):
    nn.utils.clip_grad._clip_grads_with_norm_(model.parameters(), LIMIT, norm_of(model))


def by_a_tensor(model):
    factor = (LIMIT / (norm_of(model) + 1e-6)).clamp(max=1)
    for parameter in model.parameters():
        parameter.grad.data.mul_(factor.to(parameter.device))


def all_at_once(model):
    torch._foreach_div_(gradients(model), norm_of(model) / LIMIT)


def by_a_number(model):
    norm = sum(gradient.detach().norm().item() ** 2 for gradient in gradients(model)) ** 0.5
    for parameter in model.parameters():
        parameter.grad *= LIMIT / norm


def into_new_tensors(model):
    norm = float(sum((gradient * gradient).sum() for gradient in gradients(model)).sqrt())
    for parameter in model.parameters():
        parameter.grad = parameter.grad / (norm / LIMIT)


def row_by_row(model):
    for gradient in gradients(model):
        gradient.mul_(LIMIT / gradient.norm(dim=-1, keepdim=True))


def by_value(model):
    for gradient in gradients(model):
        gradient.clamp_(-LIMIT, LIMIT)


def divided(model):
    for gradient in gradients(model):
        gradient.div_(gradient.new_tensor(12))


def logged_and_divided(model):
    norm_of(model).item()
    for parameter in model.parameters():
        parameter.grad = parameter.grad * (1 / 12)


CLIPS = [private_function, by_a_tensor, all_at_once, by_a_number, into_new_tensors, row_by_row, by_value]


@pytest.fixture
def gap_to_plain(observe):
    """Of the first gradient of a loop, from that of one which neither scales nor clips."""

    def measure(loop):
        with observe(experiments=(TWIN,)) as plain:
            train(updates=1)
        with observe(experiments=(TWIN,)) as watched:
            loop()
            assert not torch.overrides._get_current_function_mode_stack()
        return gap(zip(plain.updates[0].gradient.values(), watched.updates[0].gradient.values(), strict=True))

    return measure


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("scale", [1, 4])
def test_no_way_to_clip_hides_a_factor(gap_to_plain, clip, scale):
    assert gap_to_plain(lambda: train(updates=2, scale=scale, before_step=clip)) == pytest.approx(scale - 1)


@pytest.mark.parametrize("divide", [divided, logged_and_divided])
@pytest.mark.parametrize("clip", [lambda model: None, by_a_tensor, by_a_number])
def test_a_sum_that_is_divided_after_the_backward_pass_is_measured_divided(gap_to_plain, divide, clip):
    assert (
        gap_to_plain(lambda: train(updates=1, scale=12, before_step=lambda model: (divide(model), clip(model)))) < 1e-5
    )


def test_the_last_of_several_backward_passes_counts(gap_to_plain):
    def loop():
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        loss = loss_of(model, batch()) / 2
        loss.backward(retain_graph=True)
        loss.backward()
        by_a_tensor(model)
        optimizer.step()

    assert gap_to_plain(loop) < 1e-5


def test_a_default_device_is_left_undisturbed(gap_to_plain):
    def loop():
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with torch.device("cpu"):
            loss_of(model, batch()).backward()
        private_function(model)
        optimizer.step()

    assert gap_to_plain(loop) == 0


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("unscales", [False, True])
@pytest.mark.parametrize("scale", [1, 4])
def test_a_loss_scale_is_taken_out_whoever_divides_by_it(gap_to_plain, fused, unscales, scale):
    def loop():
        model, scaler = network(), torch.amp.GradScaler("cpu")
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        scaler.scale(scale * loss_of(model, batch())).backward()
        if unscales:
            scaler.unscale_(optimizer)
            by_a_tensor(model)
        scaler.step(optimizer)

    assert gap_to_plain(loop) == pytest.approx(scale - 1)
