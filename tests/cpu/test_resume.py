"""The resume check on a trainer that it knows nothing about."""

import socket
import subprocess

import pytest

from support.toy import toy

TRACE = "{out}/trace.jsonl"


@pytest.mark.parametrize(
    "traits",
    [
        "",
        "pickle",
        "saves-at-stop",
        "keep-one",
        "absolute-pointer",
        "last-copy",
        "pickle,last-copy",
        "checksum",
        "crc",
        "args",
        "opts",
        "ema,normaliser",
        "initial-weights-file",
    ],
)
def test_a_healthy_trainer_passes_whatever_its_habits(project, traits):
    ran = project.run(toy(traits, trace=TRACE, require=["weights", "optimizer", "scheduler", "RNG", "data cursor"]))
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "not seen: critic" in ran.only("resume.ok")["message"]
    assert not list(project.tmp.iterdir())


@pytest.mark.parametrize(
    ("traits", "cause", "where"),
    [
        ("unloaded-optimizer", "optimizer state is saved but not restored", "state/optimizer/momentum"),
        ("pickle,unloaded-optimizer", "optimizer state is saved but not restored", "state/optimizer/momentum"),
        ("unsaved-optimizer", "Cause unknown", "state/model/w"),
        ("unloaded-rng", "RNG (state/rng/1) is saved but not restored", "state/rng/1"),
        ("unsaved-rng", "Cause unknown", "state/model/w"),
        (
            "unloaded-scheduler",
            "the scheduler (state/scheduler/ticks) is saved but not restored",
            "state/scheduler/ticks",
        ),
        ("unloaded-cursor", "the data cursor (state/cursor/epoch) is saved but not restored", "state/cursor/epoch"),
        ("unloaded-model", "the weights are saved but not restored", "state/model/w"),
        ("unloaded-kl_coefficient", "kl_coefficient is saved but not restored", "state/kl_coefficient"),
        ("unsaved-kl_coefficient", "Cause unknown", "state/model/w"),
        ("last-bits", "", "state/model/w"),
        (
            "epoch-end",
            "RNG (state/rng/1) is saved but not restored to where it was. Of the splits tried, it happens only when the split ends an epoch",
            "state/rng/1",
        ),
        ("schedule-by-stop", "before any resume", "state/model/w"),
    ],
)
def test_a_divergence_names_its_cause(project, traits, cause, where):
    ran = project.run(toy(traits))
    finding = ran.only("resume.diverged")
    assert ran.status == 1 and cause in finding["message"] and finding["where"] == where, finding
    blamed = {word for word in ("RNG", "optimizer", "scheduler", "cursor") if word in finding["message"]}
    assert blamed <= {word for word in blamed if word in cause}, finding
    assert project.verify().status == 1


@pytest.mark.parametrize(
    "traits", ["restart", "restart,pickle", "restart,checksum", "restart,initial-weights-file", "older-checkpoint"]
)
def test_a_resume_that_ends_right_without_reading_the_checkpoint_fails(project, traits):
    ran = project.run(toy(traits))
    assert (ran.status, ran.trouble) == (1, {"resume.checkpoint-unread": "fail"}), ran


def test_dye_left_in_an_old_file_is_no_mark(project):
    ran = project.run(
        toy("restart,saves-at-stop", checkpoint="{out}", ignore=["trace.jsonl", "latest", "checkpoint-2"])
    )
    assert ran.status != 0, ran
    ran = project.run(toy("restart,last-copy", checkpoint="{out}/last"))
    assert ran.trouble == {"resume.checkpoint-unread": "fail"}, ran


@pytest.mark.parametrize(
    ("traits", "keys", "status", "rule"),
    [
        ("unseeded", {}, 3, "resume.not-repeatable"),
        ("unseeded,unloaded-optimizer", {}, 3, "resume.not-repeatable"),
        ("set-order", {}, 3, "resume.not-repeatable"),
        ("clock", {}, 3, "resume.not-repeatable"),
        ("frozen", {}, 3, "resume.no-learning"),
        ("frozen,normaliser", {}, 3, "resume.no-learning"),
        ("log-std", {}, 1, "resume.not-finite"),
        ("causal", {}, 0, "resume.not-finite"),
        ("ema,nan-ema", {}, 1, "resume.not-finite"),
        ("never-publishes", {"trace": TRACE}, 0, "resume.no-publication"),
        ("never-publishes", {"trace": TRACE, "max_policy_lag": 0}, 3, "resume.no-publication"),
        ("ignores-stop", {}, 3, "resume.ignored-stop"),
        ("hang", {"timeout": 2}, 3, "resume.timeout"),
        ("torn", {}, 3, "resume.unreadable"),
        ("inner-checksum", {}, 3, "resume.dye-refused"),
        ("", {"checkpoint": "{out}/step-{step}"}, 3, "resume.no-checkpoint"),
        ("", {"require": ["critic"]}, 3, "resume.group-unseen"),
        ("", {"ignore": ["*"]}, 3, "resume.no-weights"),
        ("", {"trace": "{out}/nothing.jsonl"}, 3, "resume.no-trace"),
        ("", {"trace": "{out}/latest"}, 3, "resume.bad-trace"),
        ("", {"ignore": ["no/such/key"]}, 0, "resume.unused-ignore"),
        ("crash", {}, 1, "resume.crashed"),
        ("idle", {}, 1, "resume.no-checkpoint"),
        ("nan", {}, 1, "resume.not-finite"),
        ("logprob-gap", {"trace": TRACE}, 1, "resume.logprob-gap"),
        ("lagging", {"trace": TRACE}, 1, "resume.stale-rollout"),
        ("unpublished", {"trace": TRACE}, 1, "resume.wrong-policy"),
    ],
)
def test_each_rule_trips_alone(project, traits, keys, status, rule):
    ran = project.run(toy(traits, **keys))
    assert (ran.status, list(ran.trouble)) == (status, [rule]), ran


