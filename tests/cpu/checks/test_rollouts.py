"""Draws in one process, joined to the training in another. Each test changes one thing in a healthy run."""

import random

import pytest

from qualification.checks.rollouts import joined, weights
from support.journals import PAD, STOP, WrittenRun
from support.written import evidence, measure, said
from support.written import trouble as rules_of

PROMPT, REPLY = [701, 702], [801, 802, STOP]


@pytest.fixture
def run(tmp_path):
    run = WrittenRun(tmp_path)
    run.actor = run.process()
    run.sampler = run.process(run.actor)
    return run


def one_update(run, drawn=REPLY, tokens=PROMPT + REPLY, marks="rlr", slopes=None, trained=(), **sampled):
    run.sampler.sample(PROMPT, drawn, **sampled)
    run.actor.train(tokens, marks, **dict(trained))
    run.actor.step(slopes=slopes)
    return run.trouble()


def test_a_sampler_in_another_process_is_checked(run):
    assert one_update(run) == {}
    results = run.results()
    assert results["sampler's scores"].covered == "3 sampled tokens in 1 update"
    assert results["sampler's weights"].covered == "the weights of 1 rollout, against the trainer's"


@pytest.mark.parametrize(
    ("change", "verdict", "cause"),
    [
        ({"raw": -1.05}, "fail", "scores differ, before any temperature"),
        ({"processing": 0.05}, "fail", "repetition penalty"),
        ({"cut": 0.05}, "warn", "top-k"),
        ({"cut": 0.5}, "fail", "top-k"),
        ({"sharpness": 2, "slopes": {"raised": [1], "lowered": [1]}}, "fail", "temperature 0.50 and scores at 1.00"),
    ],
)
def test_a_gap_is_reported_with_its_cause(run, change, verdict, cause):
    assert one_update(run, **change) == {"logprob-gap": verdict}
    assert cause in said(run.results()["sampler's scores"])


@pytest.mark.parametrize("slopes", [{"raised": [0.9], "lowered": [1.1]}, {"raised": [0.9]}])
def test_a_bonus_for_entropy_is_not_taken_for_another_temperature(run, slopes):
    assert one_update(run, slopes=slopes) == {}


@pytest.mark.parametrize(
    ("steps", "trouble"), [(0, {"logprob-gap": "fail"}), (9, {})], ids=["the trainer's weights", "a teacher's"]
)
def test_only_a_copy_of_the_trained_model_must_agree_with_it(run, steps, trouble):
    assert one_update(run, steps=steps, raw=-3.0) == trouble


@pytest.mark.parametrize(
    ("tokens", "marks", "trouble"),
    [
        ([801, 999, STOP], "rlr", {"not-sampled": "fail"}),
        ([801, 999, STOP], "rrr", {}),
        (REPLY, "rLr", {"not-sampled": "fail"}),
        (REPLY, "rrlr", {"not-sampled": "fail"}),
        (REPLY, "trlr", {}),
        ([*REPLY, PAD], "rlrr", {"after-stop": "fail"}),
        ([*REPLY, PAD], "rlrt", {}),
    ],
    ids=["another token", "fine-tuning", "another target", "the prompt", "entropy on it", "padding", "entropy on that"],
)
def test_only_drawn_tokens_may_be_in_the_loss(run, tokens, marks, trouble):
    assert one_update(run, [*REPLY, 55], PROMPT + tokens, marks, discards=True) == trouble


@pytest.mark.parametrize(("declared", "trouble"), [([STOP], {}), ([801], {"after-stop": "warn"})])
def test_a_stop_id_that_the_sampler_goes_past_warns(run, declared, trouble):
    assert one_update(run, [*REPLY, 55], discards=True, declared=declared) == trouble


@pytest.mark.parametrize(("tool", "trouble"), [("..", {}), ("rr", {"not-sampled": "fail"})])
def test_a_spare_draw_at_the_end_of_a_turn_costs_the_turn_nothing(run, tool, trouble):
    conversation = [*PROMPT, *REPLY, 601, 602]
    run.sampler.sample(PROMPT, [*REPLY, 55])
    run.sampler.sample(conversation, [901, STOP])
    run.actor.train([*conversation, 901, STOP], f"lll{tool}ll")
    run.actor.step()
    assert run.trouble() == trouble
    assert run.results()["sampler's scores"].covered.startswith("5 sampled tokens")


