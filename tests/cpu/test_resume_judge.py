"""The resume judge, on written histories. A key's name may label a finding, and never decides one."""

import math
import re

import pytest
from hypothesis import given, strategies

from qualification.checkpoints import groups
from qualification.core.diagnosis import Basis, Cause
from qualification.resume import causes
from qualification.resume.kill_runs import Kills, Point
from qualification.resume.records import DyeRecord
from support.history import TRAIN, History

RANKS = [*TRAIN, "--ranks", "{ranks}"]
RESHARD = {"train": RANKS, "resume": [*RANKS, "--resume"], "ranks": 2, "resume_ranks": 1}
FLAG = {"train": [*TRAIN, "--kl-start", "100"]}
# By fault: its value at a step, and what the plan says.
FAULTS = {
    "infinite and changing": (lambda step, resumed: [math.inf] * 3 + [1.0 * step] * 3, {}),
    "all NaN": (lambda step, resumed: [math.nan] * 6, {}),
    "turns NaN": (lambda step, resumed: math.nan if step > 1 else 1.0, {}),
    "lost number": (lambda step, resumed: 0.1 * (1 if resumed else step), {}),
    "lost counter": (lambda step, resumed: 7 * (1 if resumed else step), {}),
    "lost text": (lambda step, resumed: repr(0.1 * (1 if resumed else step)), {}),
    "lost option": (lambda step, resumed: 0 if resumed else 100, FLAG),
    "lost average on other ranks": (lambda step, resumed: [1.0 * (1 if resumed else step)] * 6, RESHARD),
    "lost counter on other ranks": (lambda step, resumed: 7 * (1 if resumed else step), RESHARD),
}
TEMPTING = "args opts mask causal alibi rank low_rank reward_head time pid date saved_at format resume stop kl_start"
TEMPTING += " __metadata__ running_mean count model.safetensors load save data_path"
WORDS = strategies.sampled_from(sorted({*TEMPTING.split(), *(w for own in groups._WORDS.values() for w in own)}))
NAMES = strategies.lists(strategies.lists(WORDS, min_size=1, max_size=2).map("_".join), min_size=1, max_size=3)


def test_a_healthy_history_passes(tmp_path):
    outcome = History(tmp_path).judged()
    assert not outcome.findings and outcome.coverage.startswith("1 of 1 split exact over 3 updates")


@pytest.mark.parametrize("fault", FAULTS)
@given(path=NAMES)
def test_renaming_a_key_never_turns_a_fail_into_a_pass(tmp_path_factory, fault, path):
    value, keys = FAULTS[fault]
    history = History(tmp_path_factory.mktemp("h"), lambda *at: {"/".join(path): value(*at)}, **keys)
    assert "fail" in history.trouble().values()


@pytest.mark.parametrize(
    ("value", "keys", "verdict"),
    [
        (lambda step: [0.0, -math.inf] * 3, {}, "warn"),
        (lambda step: [1.0] * step + [math.nan] * (6 - step), {}, None),
        (lambda step: [math.nan] + [1.0] * step, {}, "warn"),
        (lambda step: math.inf, {}, None),
        (lambda step: math.inf if step < 3 else 0.5, {}, None),
        (lambda step: math.nan, {}, "warn"),
        (lambda step: [-math.inf, 1.0 * step], {}, "fail"),
        (lambda step: [-math.inf, 1.0 * step], {"groups": {"other": ["x"]}}, None),
    ],
    ids=["mask", "filling", "log", "limit", "best so far", "placeholder", "changing", "assigned"],
)
def test_values_that_are_not_finite_are_judged_by_what_they_do(tmp_path, value, keys, verdict):
    assert History(tmp_path, lambda step, _: {"x": value(step)}, **keys).trouble().get("resume.not-finite") == verdict


def test_an_option_is_excused_only_while_it_holds_what_was_passed(tmp_path):
    assert not History(tmp_path / "a", lambda step, resumed: {"anything": {"resume": resumed}}).trouble()
    assert History(tmp_path / "b", lambda step, resumed: {"args": {"resume": not resumed}}).trouble()


