"""The rules of the `learning` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE

NOT_LEARNT = Rule(
    "learning.not-learnt",
    (FAIL,),
    "On a toy task, the reward does not rise well above chance on every seed.",
    "Run the `objectives` stage on it.",
    why="A loss or an advantage that cannot learn a toy task is unlikely to learn a real one, where a flat reward "
    "takes days of GPU time to recognise.",
)
CONTROL_LEARNT = Rule(
    "learning.control-learnt",
    (INCOMPLETE,),
    "The reward also rises with the loss's sign flipped, so the rise shows nothing about the loss.",
    "Check that the sign of the returned loss decides its gradient.",
    why="Something other than this loss raises the reward, so a broken loss would get the same result.",
)
