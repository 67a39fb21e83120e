"""The rules that any stage may give, and those of the harness itself."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

OK = Rule(
    "*.ok",
    (PASS,),
    "The entry passed. The message says what was covered.",
    "Read what it covered, and what the report lists as not shown.",
    why="A pass speaks only for what was examined. Taken for more, it leaves you trusting a setting, a device or a "
    "check that never ran.",
)
CRASHED = Rule(
    "*.crashed",
    (FAIL,),
    "A command or function of the subject raised an error or exited with one.",
    "Read the end of its log, which the finding quotes.",
    cuts_short=True,
    why="A real run that reaches the same code is likely to end there too, and the checks that needed its result "
    "could not look for other faults.",
)
BAD_COMMAND = Rule(
    "*.bad-command",
    (INCOMPLETE,),
    "The program is not there, or refused the plan's arguments, so nothing was learnt about the trainer.",
    "Correct the command. If the script has no option to stop early, use `qualify check`, which needs none.",
    why="Until the command starts, the entry checks nothing, and any fault of the trainer stays hidden behind this "
    "one.",
)
TIMEOUT = Rule(
    "*.timeout",
    (INCOMPLETE,),
    "The work did not end within the entry's `timeout`, so it says nothing about the subject.",
    "Raise the entry's `timeout` if it was only slow.",
    why="Slow work and a deadlock look the same from outside. If it is a deadlock, a real job would hold its GPUs "
    "idle until its time limit.",
)
STOPPED = Rule(
    "*.stopped",
    (INCOMPLETE,),
    "Something outside qualify ended a command.",
    "Run it again.",
    why="The checks did not see the command's end. If it was killed for lack of memory, a real run on such a machine "
    "may be too.",
)
DISK_FULL = Rule(
    "*.disk-full",
    (INCOMPLETE,),
    "A command ran out of disk space.",
    "Free some space, or point --work at a larger disk.",
    why="Files that were written then may be cut short, so neither a difference nor an agreement between them can be "
    "trusted.",
)
MISSING_PACKAGE = Rule(
    "*.missing-package",
    (INCOMPLETE,),
    "The check needs a package that the subject's interpreter does not have.",
    "Install it, or name another interpreter with --python.",
    why="That check did not run. It can also mean that qualify was pointed at another interpreter than the one that "
    "you train with.",
)
EXAMINED_NOTHING = Rule(
    "*.examined-nothing",
    (INCOMPLETE,),
    "No fault stands, but nothing was examined either, as when a crash was waived.",
    "Mend what kept the check from running.",
    why="A check that looked at nothing passes sound and broken code alike, so it is no reason to start a run.",
)
CUT_SHORT = Rule(
    "*.cut-short",
    (INCOMPLETE,),
    "A waived fault, such as a crash, kept other checks from running.",
    "Mend that fault. A waiver excuses it, but cannot stand in for the checks.",
    why="You accepted one known fault, but unknown ones may lie in the checks that it stopped.",
)
NOT_RUN = Rule(
    "*.not-run",
    (INCOMPLETE,),
    "Something that the plan asks for has no record in the bundle.",
    "Run the plan again, with this stage.",
    why="The bundle would otherwise be taken for evidence of the whole plan, when it covers only a part.",
)
NOT_STARTED = Rule(
    "*.not-started",
    (INCOMPLETE,),
    "The stage waits for others to pass, and they did not.",
    "Mend the earlier stages, or ask for this one alone.",
    why="Waiting saves its cost on a subject that is known not to be ready, but the faults that only this stage finds "
    "are still unchecked.",
)
HARNESS_ERROR = Rule(
    "harness.error",
    (INCOMPLETE,),
    "qualify itself broke while it collected or judged this entry.",
    "This is a bug in qualify; report it with the bundle.",
    why="The entry has no verdict, so your code may have a fault that this check would have found.",
)
HARNESS_UNREADABLE = Rule(
    "harness.unreadable",
    (INCOMPLETE,),
    "A record that the judge needs is missing or damaged.",
    "Run it again.",
    why="A verdict is computed from the records alone, and the one that is lost may be the one that showed a failure.",
)
HARNESS_REDACTED = Rule(
    "harness.redacted",
    (FAIL, INCOMPLETE),
    "The entry's findings depend on a secret's value, so they cannot be recomputed from evidence that lacks it.",
    "Do not test for a part of a secret, or give the variable a name that does not mark it as one.",
    why="Whoever verifies the bundle would get other findings than you did, so it cannot prove this entry's result.",
)
WAIVE_UNUSED = Rule(
    "waive.unused",
    (WARN,),
    "A waiver matched no finding, so it can only hide a future one.",
    "Remove it.",
    why="If the fault that it was written for comes back, it is excused at once and the run still passes.",
)
