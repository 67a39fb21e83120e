"""The rules of the `recipe` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE

MISMATCH = Rule(
    "recipe.mismatch",
    (FAIL,),
    "The launch resolves a setting to another value than the plan's.",
    "Correct the script or the plan.",
)
NOT_SET = Rule(
    "recipe.not-set", (FAIL,), "The launch does not set something that the plan expects.", "Set it in the script."
)
UNKNOWN = Rule(
    "recipe.unknown",
    (INCOMPLETE,),
    "A setting is computed by the trainer, is left to its default, or may be in a file that could not be read.",
    "Give it in the command or its configuration file, or name a Python call in `intercept` that receives it.",
)
NO_LAUNCH = Rule(
    "recipe.no-launch",
    (INCOMPLETE,),
    "The script ended without calling a launcher.",
    "Name its launcher, or a Python call such as ray.init, in `intercept`.",
)
