"""The rules of the `reward` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, WARN

FALSE_ACCEPT = Rule(
    "reward.false-accept", (FAIL,), "The grader rewards wrong responses.", "Tighten it on the examples given."
)
FALSE_REJECT = Rule(
    "reward.false-reject", (FAIL,), "The grader does not reward right responses.", "Mend it on the examples given."
)
FORMAT_REJECTED = Rule(
    "reward.format-rejected",
    (WARN,),
    "Right responses that are written in another way are not rewarded.",
    "If that is meant, state `formats`.",
)
INEXACT = Rule(
    "reward.inexact", (WARN,), "Slightly wrong numbers are rewarded.", "Waive this if the tolerance is meant."
)
BAD_RESULT = Rule(
    "reward.bad-result",
    (FAIL,),
    "The grader returns something other than a finite number.",
    "Return a float for every response.",
)
HANGS = Rule(
    "reward.hangs",
    (FAIL,),
    "The grader does not return on some response.",
    "Bound the work itself, or grade in a process that can be killed.",
)
VARIES = Rule(
    "reward.varies",
    (FAIL,),
    "A response's grade changes between calls.",
    "Look for state, a cache with too small a key, or a random draw.",
)
THREAD_DEPENDENT = Rule(
    "reward.thread-dependent",
    (FAIL,),
    "A response's grade changes off the main thread.",
    "Signals work only on the main thread, and Ray calls from others.",
)
LOAD_DEPENDENT = Rule(
    "reward.load-dependent",
    (FAIL,),
    "A response's grade changes when many calls come at once.",
    "Look for a deadline that counts the wait in a queue, or for state that calls share. If yours never overlap, set `concurrency = 1`.",
)
DEGRADES = Rule(
    "reward.degrades",
    (FAIL,),
    "Grades change after the grader has met huge answers.",
    "A timeout that ends the wait, but not the work, uses up a pool.",
)
SWALLOWS_ERRORS = Rule(
    "reward.swallows-errors",
    (FAIL, WARN),
    "The grader gives a grade for a row whose answer is broken. It fails if that grade is a reward.",
    "Raise an error, so that a broken row is not taken for a result.",
)
NO_ROWS = Rule("reward.no-rows", (INCOMPLETE,), "The file has no rows.", "Check `rows`.")
UNREACHABLE = Rule(
    "reward.unreachable", (INCOMPLETE,), "The grader's server does not answer.", "Start it, and check `url`."
)
