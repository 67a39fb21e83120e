"""Known faults, planted in the reference stack from outside. The stack knows nothing of them.

drill.toml says what each one is, which settings expose it, and which rule must catch it.
"""

from qualification.reference.faults import data, loop, modules, numerics, rollouts, saves, state
from qualification.reference.faults.planting import FAULTS

__all__ = ["FAULTS", "data", "loop", "modules", "numerics", "plant", "rollouts", "saves", "state"]


def plant(name: str) -> None:
    if name not in FAULTS:
        raise SystemExit(f"there is no fault {name!r}; `qualify drill --list` names them")
    FAULTS[name]()