def test_a_spare_draw_that_equals_the_padding_makes_no_stop_id_of_it(run):
    run.sampler.sample([601], [801, STOP, 55], discards=True)
    run.sampler.sample([602], [801, STOP, PAD, 55], discards=True)
    assert one_update(run, [801, PAD, 802], [*PROMPT, 801, PAD, 999]) == {"not-sampled": "fail"}


def test_a_trainer_that_forgets_the_mask_is_still_joined(run):
    trained = {"masked": False, "logprob": -1.05}
    assert one_update(run, tokens=[PAD, PAD, *PROMPT, *REPLY], trained=trained, padding=2) == {"logprob-gap": "fail"}


def rounds(run, held, number=4, overlapping=False):
    for step in range(number):
        run.sampler.sample([700 + step], REPLY, steps=held(step))
        run.actor.train([700 + step, *REPLY], "rlr")
        if overlapping:
            run.sampler.draw(5)
        run.actor.step()
    return said(run.results()["sampler's weights"])


@pytest.mark.parametrize(
    ("held", "words"),
    [
        (lambda step: step, ""),
        (lambda step: max(step - 1, 0), "at update 2, the sampler's weights are 1 step old"),
        (lambda step: 50 + step, ""),
        (lambda step: 50, "the sampler's weights are the same in all 4 rollouts"),
    ],
    ids=["in step", "lagging", "in another type", "in another type and never sent"],
)
def test_the_sampler_must_hold_the_newest_weights(run, held, words):
    assert rounds(run, held) == words


@pytest.mark.parametrize(("held", "is_stale"), [(lambda step: max(step - 1, 0), False), (lambda step: 0, True)])
def test_a_sampler_that_draws_while_the_trainer_works_may_lag_but_must_follow(run, held, is_stale):
    assert bool(rounds(run, held, 6, overlapping=True)) is is_stale


@pytest.mark.parametrize(("synced", "verdicts"), [(0, ["fail"]), (1, [])])
def test_replies_from_one_generator_state_are_copies_only_at_equal_weights(run, synced, verdicts):
    replies = (REPLY, [REPLY[0] + 1, *REPLY[1:]])
    for steps, reply in zip((0, synced), replies, strict=True):
        run.sampler.sample(PROMPT, reply, steps=steps, stream="one state")
    for reply in replies:
        run.actor.train(PROMPT + reply, "rlr")
    run.actor.step()
    assert [finding.verdict for finding in run.results()["replies drawn apart"].findings] == verdicts


@pytest.mark.parametrize(("waits", "words"), [(2, ""), (3, "at update 4, the sampler's weights are 3 steps old")])
def test_replies_that_wait_in_a_buffer_are_held_to_the_stated_lag(run, waits, words):
    """The sampler always has the newest weights, so only the replies are old."""
    for early in range(waits):
        run.sampler.sample([700 + early], REPLY)
    for step in range(5):
        run.sampler.sample([700 + step + waits], REPLY, steps=step)
        run.actor.train([700 + step, *REPLY], "rlr")
        run.sampler.draw(5)
        run.actor.step()
    result = weights.judge(evidence(run.history(), max_policy_lag=2))
    assert said(result) == words and "with a lag of at most 2" in result.covered and not result.not_shown
    unbounded = weights.judge(evidence(run.history()))
    assert not unbounded.findings and "held to no bound" in unbounded.not_shown[0]


@pytest.mark.parametrize(
    ("body", "head", "allowed", "named"),
    [(1, 1, 1, ""), (1, 1, 2, ""), (2, 2, 1, "body"), (1, 9, 1, "head"), (0, 1, 1, "head")],
    ids=["as stated", "less", "more", "one is never sent", "of two states"],
)
def test_a_copy_with_a_frozen_tensor_may_lag_as_far_as_is_stated(run, body, head, allowed, named):
    for step in range(4):
        held = [measure(max(step - lag, 0) + 1, place)[0] for place, lag in enumerate((body, head))]
        run.sampler.sample([700 + step], REPLY, weights=[*held, "frozen", "tally"])
        run.actor.train([700 + step, *REPLY], "rlr")
        run.actor.step()
    history = run.history()
    history.processes[1].sampler_names = {0: ["body", "head", "base"]}
    for update in history.ranks[0].updates:
        update.weights[2] = "frozen"
    findings = weights.judge(evidence(history, max_policy_lag=allowed)).findings
    assert [finding.where for finding in findings] == [named] * bool(named)


