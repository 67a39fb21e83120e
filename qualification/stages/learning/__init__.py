"""Does an objective learn a small task, on every seed, while the same loss with its sign flipped does not?"""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import msgspec

from qualification.core import exits, reference
from qualification.core.facts import NOT_SHOWN, OBJECTIVE, UPDATES, Entries, Fact
from qualification.core.findings import Finding, Outcome
from qualification.core.folder import Folder, Recorder
from qualification.core.sections import Line, Section
from qualification.core.session import Session
from qualification.core.stage import Entry, Function, Stage
from qualification.core.subject import Subject
from qualification.io.messages import InputError, count
from qualification.reference.trainable import SYNCHRONOUS, Synchronous
from qualification.stages.learning import rules

REWARDS_FILE = "rewards.json"
ARMS = {"plain": 1, "flipped": -1}
CHANCE = 1 / 13
# A policy that ignores its prompt can reach the commonest answer's share of the prompts, which is below this.
LEARNT = 0.3
FINAL_UPDATES = 5
REWARDS = Fact("rewards", dict[str, list[list[float]]])


class Config(Entry, frozen=True, kw_only=True):
    reference: Synchronous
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
        if problem := exits.call_problem(folder / name, "learning", subject, REWARDS_FILE):
            return Outcome([problem])
        curves[arm].append((folder / name).read(REWARDS_FILE, list[float]))
        if len(curves[arm][-1]) != config.updates:
            raise InputError(f"{folder.place(name)}: it has no reward for each of {config.updates} updates")
    final = {arm: [statistics.fmean(curve[-FINAL_UPDATES:]) for curve in of_arm] for arm, of_arm in curves.items()}
    coverage = (
        f"{subject}: {sum(reward >= LEARNT for reward in final['plain'])} of {count(config.seeds, 'seed')} learn to copy a token;"
        f" final reward {_range(final['plain'])}, with the sign flipped {_range(final['flipped'])}, by chance {CHANCE:.2f}"
    )
    limit = "Learning was shown on a toy task and a tiny model. It says nothing about large ones."
    facts = OBJECTIVE(config.reference) | UPDATES(config.updates) | NOT_SHOWN([limit])
    facts |= REWARDS(curves) | Fact("chance", float)(CHANCE)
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
        yield rules.NOT_LEARNT(
            subject, message, expected=f"at least {LEARNT}", actual=_range(final["plain"]), hint=hint
        )
    elif flipped_learns:
        message = "the reward also rises with the loss's sign flipped, so the rise shows nothing about the loss"
        yield rules.CONTROL_LEARNT(subject, message, expected=f"below {LEARNT}", actual=_range(final["flipped"]))


def _report(entries: Entries) -> Iterator[Section]:
    charts: dict[str, list[Line]] = {}
    for name, entry in entries.items():
        for style, curves in zip(("continuous", "split"), (REWARDS.of(entry.facts) or {}).values(), strict=False):
            lines = [(style, {str(update): reward for update, reward in enumerate(curve, 1)}) for curve in curves]
            charts.setdefault(name, [("chance", dict.fromkeys(lines[0][1], CHANCE))]).extend(lines)
    if charts:
        legend = {"continuous": "the loss", "split": "its sign flipped", "chance": "chance"}
        yield Section("Learning on a toy task", "Mean reward by update, a line for each seed:", legend, charts=charts)


DEFAULTS = tuple(Config(reference=objective) for objective in SYNCHRONOUS)
STAGE = Stage(
    Config,
    collect,
    judge,
    describe,
    rules,
    concurrent=True,
    defaults=DEFAULTS,
    public=(OBJECTIVE, UPDATES),
    report=_report,
)
