"""The rules that any stage may give, and those of the harness itself."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

OK = Rule(
    "*.ok",
    (PASS,),
    "The entry passed. The message says what was covered.",
    "Read what it covered, and what the report lists as not shown.",
)
CRASHED = Rule(
    "*.crashed",
    (FAIL,),
    "A command or function of the subject raised an error or exited with one.",
    "Read the end of its log, which the finding quotes.",
    cuts_short=True,
)
BAD_COMMAND = Rule(
    "*.bad-command",
    (INCOMPLETE,),
    "The program is not there, or refused the plan's arguments, so nothing was learnt about the trainer.",
    "Correct the command. If the script has no option to stop early, use `qualify check`, which needs none.",
)
TIMEOUT = Rule(
    "*.timeout",
    (INCOMPLETE,),
    "The work did not end within the entry's `timeout`, so it says nothing about the subject.",
    "Raise the entry's `timeout` if it was only slow.",
)
STOPPED = Rule("*.stopped", (INCOMPLETE,), "Something outside qualify ended a command.", "Run it again.")
DISK_FULL = Rule(
    "*.disk-full",
    (INCOMPLETE,),
    "A command ran out of disk space.",
    "Free some space, or point --work at a larger disk.",
)
MISSING_PACKAGE = Rule(
    "*.missing-package",
    (INCOMPLETE,),
    "The check needs a package that the subject's interpreter does not have.",
    "Install it, or name another interpreter with --python.",
)
EXAMINED_NOTHING = Rule(
    "*.examined-nothing",
    (INCOMPLETE,),
    "No fault stands, but nothing was examined either, as when a crash was waived.",
    "Mend what kept the check from running.",
)
CUT_SHORT = Rule(
    "*.cut-short",
    (INCOMPLETE,),
    "A waived fault, such as a crash, kept other checks from running.",
    "Mend that fault. A waiver excuses it, but cannot stand in for the checks.",
)
NOT_RUN = Rule(
    "*.not-run",
    (INCOMPLETE,),
    "Something that the plan asks for has no record in the bundle.",
    "Run the plan again, with this stage.",
)
NOT_STARTED = Rule(
    "*.not-started",
    (INCOMPLETE,),
    "The stage waits for others to pass, and they did not.",
    "Mend the earlier stages, or ask for this one alone.",
)
HARNESS_ERROR = Rule(
    "harness.error",
    (INCOMPLETE,),
    "qualify itself broke while it collected or judged this entry.",
    "This is a bug in qualify; report it with the bundle.",
)
HARNESS_UNREADABLE = Rule(
    "harness.unreadable", (INCOMPLETE,), "A record that the judge needs is missing or damaged.", "Run it again."
)
HARNESS_REDACTED = Rule(
    "harness.redacted",
    (FAIL, INCOMPLETE),
    "The entry's findings depend on a secret's value, so they cannot be recomputed from evidence that lacks it.",
    "Do not test for a part of a secret, or give the variable a name that does not mark it as one.",
)
WAIVE_UNUSED = Rule(
    "waive.unused", (WARN,), "A waiver matched no finding, so it can only hide a future one.", "Remove it."
)
