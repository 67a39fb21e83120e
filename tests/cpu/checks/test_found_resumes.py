"""A program's own resume is found from its options, and counts only if the new process reads the checkpoint."""

import pytest

from qualification.history.options import Option, Options
from qualification.training import guessing
from support.observed import TRAINERS
from support.whole_check import checked, found
from support.written import epoch, history, trainer


def resumed(tmp_path, **env):
    judged = checked(tmp_path, TRAINERS / "by_hand/resuming.py", env=env, only=("repeatable", "resume"))
    return found(judged), judged["resume"]


@pytest.mark.parametrize(
    ("env", "how"),
    [
        ({}, "with `--resume`, and made to save by `--save-every=2`"),
        ({"PARSER": "click"}, "with `--resume`, and made to save by `--save-every=2`"),
        ({"PARSER": "none"}, "with `--start=resume`, and made to save by `--eval_interval=2`"),
        ({"WAY": "path"}, "with `--resume-from={saved_file}`"),
        ({"WAY": "load"}, "with `--load={saved_file}`"),
        ({"WAY": "by itself"}, "by itself"),
        ({"WAY": "micro-batches"}, "made to save by `--save-every=6`"),
        ({"WAY": "seldom"}, "resumed after 30 then 60"),
    ],
)
def test_an_exact_resume_is_found_and_passes(tmp_path, env, how):
    trouble, result = resumed(tmp_path, **env)
    assert trouble == {} and how in result.covered


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"LOSES": "optimizer"}, ("resume-diverged", "optimizer: 0.weight")),
        ({"LOSES": "optimizer", "WAY": "load"}, ("resume-diverged", "optimizer: 0.weight")),
        ({"LOSES": "average"}, ("resume-diverged", "weights: average/0.weight")),
        ({"LOSES": "average", "WAY": "once"}, ("resume-diverged", "weights: average/0.weight")),
        ({"LOSES": "its way"}, ("resume-crashed", "load")),
    ],
)
def test_a_found_resume_that_loses_something_is_named(tmp_path, env, expected):
    trouble, _ = resumed(tmp_path, **env)
    assert list(trouble) == [expected]


def test_an_option_that_starts_a_new_run_from_saved_weights_is_no_resume(tmp_path):
    trouble, result = resumed(tmp_path, WAY="warm start")
    assert trouble == {} and not result.covered and "none of the options" in result.not_shown[0]


def test_saves_that_all_fall_on_an_epochs_end_are_not_moved_into_an_epoch():
    rank = trainer()
    rank.epochs = [epoch(list(range(80)), 80)]

    def guesses(interval, affordable):
        options = Options([Option("--save_steps", "number", interval)])
        savings = guessing.search(options, history(rank), 12, affordable).savings
        return [(*saving.arguments, saving.updates) for saving in savings]

    assert guesses(500, 100) == [("--save_steps=20", 22), ("--save_steps=20", 100)] and guesses(500, 15) == []
    assert guesses(501, 100)[0] == ("--save_steps=2", 12)


def test_options_that_only_sound_like_saving_or_resuming_are_left_alone():
    flags = ("--gradient-checkpointing", "--no-resume", "--wandb_resume", "--save_only_model", "--push_checkpoint")
    options = [*(Option(flag, "switch") for flag in flags), Option("--keep_checkpoint_every", "number", 9)]
    search = guessing.search(Options(options), history(trainer()), 12, 100)
    assert not search.savings and [resuming.arguments for resuming in search.resumings] == [()]
