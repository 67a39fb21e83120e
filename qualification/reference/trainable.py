"""The objectives that the reference stack can train. The harness reads this list too, so it needs no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class Trainable:
    """Its loss is the function of the same name in training/objectives.py."""

    critic: bool
    """Without one, advantages come from groups of samples."""
    asynchronous: bool = False
    least_steps: int = 1
    """The optimizer steps of one rollout that it needs, to differ from a plain policy gradient."""


TRAINABLE = {
    "ppo": Trainable(critic=True),
    "grpo": Trainable(critic=False),
    "dppo": Trainable(critic=True),
    "flow-dppo": Trainable(critic=True, least_steps=2),
    "async-grpo": Trainable(critic=False, asynchronous=True),
}
SYNCHRONOUS = tuple(name for name, objective in TRAINABLE.items() if not objective.asynchronous)
SUPERVISED = "supervised"
"""The name of the plain loop in supervised.py, which has no rollouts."""

if TYPE_CHECKING:
    Objective = str
    Synchronous = str
else:
    Objective, Synchronous = Literal[tuple(TRAINABLE)], Literal[SYNCHRONOUS]
