"""A `[[resume]]` entry."""

import re
from typing import Annotated, Literal

import msgspec

from qualification.checkpoints.policy import Tolerance
from qualification.core.chains import MAX_SPLITS, Chain, check_rising
from qualification.core.stage import Entry, Module, Text
from qualification.io import placeholders, tables
from qualification.reference.trainable import SYNCHRONOUS, TRAINABLE, Objective

Ranks = Annotated[int, msgspec.Meta(ge=1, le=100_000)]
GROUPS = (
    *("weights", "critic", "optimizer", "scheduler", "rng"),
    *("cursor", "tokens", "rewards", "logprobs", "publication"),
)
NAMES = {"rng": "RNG", "cursor": "data cursor", "logprobs": "log-probabilities"}
MAX_REFERENCE_RANKS = 4


def group_named(word: str, *extra: str) -> str:
    """By its key, or by the name that results give it."""
    for group in (*GROUPS, *extra):
        if re.sub("[_-]", " ", word.lower()) in (group, NAMES.get(group, "").lower().replace("-", " ")):
            return group
    raise ValueError(f"`{word}` is not a state group; {tables.suggestion(word.lower(), [*GROUPS, *extra])}")


class Config(Entry, frozen=True, kw_only=True):
    train: tuple[str, ...] = ()
    resume: tuple[str, ...] = ()
    checkpoint: Text | tuple[Text, ...] = ()
    trace: str = ""
    preload: tuple[Module, ...] = ()
    parallel: bool = True

    reference: Objective | None = None
    backend: Literal["torch", "megatron"] = "torch"
    fault: str = ""
    args: tuple[str, ...] = ()

    updates: Annotated[int, msgspec.Meta(ge=2, le=1_000_000)] = 3
    splits: Literal["all"] | tuple[int | tuple[int, ...], ...] | None = None
    ranks: Ranks = 1
    resume_ranks: Ranks | None = None
    scenarios: tuple[Literal["save", "kill"], ...] = ()
    kill_points: Annotated[int, msgspec.Meta(ge=2, le=200)] = 12
    require: tuple[str, ...] = ()
    ignore: tuple[Text, ...] = ()
    groups: dict[str, tuple[Text, ...]] = {}
    tolerance: dict[str, float | Tolerance] = {}
    logprob_bound: Annotated[float, msgspec.Meta(ge=0, le=1000)] = 0.03
    max_policy_lag: Annotated[int, msgspec.Meta(ge=0)] | None = None
    epoch_size: Annotated[int, msgspec.Meta(ge=1)] | None = None
    accept_dye_refusal: bool = False

    def __post_init__(self) -> None:
        if self.reference:
            self._check_reference()
        else:
            self._check_commands()
        if (self.updates - 1 if self.splits == "all" else len(self.chains)) not in range(1, MAX_SPLITS + 1):
            raise ValueError(f"`splits` must give from 1 to {MAX_SPLITS} splits")
        check_rising(self.chains, self.updates)
        if "kill" in self.scenarios and (self.updates < 3 or self.resharded):
            raise ValueError("the `kill` scenario needs at least 3 `updates`, and an entry without `resume_ranks`")
        if self.epoch_size and not (self.trace or self.reference):
            raise ValueError("`epoch_size` needs a `trace`")
        _ = self.required, self.tolerances, self.assigned

    def _check_reference(self) -> None:
        if given := [key for key in ("train", "resume", "checkpoint", "trace") if getattr(self, key)]:
            raise ValueError(f"`reference` brings its own `{given[0]}`; give one or the other")
        counts = sorted((self.ranks, self.resume_ranks or self.ranks))
        if counts[1] > MAX_REFERENCE_RANKS or counts[1] % counts[0]:
            raise ValueError(
                f"`reference` runs on at most {MAX_REFERENCE_RANKS} ranks, and resumes on a multiple or a divisor"
            )
        if counts[1] > 1 and self.asynchronous:
            raise ValueError(f"{self.reference} runs on one rank")

    def _check_commands(self) -> None:
        if missing := [key for key in ("train", "resume", "checkpoint") if not getattr(self, key)]:
            raise ValueError(f"missing key `{missing[0]}` (or name a `reference` objective)")
        if self.fault or self.args or self.backend != "torch":
            raise ValueError("`backend`, `fault` and `args` are for the `reference` trainer")
        numbers = dict.fromkeys(("stop", "step", "step0", "updates", "ranks", "save_every"), 1)
        for key, command in (("train", self.train), ("resume", self.resume)):
            placeholders.check(key, command, {"python": "", "out": "", **numbers})
            if (self.ranks > 1 or self.resharded) and "ranks" not in placeholders.used(command):
                raise ValueError(f"`{key}` must use {{ranks}}, since the entry sets a number of them")
            if "out" not in placeholders.used(command):
                raise ValueError(f"`{key}` must use {{out}}, so that each arm has a folder of its own")
        if "stop" not in placeholders.used(self.train):
            raise ValueError("`train` must use {stop}, the number of updates after which it saves and exits")
        if "save" in self.scenarios and "save_every" not in placeholders.used(self.train):
            raise ValueError("the `save` scenario needs {save_every} in `train`, the number of updates between saves")
        for key, paths in (("checkpoint", self.checkpoints), ("trace", (self.trace,) if self.trace else ())):
            placeholders.check(key, paths, {"out": "", "step": 1, "step0": 1})
            if any(not path.startswith("{out}") or ".." in path.split("/") for path in paths):
                raise ValueError(f"`{key}` must be a path inside {{out}}")

    @property
    def independent(self) -> bool:
        return bool(self.reference) and self.parallel and not self.args

    @property
    def natural_name(self) -> str:
        return self.reference or ""

    @property
    def asynchronous(self) -> bool:
        return bool(self.reference and TRAINABLE[self.reference].asynchronous)

    @property
    def resharded(self) -> bool:
        return self.resume_ranks not in (None, self.ranks)

    @property
    def allowed_lag(self) -> int:
        return int(self.asynchronous) if self.max_policy_lag is None else self.max_policy_lag

    @property
    def checkpoints(self) -> tuple[str, ...]:
        return (self.checkpoint,) if isinstance(self.checkpoint, str) else self.checkpoint

    @property
    def chains(self) -> tuple[Chain, ...]:
        if self.splits is None:
            return ((self.updates - 1,),)
        if isinstance(self.splits, str):
            return tuple((split,) for split in range(1, self.updates))
        return tuple(dict.fromkeys((split,) if isinstance(split, int) else split for split in self.splits))

    @property
    def required(self) -> tuple[str, ...]:
        """The reference trainer is held to everything that it is known to have."""
        known = [
            group for group in GROUPS if self.reference and (group != "critic" or TRAINABLE[self.reference].critic)
        ]
        return tuple(dict.fromkeys([*map(group_named, self.require), *known]))

    @property
    def tolerances(self) -> dict[str, Tolerance]:
        stated = {word: t if isinstance(t, Tolerance) else Tolerance(t) for word, t in self.tolerance.items()}
        return {group_named(word, "other"): t for word, t in stated.items() if t.abs or t.rel}

    @property
    def assigned(self) -> dict[str, tuple[str, ...]]:
        return {group_named(word, "other", "logs"): patterns for word, patterns in self.groups.items()}


DEFAULTS = tuple(Config(reference=objective) for objective in SYNCHRONOUS)