@pytest.mark.parametrize(
    ("state", "passes"),
    [
        (lambda ranks, lost: {f"part-{rank}": [0.5 * rank + ranks] * 6 for rank in range(ranks)}, True),
        (lambda ranks, lost: {"world": ranks, "positions": [4 // ranks] * ranks}, True),
        (lambda ranks, lost: {f"copy-{rank}": [0.5] * 6 for rank in range(ranks)}, True),
        (lambda ranks, lost: {f"copy-{rank}": [0.5 + lost] * 6 for rank in range(ranks)}, False),
    ],
)
def test_what_belongs_to_a_rank_is_told_by_how_it_scales(tmp_path, state, passes):
    assert (not History(tmp_path, lambda step, resumed: state(2 - resumed, resumed), **RESHARD).trouble()) == passes


@pytest.mark.parametrize(
    ("state", "group"),
    [
        (lambda step: {"random_ltd": None}, "rng"),
        (lambda step: {"seed": 42}, "rng"),
        (lambda step: {"global_steps": step}, "cursor"),
        (lambda step: {"sampler": {"position": step}}, "cursor"),
        (lambda step: {"scheduler": None}, "scheduler"),
    ],
)
def test_a_name_alone_is_not_coverage(tmp_path, state, group):
    history = History(tmp_path, lambda step, _: state(step), require=[group])
    assert history.trouble() == {"resume.group-unseen": "incomplete"} and history.judged().facts["seen"] == ["weights"]


def test_a_named_group_that_moves_is_told_apart_from_one_with_a_basis(tmp_path):
    def state(step, resumed):
        return {"cursor": {"offset": 8 * step}, "x": list(range(step, step + 624))}

    history = History(tmp_path, state, require=["cursor", "rng"])
    assert "seen: weights, RNG; by name only: data cursor;" in history.judged().coverage
    assert history.only("resume.named-only")["where"] == "cursor"


def _lost(step, resumed):
    return {"model": {"w": [0.5 * step + index + 0.1 * resumed for index in range(6)]}, "step": step}


def test_without_evidence_no_cause_is_named(tmp_path):
    finding = History(tmp_path, _lost).only("resume.diverged")
    assert "Cause unknown." in finding["message"]
    assert not re.search("RNG|cursor|optimizer|bits", finding["message"] + finding["actual"])


@pytest.mark.parametrize(
    ("shuffles", "unread", "told"), [(True, False, True), (False, False, False), (True, True, False)]
)
def test_lore_is_offered_as_such_and_yields_to_a_measurement(tmp_path, shuffles, unread, told):
    def state(step, resumed):
        own = {"trainer_state.json": {"global_step": step, "epoch": 0.6 * step}, "optimizer": {"m": [1.0 * step] * 6}}
        return _lost(step, resumed) | own | {"training_args.bin": {"num_generations": 4, "shuffle_dataset": shuffles}}

    history = History(tmp_path, state)
    if unread:
        history.phase("split-2/2-3-dye-optimizer")
        history.out.record("split-2/2-3-dye-optimizer/dye.json", DyeRecord(["dyed"], 0))
    message = history.only("resume.diverged")["message"]
    assert ("a known issue; check whether a later epoch" in message) == told
    assert ("as measured: optimizer state is saved but not restored" in message) == unread


def test_a_diagnosis_that_breaks_costs_neither_the_verdict_nor_the_others(tmp_path, monkeypatch):
    more = [lambda _: 1 / 0, lambda _: [Cause(Basis.INFERRED, "second")], lambda _: [Cause(Basis.MEASURED, "first")]]
    monkeypatch.setattr("qualification.resume.divergence.DIAGNOSES", [*causes.DIAGNOSES, *more])
    finding = History(tmp_path, _lost).only("resume.diverged")
    assert finding["verdict"] == "fail" and re.search("first.*second.*ZeroDivisionError", finding["message"])


def test_a_checkpoint_that_could_not_be_dyed_is_no_pass(tmp_path):
    (history := History(tmp_path)).out.record("split-2/2-3-dye/dye.json", DyeRecord([], 0))
    assert history.trouble() == {"resume.not-dyed": "incomplete"}


@pytest.mark.parametrize("dyed", [True, False])
def test_a_kill_without_a_dye_says_what_it_could_not_see(tmp_path, dyed):
    history = History(tmp_path, scenarios=["kill"])
    for place in ("kill/1-3", "kill/2-3", "kill/point-0", "kill/point-1"):
        history.phase(place, (1 if place.endswith("1-3") else 2, 3), dyed=dyed)
    history.out.record("kill/kills.json", Kills(2, dyed, [Point(number, "writing x", 2, [1]) for number in (0, 1)]))
    assert [finding.rule for finding in history.judged().findings] == ([] if dyed else ["resume.kill-not-dyed"])


@pytest.mark.parametrize(("traced", "trouble"), [((1, 2, 3), {}), ((1, 3), {"resume.trace-gap": "incomplete"})])
def test_a_trace_must_cover_every_update(tmp_path, traced, trouble):
    history = History(tmp_path, trace="{out}/trace.jsonl")
    for place in ("continuous/0-3", "control/0-3", "split-2/0-2", "split-2/2-3"):
        start, stop = map(int, place[-3:].split("-"))
        history.phase(place, events=[{"event": "update", "update": n} for n in traced if start < n <= stop])
    assert history.trouble() == trouble
