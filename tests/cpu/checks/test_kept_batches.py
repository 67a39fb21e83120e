"""A loop over `list(loader)` has a loader all the same."""

import random

import pytest
import torch
from torch.utils.data import DataLoader

from qualification.checks import epoch_order, epoch_rows
from support.in_process import batch, loss_of, network, observing
from support.written import evidence, trouble


def observed(folder, epochs, change=lambda rows: rows):
    with observing(folder / "events") as watched:
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batches in epochs(DataLoader(batch(rows=20), 4, shuffle=True)):
            for rows in batches:
                optimizer.zero_grad()
                loss_of(model, change(rows)).backward()
                optimizer.step()
    return evidence(watched.history)


def read_each_time(loader):
    return (list(loader) for _ in range(2))


def seeded_each_time(loader):
    for _ in range(2):
        torch.manual_seed(1)
        yield list(loader)


def read_once(loader):
    return [list(loader)] * 2


def read_once_and_shuffled(loader):
    batches = list(loader)
    return [batches, random.Random(0).sample(batches, len(batches))]


@pytest.mark.parametrize(
    ("epochs", "repeats"),
    [(read_each_time, False), (seeded_each_time, True), (read_once, True), (read_once_and_shuffled, False)],
)
def test_the_order_of_kept_batches_is_compared(tmp_path, epochs, repeats):
    given = observed(tmp_path, epochs)
    result = epoch_order.judge(given)
    assert trouble(result) == ({"same-order": "warn"} if repeats else {}) and result.covered
    assert epoch_rows.judge(given).covered


def test_batches_that_are_changed_on_their_way_still_show_their_order(tmp_path):
    assert trouble(epoch_order.judge(observed(tmp_path, read_once, lambda rows: rows / 2))) == {"same-order": "warn"}
