"""The checks that read the first run alone. Each test changes one thing in a healthy history."""

import itertools
import math

import pytest

from qualification.checks import epoch_order, epoch_rows, finite, learning, registry, replicas, shared_data
from qualification.history.records import ZERO, Worker
from support.written import epoch, evidence, history, measure, said, trainer, trouble


def judged(check, *processes, **more):
    return check.judge(evidence(history(*processes, **more)))


def two_ranks():
    return [trainer(rank=number, world=2, part="") for number in (0, 1)]


@pytest.mark.parametrize("processes", [[trainer()], two_ranks()], ids=["one process", "two ranks"])
def test_a_healthy_history_passes_every_check(processes):
    results = registry.results(evidence(history(*processes)))
    assert not any(result.findings for result in results.values())
    assert results["parameters learn"].covered == "2 of 2 trainable tensors got a gradient and moved"


@pytest.mark.parametrize(("link", "verdict"), [("gradient", "warn"), ("after", "fail")])
def test_a_value_that_is_not_finite_fails_once_it_reaches_the_weights(link, verdict):
    process = trainer()
    getattr(process.updates[2], link)[1] = measure(math.nan, 0)
    result = judged(finite, process)
    assert trouble(result) == {"not-finite": verdict} and "head at update 3" in said(result)


@pytest.mark.parametrize(("place", "verdict"), [(0, "fail"), (1, "warn")], ids=["a cut graph", "an unused output"])
def test_a_parameter_without_a_gradient(place, verdict):
    process = trainer()
    for update in process.updates:
        del update.gradient[place]
        update.weights[place], update.after[place] = "initial", ("initial", "")
    assert trouble(judged(learning, process)) == {"untrained-parameter": verdict}


@pytest.mark.parametrize(("updates", "expected"), [(3, {}), (4, {"untrained-parameter": "warn"})])
def test_a_gradient_of_zero_is_given_some_updates(updates, expected):
    process = trainer(updates)
    for update in process.updates:
        update.gradient[0] = (ZERO, "")
    assert trouble(judged(learning, process)) == expected


def test_a_parameter_in_no_optimizer_fails():
    process = trainer()
    for update in process.updates:
        update.unheld, update.weights[1] = [1], "initial"
        del update.after[1]
    assert "with a gradient, in no optimizer: head" in said(judged(learning, process))


@pytest.mark.parametrize(
    ("held", "stopped", "expected"),
    [((0,), True, "incomplete"), ((0,), False, "warn"), ((0, 1), True, "fail")],
    ids=["while the head learns", "for the whole of a run", "all of the model"],
)
def test_a_rate_of_zero_may_yet_rise_if_something_else_learns(held, stopped, expected):
    process = trainer()
    for update, place in itertools.product(process.updates, held):
        update.rates[place], update.weights[place], update.after[place] = 0, "initial", ("initial", "")
    assert list(trouble(judged(learning, process, stopped=stopped)).values()) == [expected]


def parted(places, updates=4, is_apart=lambda step: step >= 2):
    ranks = [trainer(updates, rank=number, world=2, part="") for number in (0, 1)]
    ranks[1].updates[1].gradient[0] = measure(5, 5)
    for step, place in itertools.product(filter(is_apart, range(updates)), places):
        ranks[1].updates[step].weights[place] += " apart"
    return history(*ranks)


def test_replicas_that_part_fail_with_the_cause():
    given = evidence(parted([0]))
    result = replicas.judge(given)
    assert trouble(result) == {"replicas-differ": "fail"} and not list(replicas.runs(given))
    assert "part at update 2" in said(result) and "their gradients differ" in said(result)


@pytest.mark.parametrize(
    ("longer", "expected"),
    [
        (parted([0, 1], 33, lambda step: step >= 2 and step % 16), {}),
        (parted([0, 1], 33), {"replicas-differ": "fail"}),
        (None, {"not-run": "incomplete"}),
    ],
    ids=["local SGD", "never averaged", "not yet run"],
)
def test_ranks_that_each_go_their_way_are_watched_for_longer(longer, expected):
    given = evidence(parted([0, 1]), {"longer": longer})
    assert [(run.name, run.updates) for run in replicas.runs(given)] == [("longer", 33)]
    assert trouble(replicas.judge(given)) == expected


def test_ranks_with_the_same_inputs_fail():
    ranks = two_ranks()
    for update in (update for rank in ranks for update in rank.updates):
        update.batch = ["shared"]
    assert trouble(judged(shared_data, *ranks)) == {"same-data": "fail"}


@pytest.mark.parametrize(("state", "expected"), [("b", {}), ("a", {"same-data": "fail"})])
def test_loader_workers_must_draw_apart(state, expected):
    process = trainer(
        epochs=[epoch(list(range(16)), 16)], workers=[Worker(0, {"numpy": "a"}), Worker(1, {"numpy": state})]
    )
    process.epochs[0].workers = 2
    assert trouble(judged(shared_data, process)) == expected


@pytest.mark.parametrize(("step", "expected"), [(-1, {}), (1, {"same-order": "warn"})])
def test_a_second_epoch_must_have_another_order(step, expected):
    rows = list(range(8))
    result = judged(epoch_order, trainer(epochs=[epoch(rows, 8), epoch(rows[::step], 8, start=2)]))
    assert trouble(result) == expected and result.covered


@pytest.mark.parametrize(
    ("rows", "expected"),
    [(range(14), {}), (range(12), {"rows-lost": "warn"}), ([*range(16), *range(4)], {"rows-repeated": "warn"})],
)
def test_an_epoch_may_lose_or_repeat_less_than_a_batch(rows, expected):
    result = judged(epoch_rows, trainer(epochs=[epoch(list(rows), 16)]))
    assert trouble(result) == expected and result.covered


@pytest.mark.parametrize(("sizes", "expected"), [((8, 12, 16), {}), ((8, 8, 8), {"rows-lost": "warn"})])
def test_epochs_that_grow_are_a_curriculum(sizes, expected):
    epochs = [epoch(list(range(size)), 64, start=10 * number) for number, size in enumerate(sizes)]
    assert trouble(judged(epoch_rows, trainer(epochs=epochs))) == expected
