"""The rules of the `objectives` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

WRONG_GRADIENT = Rule(
    "objectives.wrong-gradient",
    (FAIL,),
    "The function's gradient is not its definition's.",
    "Fix the function; or if it is meant so, state its `definition`, `reduction` and `parameters` in the plan.",
)
WRONG_VALUE = Rule(
    "objectives.wrong-value",
    (FAIL,),
    "The function's value is not its definition's.",
    "Fix the function; or if it is meant so, state its `definition`, `reduction` and `parameters` in the plan.",
)
NOT_INVARIANT = Rule(
    "objectives.not-invariant",
    (FAIL,),
    "The result changes with padding, sample order or the split into micro-batches.",
    "Check the mask, and what the mean divides by.",
)
NOT_FINITE = Rule(
    "objectives.not-finite",
    (FAIL,),
    "The function gives NaN or infinity where its definition does not.",
    "Look for a division by an empty mask, an overflow, or 0 times the -inf of a masked word.",
)
BAD_RESULT = Rule(
    "objectives.bad-result",
    (FAIL,),
    "The result has another shape than the definition's.",
    "See docs/objectives.md for what each definition returns.",
    cuts_short=True,
)
ROUNDING_RESIDUE = Rule(
    "objectives.rounding-residue",
    (WARN,),
    "Rounding among equal rewards is taken for a signal.",
    "Subtract one of the group's rewards from all of them first, so that equal ones are exactly zero.",
)
BRANCH_UNREACHED = Rule(
    "objectives.branch-unreached",
    (INCOMPLETE,),
    "With these parameters, no case reached a clip or a gate.",
    "Use parameters under which it can act.",
)
TOLERANCE = Rule(
    "objectives.tolerance", (PASS,), "The plan sets a tolerance of its own.", "Keep it as tight as the function allows."
)
