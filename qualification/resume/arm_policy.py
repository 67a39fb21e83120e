"""The comparison policy of one entry, with the differences that the check itself brings about.

Those are shown by the values: an option holds what its command passed, and per-rank state scales with the ranks.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from qualification import frameworks
from qualification.checkpoints.groups import Role
from qualification.checkpoints.layouts import STAMP, at_end
from qualification.checkpoints.policy import IGNORED, Policy, Values
from qualification.checkpoints.summary import Summary
from qualification.resume.config import Config
from qualification.resume.records import Phase

LAUNCH, PER_RANK, IDLE = "launch flag", "per rank", "idle generator"
UNCOMPARED = (IGNORED, LAUNCH, PER_RANK, IDLE, STAMP)
# These move on a forward pass. The name can only withhold a pass: it is no sign of learning that they moved.
_RUNNING_STATISTIC = re.compile(r"(?:running|moving)_\w+|mean|var|count|.*num_batches_tracked")


def _is_running_statistic(key: str) -> bool:
    return bool(_RUNNING_STATISTIC.fullmatch(key.rpartition("/")[2].rpartition(".")[2]))


def _options(argv: Sequence[str]) -> dict[str, str]:
    """Under the names that argparse gives them. A switch is "true"."""
    found = {}
    for word, following in zip(argv, (*argv[1:], "--"), strict=False):
        if option := re.fullmatch(r"(?:--?|\+*(?=.*=))([A-Za-z][\w.-]*)(?:=(.*))?", word):
            value = option[2] or ("true" if re.match(r"--|-[a-z]|\+*[\w.]+=", following) else following)
            found[option[1].rpartition(".")[2].replace("-", "_")] = value
    return found


def _families(values: Values) -> dict[str, list[str]]:
    """The digests of keys that differ only in their numbers."""
    found = defaultdict(list)
    for key, summary in values.items():
        found[re.sub(r"\d+", "#", key)].append(summary.digest)
    return found


class ArmPolicy(Policy):
    def __init__(self, config: Config) -> None:
        super().__init__(frameworks.layouts(), config.ignore, config.assigned, config.tolerances)
        self.config, train, resume = config, _options(config.train), _options(config.resume)
        self.idle: frozenset[str] = frozenset()
        """Generators that the control has shown to be unseeded and of no effect."""
        varied = re.compile(r"\{(stop|step0?|ranks|save_every)[:}]")
        self._flags = tuple(
            name for name, value in (train | resume).items() if value != train.get(name) or varied.search(value)
        )

    def between_phases(self, truth: Phase, other: Phase, step: int) -> dict[str, Role]:
        ours, theirs = truth.snapshots[step].values, other.snapshots[step].values
        roles = self.between(ours, theirs)
        for key in [key for key in roles if key.endswith(self._flags)]:
            if key.rpartition("/")[2] in self._flags and self._as_passed(key, step, truth, other):
                roles[key] = Role(LAUNCH, "plan")
        roles |= {key: Role(IDLE, "structure") for key in self.idle & roles.keys()}
        return self._resharded(roles, ours, theirs) if self.config.resharded and other.start else roles

    @staticmethod
    def _as_passed(key: str, step: int, *phases: Phase) -> bool:
        agree = []
        for phase in phases:
            if passed := _options(phase.exit.argv).get(key.rpartition("/")[2]):
                saved = phase.snapshots[step].values.get(key, Summary("")).value.strip('"').lower()
                agree.append(saved == passed.replace(os.path.basename(phase.record.out), "{arm}").lower())
        return bool(agree) and all(agree)

    def _resharded(self, roles: dict[str, Role], ours: Values, theirs: Values) -> dict[str, Role]:
        ranks, families = (self.config.ranks, self.config.resume_ranks or 1), (_families(ours), _families(theirs))

        def scales(first: float, second: float) -> bool:
            return first > 0 and first * ranks[1] == second * ranks[0]

        for key, role in roles.items():
            a, b = ours.get(key), theirs.get(key)
            kin = [family[re.sub(r"\d+", "#", key)] for family in families]
            by_rank = scales(*map(len, kin))
            if a and b and a.floating:  # Copies that all ranks share are compared, and so are shards.
                by_rank = by_rank and a.shape == b.shape and scales(*(len(set(digests)) for digests in kin))
            elif a and b:
                by_rank = by_rank or (a.number, b.number) == ranks or scales(a.elements, b.elements)
            if by_rank or (role.basis and role.group in ("rng", "cursor")) or role == ("other", "plan"):
                roles[key] = Role(PER_RANK, "structure")
            elif role.group == "other":
                roles[key] = Role("weights") if a and a.floating else role
        return roles

    def weights(self, values: Values, group: str = "weights") -> dict[str, Summary]:
        """The group's floating-point values that only learning changes."""
        roles = self.roles(values)
        floating = {key: value for key, value in values.items() if roles[key].group == group and value.floating}
        return {key: value for key, value in floating.items() if not _is_running_statistic(key)} or floating

    def is_generator(self, key: str, values: Values) -> bool:
        role = self.roles(values).get(key, Role(""))
        seeds = any(at_end(layout.seeds).search(key) and layout.is_in(values) for layout in self.layouts)
        return seeds or (role.group == "rng" and bool(role.basis))

    def groups(self, values: Values) -> dict[str, str]:
        return {key: role.group for key, role in self.roles(values).items()}
