"""Every process is in the history, with the role that its events show."""

import itertools

import msgspec
import pytest

from support.journals import WORDS, WrittenRun


@pytest.fixture
def run(tmp_path):
    return WrittenRun(tmp_path)


def actors_and_critics(run, order=(0, 1, 2, 3), critic_ranks=(0, 1)):
    """`order` is that in which two actors and two critics start."""
    driver = run.process()
    sampler = run.process(driver)
    started = {place: run.process(driver, rank=place % 2, world=2) for place in order}
    for step in range(2):
        sampler.sample([7, step], [5, 6], steps=step)
        for place, process in started.items():
            if place < 2:
                process.train([7, step, 5, 6], "rl")
                process.step()
            elif place % 2 in critic_ranks:
                process.train([7, step, 5, 6], None, outputs=1)
                process.step()
    return driver, started


def test_each_process_has_the_role_of_what_it_did(run):
    driver, started = actors_and_critics(run)
    reference, rewarder, worker = run.process(driver), run.process(driver), run.process(started[0])
    for process, width in ((reference, WORDS), (rewarder, 1)):
        process.write("ran", model="Actor", gradients=False)
        process.write("scored_tokens", width=width)
    worker.write("worker", parent=started[0].pid, worker=0, drawn={})
    run.process(driver)
    cast = "actor (2), critic (2), sampler, reference, scorer, loader worker, driver, other"
    assert run.results()["processes"].covered == f"10 processes: {cast}" and run.trouble() == {}


def test_actors_and_critics_keep_their_places_whichever_starts_first(tmp_path):
    for number, order in enumerate(itertools.permutations(range(4))):
        (folder := tmp_path / str(number)).mkdir()
        actors_and_critics(run := WrittenRun(folder), order)
        labels = [f" on rank {rank} of the {role}" for role in ("actor", "critic") for rank in (0, 1)]
        assert [rank.label for rank in run.history().ranks] == labels


def test_an_actors_rank_does_not_stand_in_for_a_critics(run):
    actors_and_critics(run, critic_ranks=(0,))
    (finding,) = run.results()["processes"].findings
    assert (finding.rule, finding.message) == (
        "training.unobserved",
        "only 1 of 2 ranks of the critic were seen to train",
    )


def test_a_critics_replicas_are_compared_too(run):
    _, started = actors_and_critics(run)
    for place, process in started.items():
        process.step(weights={0: "apart" if place == 3 else "alike", 1: "alike"})
    (finding,) = run.results()["replicas agree"].findings
    assert finding.message.startswith("ranks 0 and 1 of the critic start equal and part")


@pytest.mark.parametrize(("missing", "trouble"), [(False, {}), (True, {"missing-hook": "incomplete"})])
def test_a_hook_that_could_not_be_placed_is_no_pass(run, missing, trouble):
    trainer, other = run.process(), run.process()
    trainer.step()
    other.write("library", library="engine", version="9.0", known=False)
    if missing:
        other.write("missing_hook", library="engine", hook="engine:Engine.step", needed_by="its steps")
        assert run.results()["processes"].findings[0].message.startswith("engine 9.0 has no `engine:Engine.step`")
    assert run.trouble() == trouble


def test_work_that_no_check_reads_is_named(run):
    trainer, other = run.process(), run.process()
    trainer.step()
    assert not run.results()["processes"].not_shown
    other.write(
        "loader", number=0, kind="RandomSampler", size=8, workers=0, shuffles=True, replaces=False, subset=False
    )
    other.write("batch", number=0, update=0, indices=[3], rows=["a"], tensors=["b"])
    other.write("backward")
    loading, gradients = run.results()["processes"].not_shown
    assert "DataLoader" in loading and "gradients" in gradients


def test_the_events_of_a_further_recorder_reach_its_check(run):
    class Noted(msgspec.Struct):
        size: int

    process = run.process()
    process.write("noted", size=3)
    process.step(largest=0.5)
    (stored,) = run.history().processes
    assert stored.events("noted", Noted) == [Noted(3)] and stored.updates[0].more == {"largest": 0.5}
