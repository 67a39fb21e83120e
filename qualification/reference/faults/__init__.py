"""Known faults, planted in the reference stack from outside. The stack knows nothing of them.

drill.toml says what each one is, which settings expose it, and which rule must catch it.
"""

from qualification.reference.faults import data, loop, modules, numerics, objective, rollouts, saves, state
from qualification.reference.faults.planting import FAULTS
from qualification.reference.training import ranks

__all__ = ["FAULTS", "data", "loop", "modules", "numerics", "objective", "plant", "rollouts", "saves", "state"]


def _plant(name: str) -> None:
    FAULTS[name]()


def plant(name: str) -> None:
    if name not in FAULTS:
        raise SystemExit(f"there is no fault {name!r}; `qualify drill --list` names them")
    ranks.in_every_rank(_plant, name)
