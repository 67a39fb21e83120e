"""The rules of the `reward` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, WARN

FALSE_ACCEPT = Rule(
    "reward.false-accept",
    (FAIL,),
    "The grader rewards wrong responses.",
    "Tighten it on the examples given.",
    why="RL strengthens whatever is paid. Once the policy finds such a response, the reward rises while the model "
    "learns to fool the grader.",
)
FALSE_REJECT = Rule(
    "reward.false-reject",
    (FAIL,),
    "The grader does not reward right responses.",
    "Mend it on the examples given.",
    why="A right response gets no advantage over a wrong one, so those questions teach nothing, or push the model "
    "away from a correct answer.",
)
FORMAT_REJECTED = Rule(
    "reward.format-rejected",
    (WARN,),
    "Right responses that are written in another way are not rewarded.",
    "If that is meant, state `formats`.",
    why="The model is trained towards one notation as well as towards being right, and its measured accuracy is lower "
    "than its real one.",
)
INEXACT = Rule(
    "reward.inexact",
    (WARN,),
    "Slightly wrong numbers are rewarded.",
    "Waive this if the tolerance is meant.",
    why="An estimate earns as much as the exact answer, so nothing teaches the model to finish the calculation.",
)
BAD_RESULT = Rule(
    "reward.bad-result",
    (FAIL,),
    "The grader returns something other than a finite number.",
    "Return a float for every response.",
    why="One NaN makes the mean of its group NaN, and with it the advantages and the gradient. A result that is no "
    "number usually crashes the trainer.",
)
HANGS = Rule(
    "reward.hangs",
    (FAIL,),
    "The grader does not return on some response.",
    "Bound the work itself, or grade in a process that can be killed.",
    why="A step waits for all of its grades, so one such response leaves every GPU idle. Over millions of rollouts, a "
    "policy is likely to write one.",
)
VARIES = Rule(
    "reward.varies",
    (FAIL,),
    "A response's grade changes between calls.",
    "Look for state, a cache with too small a key, or a random draw.",
    why="Equal responses get different advantages, so the gradient follows noise or the order of the calls. A resumed "
    "run cannot equal an unbroken one either.",
)
THREAD_DEPENDENT = Rule(
    "reward.thread-dependent",
    (FAIL,),
    "A response's grade changes off the main thread.",
    "Signals work only on the main thread, and Ray calls from others.",
    why="The grader passes its unit tests on the main thread. In a trainer that calls it from another, it can give "
    "every response zero without an error.",
)
LOAD_DEPENDENT = Rule(
    "reward.load-dependent",
    (FAIL,),
    "A response's grade changes when many calls come at once.",
    "Look for a deadline that counts the wait in a queue, or for state that calls share. If yours never overlap, set `concurrency = 1`.",
    why="A trainer grades a whole batch at once. Rewards then depend on how busy the machine is, and right answers "
    "are penalised at random.",
)
DEGRADES = Rule(
    "reward.degrades",
    (FAIL,),
    "Grades change after the grader has met huge answers.",
    "A timeout that ends the wait, but not the work, uses up a pool.",
    why="A few odd responses early in a run spoil the grades of all later ones, which looks like the policy getting "
    "worse.",
)
SWALLOWS_ERRORS = Rule(
    "reward.swallows-errors",
    (FAIL, WARN),
    "The grader gives a grade for a row whose answer is broken. It fails if that grade is a reward.",
    "Raise an error, so that a broken row is not taken for a result.",
    why="A broken row looks like a question that the model always fails or always solves. Its rollouts are wasted or "
    "wrongly paid, and no log tells you.",
)
NO_ROWS = Rule(
    "reward.no-rows",
    (INCOMPLETE,),
    "The file has no rows.",
    "Check `rows`.",
    why="The test responses are made from the rows' answers, so without rows even a grader that rewards everything "
    "would not be caught.",
)
UNREACHABLE = Rule(
    "reward.unreachable",
    (INCOMPLETE,),
    "The grader's server does not answer.",
    "Start it, and check `url`.",
    why="The grader was not tested. A trainer that cannot reach it either will stall, or may count each failed "
    "request as a reward of zero.",
)
