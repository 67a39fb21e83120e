"""Which keys count, and as what: the plan's ignores, groups and tolerances on top of the layouts that we know."""

import re
from collections.abc import Mapping

from qualification.checkpoints.gaps import Gap
from qualification.checkpoints.groups import classify
from qualification.checkpoints.layouts import STAMP
from qualification.checkpoints.summary import MAX_SHOWN_ELEMENTS, Summary
from qualification.io import globs
from qualification.resume.config import Config

IGNORED = "ignored"
LAUNCH = "launch flag"
UNCOMPARED = (IGNORED, LAUNCH, STAMP)

_SETTINGS = re.compile(
    r"(?:^|[/_])(?:args|arguments|config|conf|cfg|hparams|hyper_?parameters|options|opts|flags|cli|namespace|settings)"
    r"(?:\.\w+)?/"
)
# These move on a forward pass, whether or not anything is learnt.
_RUNNING_STATISTIC = re.compile(r"(?:(?:^|[./])(?:(?:running|moving)_\w+|mean|var|count)|num_batches_tracked)$")


def launch_flags(config: Config) -> set[str]:
    """The options that the contract itself makes differ between arms, under the names that argparse gives them."""
    flags = set()
    for command, other in ((config.train, config.resume), (config.resume, config.train)):
        for word, following in zip(command, (*command[1:], ""), strict=False):
            option = re.fullmatch(r"(?:--?|\+*(?=.*=))([A-Za-z][\w.-]*)(=.*)?", word)
            if option and (
                word not in other or re.search(r"\{(stop|step0?|ranks|save_every)[:}]", option[2] or following)
            ):
                flags.add(option[1].rpartition(".")[2].replace("-", "_"))
    return flags


def unnamed_state(key: str, one: Summary | None, other: Summary | None) -> bool:
    """Whether a value of no group is a floating-point tensor that all ranks share, such as an average of weights."""
    if not one or not other or "rank" in key.lower():
        return False
    return one.floating and one.elements > MAX_SHOWN_ELEMENTS and one.shape == other.shape


class Rules:
    def __init__(self, config: Config) -> None:
        self.ignore = config.ignore
        self.tolerances = config.tolerances
        self.resharded = config.resharded
        self._assigned = config.assigned
        self._flags = launch_flags(config)
        self._cache: dict[tuple[str, ...], dict[str, str]] = {}

    def groups(self, values: Mapping[str, Summary]) -> dict[str, str]:
        keys = tuple(values)
        if keys not in self._cache:
            self._cache[keys] = {key: self.group(key, guess) for key, guess in classify(values).items()}
        return self._cache[keys]

    def group(self, key: str, guess: str) -> str:
        if globs.first_covering(key, self.ignore):
            return IGNORED
        for group, patterns in self._assigned.items():
            if globs.first_covering(key, patterns):
                return group
        return LAUNCH if key.rpartition("/")[2] in self._flags and _SETTINGS.search(key) else guess

    def weights(self, values: Mapping[str, Summary], group: str = "weights") -> dict[str, Summary]:
        """The group's floating-point values that only learning changes."""
        groups = self.groups(values)
        return {
            k: v for k, v in values.items() if groups[k] == group and v.floating and not _RUNNING_STATISTIC.search(k)
        }

    def tolerates(self, group: str, gap: Gap | None) -> bool:
        tolerance = self.tolerances.get(group)
        if not tolerance or not gap or gap.absolute is None or gap.relative is None:
            return False
        return gap.absolute <= tolerance.abs or gap.relative <= tolerance.rel
