"""How much it matters that a resume loses each kind of state."""

from typing import Any

_LOST_LEARNING = "Much. A resumed run loses part of what it had learnt."
_BY_STATE = {
    **dict.fromkeys(("weights", "critic", "buffers"), _LOST_LEARNING),
    "optimizer": "Much. The first steps after each resume have the wrong size or direction.",
    **dict.fromkeys(("schedule", "scheduler"), "Much. A resumed run trains at other learning rates."),
    **dict.fromkeys(
        ("batch", "cursor"), "A resumed run repeats or skips data, which matters more the more often you resume."
    ),
    "rng": "Little. A resumed run draws other dropout masks or samples, so it cannot be repeated exactly.",
}


def importance(state: str) -> dict[str, Any]:
    """As the fields of a finding."""
    return {"matters": _BY_STATE.get(state, ""), "minor": state == "rng"}
