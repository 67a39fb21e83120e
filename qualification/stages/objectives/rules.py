"""The rules of the `objectives` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

WRONG_GRADIENT = Rule(
    "objectives.wrong-gradient",
    (FAIL,),
    "The function's gradient is not its definition's.",
    "Fix the function; or if it is meant so, state its `definition`, `reduction` and `parameters` in the plan.",
    why="The gradient is all that the optimizer sees. The logged loss can look right while the run trains another "
    "algorithm than the one that you report and tuned for.",
)
WRONG_VALUE = Rule(
    "objectives.wrong-value",
    (FAIL,),
    "The function's value is not its definition's.",
    "Fix the function; or if it is meant so, state its `definition`, `reduction` and `parameters` in the plan.",
    why="Curves and thresholds that use the value cannot be compared with other runs'. Where it is an advantage or a "
    "reward's penalty, it also changes what is learnt.",
)
NOT_INVARIANT = Rule(
    "objectives.not-invariant",
    (FAIL,),
    "The result changes with padding, sample order or the split into micro-batches.",
    "Check the mask, and what the mean divides by.",
    why="The update then depends on how the batch happens to be laid out. A change of the micro-batch size or the "
    "number of GPUs changes what is learnt.",
)
NOT_FINITE = Rule(
    "objectives.not-finite",
    (FAIL,),
    "The function gives NaN or infinity where its definition does not.",
    "Look for a division by an empty mask, an overflow, or 0 times the -inf of a masked word.",
    why="A long run is likely to meet such a batch, and one step on a NaN gradient ruins the weights.",
)
BAD_RESULT = Rule(
    "objectives.bad-result",
    (FAIL,),
    "The result has another shape than the definition's.",
    "See docs/objectives.md for what each definition returns.",
    cuts_short=True,
    why="Its values could not be compared with the definition's. In a trainer, a wrong shape can broadcast without an "
    "error and pair the wrong tokens.",
)
ROUNDING_RESIDUE = Rule(
    "objectives.rounding-residue",
    (WARN,),
    "Rounding among equal rewards is taken for a signal.",
    "Subtract one of the group's rewards from all of them first, so that equal ones are exactly zero.",
    why="A group whose rewards are all equal should teach nothing. Dividing its rounding error by a deviation near "
    "zero can give it advantages as large as real ones.",
)
BRANCH_UNREACHED = Rule(
    "objectives.branch-unreached",
    (INCOMPLETE,),
    "With these parameters, no case reached a clip or a gate.",
    "Use parameters under which it can act.",
    why="The clip or the gate is what limits a step once the policy has moved. It could be missing or reversed, and "
    "these cases would give the same numbers.",
)
TOLERANCE = Rule(
    "objectives.tolerance",
    (PASS,),
    "The plan sets a tolerance of its own.",
    "Keep it as tight as the function allows.",
    why="An error that is smaller than the tolerance passes, such as a slightly wrong coefficient or clip.",
)
