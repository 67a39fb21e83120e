"""Does an objective learn a small task, on every seed, while the same loss with its sign flipped does not?"""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal, get_args

import msgspec

from qualification.core import calls, reference
from qualification.core.findings import Finding, Outcome, fail, incomplete
from qualification.core.folder import Folder, Recorder
from qualification.core.session import Session
from qualification.core.stage import Entry, Function, Stage
from qualification.core.subject import Subject
from qualification.io.errors import InputError
from qualification.io.words import count

Objective = Literal["ppo", "grpo", "dppo", "flow-dppo"]
REWARDS_FILE = "rewards.json"
ARMS = {"plain": 1, "flipped": -1}
CHANCE = 1 / 13
# A policy that ignores its prompt can reach the commonest answer's share of the prompts, which is below this.
LEARNT = 0.3
FINAL_UPDATES = 5


class Config(Entry, frozen=True, kw_only=True):
    reference: Objective
    function: Function | None = None
    seeds: Annotated[int, msgspec.Meta(ge=2, le=100)] = 3
    updates: Annotated[int, msgspec.Meta(ge=10, le=10_000)] = 40
    fault: str = ""

    @property
    def natural_name(self) -> str:
        return self.function or self.reference

    @property
    def runs(self) -> dict[str, tuple[str, int]]:
        return {f"{arm}-{seed}": (arm, seed) for arm in ARMS for seed in range(1, self.seeds + 1)}


def describe(config: Config, subject: Subject) -> list[str]:
    loss = config.function or "its own loss"
    return [
        f"{subject.python}: train the reference {config.reference} with {loss}, {config.updates} updates, as {name}"
        for name in config.runs
    ]


def collect(config: Config, session: Session, out: Recorder) -> None:
    def train(name: str) -> None:
        arm, seed = config.runs[name]
        request = reference.calling(session.shared, "copy_task:learn", config.fault) | {"own_function": config.function}
        request |= {"objective": config.reference, "seed": seed, "sign": ARMS[arm], "updates": config.updates}
        request["out"] = str(session.scratch())
        if (
            rewards := session.probe("invoke", request, config.timeout, out / name, preload=reference.TORCH)
        ) is not None:
            (out / name).record(REWARDS_FILE, rewards, indent=None)

    with ThreadPoolExecutor(session.launcher.jobs) as pool:
        list(pool.map(train, config.runs))


def judge(config: Config, folder: Folder) -> Outcome:
    subject = config.function or f"the reference {config.reference}"
    curves: dict[str, list[list[float]]] = {arm: [] for arm in ARMS}
    for name, (arm, _) in config.runs.items():
        if problem := calls.problem(folder / name, "learning", subject, REWARDS_FILE):
            return Outcome([problem])
        curves[arm].append((folder / name).read(REWARDS_FILE, list[float]))
        if len(curves[arm][-1]) != config.updates:
            raise InputError(f"{folder.place(name)}: it has no reward for each of {config.updates} updates")
    final = {arm: [statistics.fmean(curve[-FINAL_UPDATES:]) for curve in own] for arm, own in curves.items()}
    coverage = (
        f"{subject}: {sum(reward >= LEARNT for reward in final['plain'])} of {count(config.seeds, 'seed')} learn to copy a token;"
        f" final reward {_range(final['plain'])}, with the sign flipped {_range(final['flipped'])}, by chance {CHANCE:.2f}"
    )
    limit = "Learning was shown on a toy task and a tiny model. It says nothing about large ones."
    facts = {
        "objective": config.reference,
        "updates": config.updates,
        "rewards": curves,
        "chance": CHANCE,
        "not_shown": [limit],
    }
    return Outcome(list(_findings(subject, final)), coverage, facts)


def _range(rewards: list[float]) -> str:
    return f"{min(rewards):.2f} to {max(rewards):.2f}"


def _findings(subject: str, final: dict[str, list[float]]) -> Iterator[Finding]:
    flipped_learns = max(final["flipped"]) >= LEARNT
    if min(final["plain"]) < LEARNT:
        hint = (
            "With its sign flipped it does learn: the loss is to be minimised."
            if flipped_learns
            else "Run the `objectives` stage on it."
        )
        message = "the reward does not rise well above chance on every seed"
        yield fail(
            "learning.not-learnt",
            subject,
            message,
            expected=f"at least {LEARNT}",
            actual=_range(final["plain"]),
            hint=hint,
        )
    elif flipped_learns:
        message = "the reward also rises with the loss's sign flipped, so the rise shows nothing about the loss"
        yield incomplete(
            "learning.control-learnt", subject, message, expected=f"below {LEARNT}", actual=_range(final["flipped"])
        )


DEFAULTS = tuple(Config(reference=objective) for objective in get_args(Objective))
STAGE = Stage(Config, collect, judge, describe, concurrent=True, defaults=DEFAULTS)