@pytest.mark.parametrize(
    ("traits", "keys", "noted"),
    [
        ("clock", {"ignore": ["*/wall_clock"]}, "resume.ignored"),
        ("inner-checksum", {"accept_dye_refusal": True}, "resume.dye-refused"),
        ("logprob-gap", {"trace": TRACE, "logprob_bound": 0.04}, "resume.ok"),
        ("lagging", {"trace": TRACE, "max_policy_lag": 1}, "resume.ok"),
        ("", {"groups": {"critic": ["*/kl_coefficient"]}, "require": ["critic"]}, "resume.assigned"),
    ],
)
def test_what_the_plan_allows_passes_and_is_reported(project, traits, keys, noted):
    ran = project.run(toy(traits, **keys))
    assert (ran.status, ran.trouble) == (0, {}) and ran.only(noted), ran


def test_a_logged_value_that_differs_alone_is_a_warning(project):
    plan = toy(
        "inner-checksum,last-bits", accept_dye_refusal=True, tolerance={"weights": 1e-9}, groups={"logs": ["*/digest"]}
    )
    assert project.run(plan).trouble == {"resume.log-differs": "warn"}
    assert project.run(plan, "--strict").status == 1


def test_every_split_finds_what_one_split_misses(project):
    assert project.run(toy("epoch-end", splits=[1])).status == 0
    ran = project.run(toy("epoch-end", splits="all", updates=4))
    assert "split after 2: update 3" in ran.only("resume.diverged")["message"]
    assert "2 of 3 splits" in ran.json["stages"]["resume"]["coverage"]


def test_a_fault_of_the_second_resume_needs_two(project):
    assert project.run(toy("counts-per-process", splits="all")).status == 0
    assert project.run(toy(splits=[[1, 2]])).status == 0
    assert (
        "only on a second resume"
        in project.run(toy("counts-per-process", splits=[1, [1, 2]])).only("resume.diverged")["message"]
    )


def test_the_first_update_is_found_even_when_it_was_not_saved(project):
    ran = project.run(toy("saves-at-stop,unloaded-optimizer", updates=9, splits=[3]))
    assert "update 4 is the first" in ran.only("resume.diverged")["message"]


def test_the_commands_of_a_finding_repeat_it(project):
    ran = project.run(toy("unloaded-optimizer"))
    subprocess.run(["bash", "-ec", "\n".join(ran.only("resume.diverged")["repeat"])], check=True, timeout=60)
    again = sorted(project.tmp.glob("*/resume/*/*-again/checkpoint-3"))
    assert len(again) == 2 and project.qualify("diff", *again).status == 1


class TestTolerance:
    LOOSE = {"weights": 1e-6, "optimizer": {"abs": 1e-6}}

    def test_a_noisy_trainer_passes_with_its_noise_shown(self, project):
        ran = project.run(toy("noisy", tolerance=self.LOOSE, trace=TRACE))
        assert (ran.status, ran.trouble) == (0, {}), ran
        notes = [finding["message"] for finding in ran.findings if finding["rule"] == "resume.tolerance"]
        assert len(notes) == 2 and all("the control arm's own noise" in note for note in notes)

    def test_a_real_fault_still_fails(self, project):
        assert project.run(toy("noisy,unloaded-optimizer", tolerance=self.LOOSE)).trouble == {"resume.diverged": "fail"}

    def test_a_restart_cannot_hide_in_the_noise(self, project):
        assert project.run(toy("noisy,restart", tolerance=self.LOOSE)).trouble == {"resume.dye-hidden": "incomplete"}

    def test_a_tolerance_wider_than_an_update_shows_nothing(self, project):
        ran = project.run(toy("unloaded-optimizer", tolerance={"weights": 100, "optimizer": 100}))
        assert ran.status == 3 and "resume.no-learning" in ran.trouble


def test_phases_that_want_one_port_take_turns(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    assert project.run(toy("port"), "--jobs", "3", TOY_PORT=str(port)).status == 0


def test_waiving_a_crash_does_not_make_a_pass(project):
    ran = project.run(toy("crash") + '[[waive]]\nrule = "resume.*"\nreason = "known"\n')
    assert (ran.status, ran.trouble) == (3, {"resume.examined-nothing": "incomplete"})


def test_a_link_out_of_the_folder_is_never_dyed(project):
    outside = project.write("frozen.json", '{"model": {"w": [0.5, 0.25]}}')
    script = project.write("train.sh", f'"$@" && for c in "$4"/checkpoint-*; do ln -sf {outside} "$c/base.json"; done')
    plan = toy().replace('["{python}"', f'["sh", "{script}", "{{python}}"')
    assert project.run(plan).status == 0
    assert outside.read_text() == '{"model": {"w": [0.5, 0.25]}}'
