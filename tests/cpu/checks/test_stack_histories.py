"""An RL stack's driver, engine, twins and resumes, in written histories. Each test changes one thing in a healthy run."""

import pytest
from msgspec.structs import replace

from qualification.checks import derived_twins, resume, stand_ins
from qualification.checks.layout import Derivation, DerivedTwin, Setup
from qualification.checks.rollouts import weights
from qualification.history.records import Batch, Loop, Process, Role, Write
from qualification.history.sketches import pack
from qualification.probes.observer.settings import Variation
from qualification.training import deriving
from qualification.training.config import Config
from support.journals import STOP, WrittenRun
from support.written import epoch, evidence, history, measure, said, scaled, trainer, trouble

LOOP = Loop("verl", 4, 1, rows=12, means_batches=False, means_ranks=False, flips={"packing": "packing off"})
LOADER = {"kind": "RandomSampler", "workers": 0, "shuffles": True, "replaces": False, "subset": False, "share": []}


def read_by_a_driver(folder, orders):
    """Two ranks make two updates of each rollout, and number the rows of their own mini-batches alike."""
    run = WrittenRun(folder)
    driver = run.process()
    ranks = [run.process(rank=rank, world=2) for rank in (0, 1)]
    driver.write("loop", kind="verl", batch=4, accumulation=1, rows=12, period=2)

    def give(process, number, indices):
        rows = list(map(str, indices))
        fields = {"update": process.steps, "indices": indices, "rows": rows, "tensors": rows, "at": next(run.clock)}
        process.write("batch", number=number, **fields)

    for number, order in enumerate(orders):
        driver.write("loader", number=number, size=12, **LOADER)
        for start in range(0, len(order), 4):
            give(driver, number, order[start : start + 4])
            for rank in ranks:
                rank.write("loader", number=rank.steps, size=8, **LOADER)
            for mini_batch in ([0, 1, 2, 3], [4, 5, 6, 7]):
                for rank in ranks:
                    give(rank, rank.steps - mini_batch[0] // 4, mini_batch)
                    rank.step(at=next(run.clock))
        driver.write("epoch", number=number, update=0, at=next(run.clock))
    return run


ROWS = list(range(12))


@pytest.mark.parametrize(
    ("orders", "expected"),
    [
        ([ROWS, ROWS[::-1]], {}),
        ([ROWS, ROWS], {"same-order": "warn"}),
        ([ROWS[:8], ROWS[:3:-1]], {"rows-lost": "warn"}),
    ],
)
def test_rows_and_epochs_are_those_of_the_drivers_prompts(tmp_path, orders, expected):
    run = read_by_a_driver(tmp_path, orders)
    assert run.trouble() == expected
    assert run.results()["rows per epoch"].covered == "every row's turns in 2 whole epochs"
    assert [batch.update for batch in run.history().driver.epochs[0].batches][:2] == [0, 2]


@pytest.mark.parametrize(
    ("left_out", "named"),
    [
        ([[], [], []], ""),
        ([["head"], [], []], ""),
        ([[], ["rotary"], ["rotary"]], ""),
        ([[], ["head"], ["head"]], "head"),
        ([[], [], ["head"]], "head"),
    ],
    ids=["all sent", "read from the checkpoint at first", "never trained", "trained and not sent", "left out once"],
)
def test_a_trained_weight_that_the_syncs_leave_out_is_named(tmp_path, left_out, named):
    run = WrittenRun(tmp_path)
    actor, engine = run.process(), run.process()
    for step, names in enumerate(left_out):
        engine.write("synced", seed=0, left_out=names)
        engine.sample([700 + step], [801, STOP], steps=50 + step)
        actor.train([700 + step, 801, STOP], "rl")
        actor.step(frozen=[2])
    assert [finding.where for finding in run.results()["sampler's weights"].findings] == [named] * bool(named)


def test_a_sync_may_leave_out_what_the_engine_holds_already(tmp_path):
    run = WrittenRun(tmp_path)
    actor, engine = run.process(), run.process()
    for step in range(3):
        engine.write("synced", seed=0, left_out=["head"])
        engine.sample([700 + step], [801, STOP], steps=step)
        actor.train([700 + step, 801, STOP], "rl")
        actor.step()
    assert not run.results()["sampler's weights"].findings


def test_weights_that_an_engine_was_never_sent_are_named():
    finding = weights.unsent(history(unsent=["head", "norm"]))
    assert (finding.verdict, finding.where, finding.also) == ("fail", "head", ("norm",))


def test_the_result_names_the_stand_ins_and_what_they_hide():
    assert not stand_ins.judge(evidence(history(trainer()))).covered
    result = stand_ins.judge(evidence(history(trainer(), stand_ins=["CUDA", "vLLM"])))
    assert result.covered == "CUDA, vLLM; nothing ran on a GPU" and "cache of prefixes" in result.not_shown[1]


def stack(actor, rows=ROWS, loop=LOOP):
    return history(actor, Process([Role.DRIVER], loop=loop, epochs=[epoch(rows, 12)]))


def test_a_long_epoch_is_cut_and_a_stack_that_trains_while_it_samples_is_left_alone():
    config = Config(command=("train",))
    planned = deriving.plan(config, stack(trainer(), loop=replace(LOOP, rows=4001, period=2)))
    assert (planned.unbroken.rows, planned.updates) == (13, 12)
    assert [(twin.vary.flip, twin.label) for twin in planned.twins] == [("packing", "packing off")]
    planned = deriving.plan(config, stack(trainer(), loop=replace(LOOP, fixed={"all": "it is asynchronous"})))
    assert not planned.twins and not planned.unbroken and set(planned.left_out) == {"packing", "resume"}


def resumed(batch=None, rows=ROWS[4:], shuffle="the same"):
    """One rollout is one update, and the run is resumed after the first of two."""
    unbroken, later = trainer(2), trainer(2, 1)
    unbroken.more = {"reseeded": [{"done": 0, "state": "fresh"}, {"done": 1, "state": "the same"}]}
    later.more = {"reseeded": [{"done": 0, "state": shuffle}]}
    if batch:
        later.updates[0].batch = [batch]
        scaled(later, 2)
    others = {
        "derived-unbroken": stack(unbroken),
        "derived-split-1/from-0": stack(trainer(1)),
        "derived-split-1/from-1": stack(later, rows),
    }
    setup = Setup(True, derived=Derivation(2, unbroken=Variation("verl")))
    return resume.judge(evidence(stack(unbroken), others, setup))


@pytest.mark.parametrize(
    ("change", "verdict", "words"),
    [
        ({}, None, ""),
        ({"batch": "other", "rows": ROWS}, "fail", "The driver read other prompts."),
        ({"batch": "other"}, "fail", "The driver read the same prompts"),
        ({"shuffle": "fresh"}, "warn", "the generator that shuffles a rollout"),
    ],
)
def test_a_resume_tells_other_prompts_from_other_replies_and_from_a_lost_shuffle(change, verdict, words):
    result = resumed(**change)
    assert "resumed after 1" in result.covered and words in said(result)
    assert trouble(result).get("resume-diverged") == verdict


@pytest.mark.parametrize(("lag", "period", "updates"), [(0, 2, 0), (2, 1, 2), (2, 2, 5)])
def test_a_stacks_lag_in_rollouts_allows_for_the_updates_that_share_one(lag, period, updates):
    assert evidence(stack(trainer(), loop=replace(LOOP, lag=lag, period=period))).allowed_lag == updates


def ahead_by(lead, first, updates, order=range(40)):
    """A driver that reads a batch of one prompt for each update, and begins with `lead` of them."""
    stamps = [0] * lead + list(range(1, updates + 1))
    batches = [Batch(stamp, [order[first + number]], [], []) for number, stamp in enumerate(stamps)]
    return Process([Role.DRIVER], loop=replace(LOOP, lag=1, rows=40), epochs=[replace(epoch([], 40), batches=batches)])


@pytest.mark.parametrize(
    ("driver", "words"),
    [
        (ahead_by(3, 2, 2), ""),
        (ahead_by(1, 4, 2), ""),
        (ahead_by(2, 2, 2), ""),
        (ahead_by(1, 5, 2), "skips prompts: it stays at least 4 batches of them ahead"),
        (ahead_by(3, 0, 2), "reads 2 batches of prompts again"),
        (ahead_by(3, 2, 2, range(39, 0, -1)), "reads other prompts"),
    ],
    ids=["samples them again", "saved its buffer", "slower", "drops those in hand", "starts over", "another order"],
)
def test_a_stack_that_trains_while_it_samples_is_held_to_its_place_in_the_prompts_and_not_to_its_replies(driver, words):
    saver, later = trainer(2), trainer(4, 2)
    saver.next_update, saver.writes = trainer(3).updates[2], [Write(2, ["optimizer"], 0, 1000)]
    for update in later.updates:
        update.batch = ["other replies"]
    unbroken = history(trainer(4), ahead_by(3, 0, 4))
    others = {
        "split-2/from-0": history(saver, ahead_by(3, 0, 2)),
        "split-2/from-2": history(scaled(later, 2), driver),
    }
    result = resume.judge(
        evidence(unbroken, others, Setup(True, chains=[(2,)], allows_noise=True), resume=("train", "--resume"))
    )
    assert "compared with the process that saved" in result.covered and words in said(result)
    assert trouble(result) == ({"resume-diverged": "fail"} if words else {})


def regrouped(name, gradient=None, weights=(1, 1)):
    """A run whose batch has two rows, which count so much."""
    actor = trainer(1)
    (update,) = actor.updates
    update.batch = [name]
    update.directions = pack([*[1] * 8, weights[0], *[1, -1] * 4, weights[1]])
    if gradient:
        update.gradient = dict.fromkeys(update.gradient, measure(*gradient))
    return stack(actor)


@pytest.mark.parametrize(
    ("twins", "verdicts"),
    [
        ({"accumulation": {}, "dynamic-batching": {}}, []),
        ({"accumulation": {}, "dynamic-batching": {"gradient": (-3, 1)}}, ["warn"]),
        ({"dynamic-batching": {"gradient": (-3, 1)}}, ["fail"]),
        ({"accumulation": {"gradient": (-3, 1)}, "dynamic-batching": {"gradient": (-3, 1)}}, ["fail", "fail"]),
        ({"accumulation": {}, "dynamic-batching": {"gradient": (-3, 1), "weights": (1, 2)}}, ["fail"]),
    ],
    ids=["healthy", "the twin's own", "no other grouping", "every grouping", "its rows count otherwise"],
)
def test_a_dynamic_twin_only_warns_if_the_command_is_shown_to_be_right(twins, verdicts):
    base = regrouped("base")
    planned = [DerivedTwin(name, name, Variation(flip=name), 1) for name in twins]
    others = {f"derived-{name}": regrouped(name, **change) for name, change in twins.items()}
    others |= {"derived-twin-base": base, "derived-twin-base-nudged": base}
    result = derived_twins.judge(evidence(base, others, Setup(True, derived=Derivation(1, twins=planned))))
    assert result.covered and [finding.verdict for finding in result.findings] == verdicts
