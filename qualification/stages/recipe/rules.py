"""The rules of the `recipe` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE

MISMATCH = Rule(
    "recipe.mismatch",
    (FAIL,),
    "The launch resolves a setting to another value than the plan's.",
    "Correct the script or the plan.",
    why="An override or a stale variable is enough to run another experiment than the one that you meant. The job "
    "works, so you find out after paying for it.",
)
NOT_SET = Rule(
    "recipe.not-set",
    (FAIL,),
    "The launch does not set something that the plan expects.",
    "Set it in the script.",
    why="The trainer then uses its own default, which may not be your value and may change with its next release.",
)
UNKNOWN = Rule(
    "recipe.unknown",
    (INCOMPLETE,),
    "A setting is computed by the trainer, is left to its default, or may be in a file that could not be read.",
    "Give it in the command or its configuration file, or name a Python call in `intercept` that receives it.",
    why="The run may use another value than the plan's, and the check of the recipe could not tell you.",
)
NO_LAUNCH = Rule(
    "recipe.no-launch",
    (INCOMPLETE,),
    "The script ended without calling a launcher.",
    "Name its launcher, or a Python call such as ray.init, in `intercept`.",
    why="No setting was seen, so none was compared. If the script really exits before it launches, a job would report "
    "success without training.",
)