@pytest.mark.parametrize(
    ("skips", "allowed", "expected"),
    [
        ("..xx", 0, "pass"),
        (".x..", 0, "fail"),
        (".xxx", 0, "fail"),
        (".-xx", 0, "not shown"),
        ("...x", 1, "not shown"),
        ("..xx", 1, "not shown"),
    ],
)
def test_a_sync_may_skip_a_tensor_that_has_not_moved_since_the_last(run, skips, allowed, expected):
    """The head moves in the first update only. A sync skips it at `x`, and there is none at `-`."""
    for step, skip in enumerate(skips):
        if skip != "-":
            run.sampler.write("synced", seed=0, left_out=["head"] * (skip == "x"))
        run.sampler.sample([700 + step], REPLY, steps=50 + step)
        run.actor.train([700 + step, *REPLY], "rlr")
        run.actor.step()
    history = run.history()
    for update in history.ranks[0].updates[1:]:
        update.weights[1], update.after[1] = measure(2, 1)[0], measure(2, 1)
    result = weights.judge(evidence(history, max_policy_lag=allowed))
    assert ("fail" if result.findings else "not shown" if result.not_shown else "pass") == expected


def test_each_of_several_samplers_must_be_in_step(run):
    forgotten = run.process(run.actor)
    for step in range(2):
        run.sampler.sample([600 + step], REPLY, steps=step)
        forgotten.sample([700 + step], REPLY, steps=0)
        for prompt in (700 + step, 600 + step):
            run.actor.train([prompt, *REPLY], "rlr")
        run.actor.step()
    assert run.trouble() == {"stale-sampler": "fail"}


def test_tokens_that_were_drawn_before_the_last_step_are_not_compared(run):
    assert one_update(run) == {}
    run.actor.train(PROMPT + REPLY, "rlr", logprob=-1.5)
    run.actor.step()
    assert run.trouble() == {} and run.results()["sampled tokens"].covered.startswith("6 trained tokens")


def test_long_rollouts_leave_little_evidence_and_one_wrong_token_still_shows(run):
    chance = random.Random(0)
    for row in range(10):
        reply = [chance.randrange(100_000, 1_000_000) for _ in range(2000)]
        run.sampler.sample(PROMPT, reply)
        run.actor.train(PROMPT + reply[:-1] + [reply[-1] + (row == 7)], "l" * 2000)
    run.actor.step()
    assert "1 of 20,000 trained tokens" in said(run.results()["sampled tokens"])
    text = (run.folder / "observed.json").read_text()
    assert len(text) < 130_000 and not any(str(token) in text for token in reply)


@pytest.mark.parametrize(("choices", "expected"), [(32_000, {"unjoined-draws": "incomplete"}), (4, {})])
def test_draws_from_a_model_whose_passes_are_all_unseen(run, choices, expected):
    run.sampler.write("stray_draw", width=choices)
    run.has_drawn = True
    run.actor.step()
    history = run.history()
    history.ranks[0].parameters[1].shape[:] = [choices, 64]
    assert rules_of(joined.judge(evidence(history))) == expected


@pytest.mark.parametrize(("lag", "expected"), [(0, {}), (1, {"stale-sampler": "fail"})])
def test_a_copy_is_dated_by_the_shards_of_all_ranks_together(tmp_path, lag, expected):
    run = WrittenRun(tmp_path)
    sampler, ranks = run.process(), [run.process(rank=rank, world=2) for rank in (0, 1)]
    for step in range(2):
        for number, rank in enumerate(ranks):
            held = f"tally {7 + 30 * (max(step - lag, 0) + 1)}"
            sampler.sample([700 + 2 * step + number], REPLY, weights=[held])
            rank.train([700 + 2 * step + number, *REPLY], "rlr")
        for number, rank in enumerate(ranks, 1):
            rank.step(tallies=[10 * number * (step + 1), 7])
    assert run.trouble() == expected
