"""The rules of the `learning` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE

NOT_LEARNT = Rule(
    "learning.not-learnt",
    (FAIL,),
    "On a toy task, the reward does not rise well above chance on every seed.",
    "Run the `objectives` stage on it.",
)
CONTROL_LEARNT = Rule(
    "learning.control-learnt",
    (INCOMPLETE,),
    "The reward also rises with the loss's sign flipped, so the rise shows nothing about the loss.",
    "Check that the sign of the returned loss decides its gradient.",
)
