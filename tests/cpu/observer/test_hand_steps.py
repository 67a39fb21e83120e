"""Steps that are written by hand, without a torch optimizer."""

import pytest
import torch

from qualification.checks import registry
from support.in_process import batch, loss_of, network, train
from support.written import evidence, trouble


def through_data(weights):
    for weight in weights:
        weight.data -= 0.125 * weight.grad


def assigned(weights):
    for weight in weights:
        weight.data = weight.data - 0.125 * weight.grad


@torch.no_grad()
def in_place(weights):
    for weight in weights:
        weight.add_(weight.grad, alpha=-0.125)


@torch.no_grad()
def through_buffers(weights):
    buffers = [torch.zeros_like(weight) for weight in weights]
    torch._foreach_add_(buffers, [weight.grad for weight in weights])
    torch._foreach_add_(weights, buffers, alpha=-0.125)


def by_hand(step, clear=True, updates=5):
    model = network()
    for number in range(updates):
        for rows in batch(number).chunk(2):
            loss_of(model, rows).backward()
        step(list(model.parameters()))
        if clear:
            model.zero_grad()


def troubles(watched):
    results = registry.results(evidence(watched.history)).values()
    return {rule: verdict for result in results for rule, verdict in trouble(result).items()}


@pytest.mark.parametrize("step", [through_data, assigned, in_place, through_buffers])
def test_a_step_by_hand_is_recorded_as_an_optimizers_is(observe, step):
    with observe() as watched:
        by_hand(step)
    with observe() as usual:
        optimizer = torch.optim.SGD((model := network()).parameters(), 0.125)
        for number in range(5):
            for rows in batch(number).chunk(2):
                loss_of(model, rows).backward()
            optimizer.step()
            optimizer.zero_grad()
    for link in ("weights", "batch", "gradient", "after", "backwards"):
        assert [getattr(update, link) for update in watched.updates] == [
            getattr(update, link) for update in usual.updates
        ]
    assert troubles(watched) == {}


def test_its_faults_are_found(observe):
    with observe() as uncleared:
        by_hand(through_data, clear=False)
    with observe() as partial:
        by_hand(lambda weights: through_data(weights[3:]))
    assert troubles(uncleared) == {"stale-gradient": "fail"} and troubles(partial) == {"untrained-parameter": "fail"}


def test_tensors_need_no_module(observe):
    weights = [torch.ones(4, 4, requires_grad=True), torch.ones(4, requires_grad=True)]
    with observe() as watched:
        for number in range(3):
            (batch(number) @ weights[0] + weights[1]).square().mean().backward()
            in_place(weights)
            for weight in weights:
                weight.grad.zero_()
    assert [len(update.after) for update in watched.updates] == [2, 2, 2] and troubles(watched) == {}


@torch.no_grad()
def receive_weights(weights):
    for weight in weights:
        weight.grad = weight.grad / 2
        weight.copy_(torch.full_like(weight.grad, 0.5))


def test_weights_that_come_from_elsewhere_are_no_step(observe):
    with observe() as watched:
        by_hand(receive_weights)
    assert not watched.history.ranks


def test_a_process_with_an_optimizer_has_only_that_ones_steps(observe):
    with observe() as watched:
        train(before_step=lambda model: through_data(model.parameters()))
    assert len(watched.updates) == 3


def test_an_input_that_is_optimised_before_the_training_takes_none_of_its_updates(observe):
    with observe() as watched:
        model, perturbation = network(), torch.zeros(6, 4, requires_grad=True)
        for _ in range(5):
            loss_of(model, batch() + perturbation).backward()
            through_data([perturbation])
        train(model, clear=False)
    assert len(watched.updates) == 3 and troubles(watched) == {"stale-gradient": "fail"}
