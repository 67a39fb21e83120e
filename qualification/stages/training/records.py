"""The layout of an entry's evidence: a folder for each command that ran, and one file for how they were set up."""

import msgspec

from qualification.stages.training.config import Chain

SETUP_FILE = "setup.json"
CONTINUOUS, CONTROL, OTHER_SEED = "continuous", "control", "other-seed"
TWIN_BASE, NUDGED = "twin-base", "twin-base-nudged"


class Setup(msgspec.Struct, frozen=True):
    layered: bool
    hidden: list[str] = []
    """What an earlier run had left, and no arm saw."""
    chains: list[Chain] = []
    other_seed: bool = False


def arm_name(chain: Chain) -> str:
    return "split-" + "-".join(map(str, chain))


def phase_name(chain: Chain, start: int) -> str:
    return f"{arm_name(chain)}/from-{start}"
