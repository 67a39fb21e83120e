"""Parameters that stop learning, and healthy pauses, on real tensors."""

import pytest
import torch

from qualification.checks import stalls
from support.in_process import batch, network, observing
from support.written import evidence, said, trouble


def judged(folder, hidden=lambda layer, rows, step: layer(rows), after_step=lambda model, optimizer, step: None):
    with observing(folder / "events") as watched:
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(1, 13):
            optimizer.zero_grad()
            (model[2](hidden(model[0], batch(step), step)) - batch(step)).square().mean().backward()
            optimizer.step()
            after_step(model, optimizer, step)
    return stalls.judge(evidence(watched.history))


def cut_unless(is_joined):
    return lambda layer, rows, step: layer(rows) if is_joined(step) else layer(rows).detach()


def without_gradients(layer, rows, step):
    with torch.set_grad_enabled(step < 3):
        return layer(rows)


def rate(value, start):
    def after_step(model, optimizer, step):
        if step + 1 == start:
            optimizer.param_groups[0]["lr"] = value

    return after_step


@pytest.mark.parametrize(
    ("habit", "verdict", "words"),
    [
        ({"hidden": cut_unless(lambda step: step < 2)}, "fail", "update 2 on, the layer is still called"),
        ({"hidden": cut_unless(lambda step: step < 9)}, "fail", "update 9 on, the layer is still called"),
        ({"hidden": without_gradients}, "warn", "update 3 on, no gradient"),
        ({"hidden": lambda layer, rows, step: layer(rows) * (step < 3)}, "warn", "the gradient is zero"),
        ({"after_step": rate(0.0, 4)}, "fail", "update 4 on, the learning rate is 0"),
        ({"after_step": rate(1e-20, 4)}, "warn", "rounded away"),
    ],
)
def test_a_parameter_that_stops_learning_is_found_with_its_cause(tmp_path, habit, verdict, words):
    result = judged(tmp_path, **habit)
    assert trouble(result) == {"stops-learning": verdict} and words in said(result)


@pytest.mark.parametrize(
    "habit",
    [
        {},
        {"hidden": cut_unless(lambda step: step % 5 == 2)},
        {"hidden": lambda layer, rows, step: layer(rows) if step < 8 else rows.repeat(1, 2)},
        {"after_step": lambda model, optimizer, step: model[0].requires_grad_(step < 2)},
        {"after_step": rate(0.0, 12)},
    ],
    ids=["always", "every fifth step", "a layer that is dropped", "frozen later", "a schedule that ends with the run"],
)
def test_a_pause_that_is_meant_is_no_finding(tmp_path, habit):
    result = judged(tmp_path, **habit)
    assert not result.findings and result.covered
