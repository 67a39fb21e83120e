"""Reads the states of random number generators without drawing from them."""

from __future__ import annotations

import random
import sys
from typing import Any

from .journal import text_digest


def state_of(generator: Any) -> str:
    """A digest, of a generator of Python, NumPy or torch. It is empty for anything else."""
    home = type(generator).__module__
    if isinstance(generator, random.Random) and not isinstance(generator, random.SystemRandom):
        return text_digest(hash(generator.getstate()[1]))
    if home.startswith("numpy.random") and hasattr(generator, "bit_generator"):
        return text_digest(str(generator.bit_generator.state))
    if home.startswith("numpy.random") and hasattr(generator, "get_state"):
        state = generator.get_state(legacy=False)["state"]
        return text_digest([value.tobytes() if hasattr(value, "tobytes") else value for value in state.values()])
    is_stand_in = home.startswith(f"{__package__}.stand_ins.")
    if is_stand_in or (home.startswith("torch") and type(generator).__name__ == "Generator"):
        from .tensors import raw

        return text_digest(raw(generator.get_state()))
    return ""


def states() -> dict[str, str]:
    """Of the global generators of the libraries that the program has imported."""
    found: dict[str, Any] = {"random": random._inst}
    if "numpy.random.mtrand" in sys.modules:
        found["numpy"] = getattr(sys.modules["numpy.random.mtrand"], "_rand", None)
    torch = sys.modules.get("torch")
    if torch and hasattr(torch, "cuda") and hasattr(torch, "default_generator"):
        found["torch"] = torch.default_generator
        if torch.cuda.is_initialized():
            found["cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
    return {name: state_of(generator) for name, generator in found.items()}
