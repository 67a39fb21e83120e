"""Twins that agree without dropout are compared with it, where it can make them differ."""

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint

from qualification.checks import registry
from qualification.checks.check import WrittenTwin
from qualification.probes.observer.settings import TWIN
from support.in_process import batch, network, train
from support.observed import check, checks
from support.written import evidence, said, trouble

ROW = "twins with dropout"


def loop(*flags):
    model = network(nn.Dropout(0.5))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for number in range(2):
        for inputs in batch(number).chunk(2 if "halves" in flags else 1):
            hidden = model[0](inputs)
            if "draws" in flags:
                torch.rand(())
            if "recomputes" in flags:
                options = {"preserve_rng_state": "other-masks" not in flags, "use_reentrant": "reentrant" in flags}
                output = checkpoint(model[1:], hidden, **options)
            else:
                output = model[1:](hidden)
            (output.square().sum() / 24).backward()
        optimizer.step()
        optimizer.zero_grad()
        if "left-evaluating" in flags:
            model.eval()


@pytest.fixture
def compare(observe):
    """Makes every run that the checks ask for, in this process. Returns their results, and the runs' names."""
    counters.clear()  # Another test may have compiled something.

    def history(argv, updates=2, experiments=()):
        with observe(experiments=experiments) as watched:
            loop(*argv)
        found = watched.history
        del found.ranks[0].updates[updates:]
        return found

    def results(*flags):
        first, made = history(()), {}
        while True:
            given = evidence(first, made, twins={"twin-1": WrittenTwin("other", flags)})
            wanted = [run for run in registry.runs(given) if run.name not in made]
            if not wanted:
                return registry.results(given), set(made)
            made |= {run.name: history(run.argv, run.updates, run.experiments) for run in wanted}

    return results


@pytest.mark.parametrize("kind", ["reentrant", "not-reentrant"])
def test_recomputation_must_draw_the_masks_of_the_forward_pass(compare, kind):
    clean, _ = compare("recomputes", kind)
    assert not clean[ROW].findings and "`other` within" in clean[ROW].covered
    faulty, _ = compare("recomputes", kind, "other-masks")
    assert not faulty["twins"].findings and trouble(faulty[ROW]) == {"not-same": "fail"}
    assert "their forward passes drew the same masks" in said(faulty[ROW])


def test_dropout_that_stops_in_one_of_them_fails(compare):
    results, _ = compare("left-evaluating")
    assert trouble(results[ROW]) == {"not-same": "fail"}
    assert "update 2" in said(results[ROW]) and "the twin has no dropout" in said(results[ROW])


def test_a_twin_that_rightly_draws_other_masks_is_not_blamed(compare):
    results, _ = compare("recomputes", "draws")
    assert not results[ROW].findings and "draw other masks" in results[ROW].not_shown[0]


@pytest.mark.parametrize("flags", [(), ("halves", "recomputes")])
def test_no_run_is_added_where_dropout_cannot_matter_or_the_batch_is_regrouped(compare, flags):
    results, runs = compare(*flags)
    assert ROW not in results and not any("dropout" in name for name in runs) and not results["twins"].findings


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("kind", "expected"), [("recomputing", {}), ("remasking", {"training.not-same": "fail"})])
def test_a_trainer_that_recomputes_is_compared_with_one_that_does_not(project, frameworks, kind, expected):
    ran = check(project, "with_trainer.py", kind, python=frameworks, options=["--updates", "3"])
    assert ran.trouble == expected and "activation checkpointing off" in checks(ran)[ROW]["covered"], ran


def test_dropout_is_off_in_a_compiled_model_which_is_then_not_compared_with_it_on(observe):
    with observe(experiments=(TWIN,)) as watched:
        model = network(nn.Dropout(0.5))
        compiled = torch.compile(lambda inputs: model(inputs), backend="eager", fullgraph=True)
        assert compiled(batch()).equal(compiled(batch()))
        train(model, 1)
    assert watched.updates[0].more["dropout"] is None
