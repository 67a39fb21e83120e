from pathlib import Path

from support.project import table

TRAINER = Path(__file__).with_name("toy_trainer.py")


def toy(traits="", flags=(), **keys):
    """A [[resume]] entry for the toy trainer."""
    train = ["{python}", TRAINER, "--out", "{out}", "--stop", "{stop}", "--with", traits, *flags]
    return table(
        "[[resume]]",
        **{"train": train, "resume": [*train, "--resume"], "checkpoint": "{out}/checkpoint-{step}", **keys},
    )
