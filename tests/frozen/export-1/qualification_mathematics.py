"""The Verifiers plugin `qualification-mathematics`. Put this folder on the path."""

from pathlib import Path

from qualification.rewards.adapters.verifiers import MathematicsEnv, MathematicsTaskset


class Exported(MathematicsTaskset):
    EXAMPLES = Path(__file__).with_name("examples.jsonl")


__all__ = ["Exported", "MathematicsEnv"]
