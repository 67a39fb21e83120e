"""Whether an entry's unbroken arm saved the same checkpoints in two bundles."""

from qualification.core.folder import Folder
from qualification.core.stage import Trained
from qualification.io.messages import count, some
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.config import Config
from qualification.resume.records import CONTINUOUS, Arm

_STATE = ("weights", "critic", "optimizer", "scheduler", "cursor", "rng")


def trained(config: Config, first: Folder, second: Folder) -> Trained | None:
    ours, theirs = (Arm(folder, CONTINUOUS, (), config.updates).snapshots for folder in (first, second))
    policy, steps = ArmPolicy(config), sorted(ours.keys() & theirs.keys())
    for step in steps:
        one, other = ours[step].values, theirs[step].values
        roles = policy.between(one, other)
        for group in _STATE:
            if keys := [key for key, role in roles.items() if role.group == group and one.get(key) != other.get(key)]:
                return Trained(f"this is the first checkpoint to differ, in {some(keys, 3)}", step, group)
    return Trained(f"the same state in {count(len(steps), 'checkpoint')}, up to update {steps[-1]}") if steps else None
