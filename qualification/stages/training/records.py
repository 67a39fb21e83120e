"""The layout of an entry's evidence: a folder for each command that ran, and one file for how they were set up."""

import msgspec

from qualification.core.chains import Chain, arm_name

SETUP_FILE = "setup.json"
CONTINUOUS, CONTROL, OTHER_SEED = "continuous", "control", "other-seed"
TWIN_BASE, NUDGED = "twin-base", "twin-base-nudged"


class Setup(msgspec.Struct, frozen=True):
    layered: bool
    hidden: list[str] = []
    """What an earlier run had left, and no arm saw."""
    chains: list[Chain] = []
    other_seed: bool = False


def phase_name(chain: Chain, start: int) -> str:
    return f"{arm_name(chain)}/from-{start}"
