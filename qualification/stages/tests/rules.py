"""The rules of the `tests` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

FAILED = Rule("tests.failed", (FAIL,), "A test failed.", "Read the test's log.")
EXIT_STATUS = Rule(
    "tests.exit-status",
    (FAIL,),
    "The command exited with an error that no failed test explains.",
    "Read the end of its log, which the finding quotes.",
)
DISAGREE = Rule(
    "tests.disagree",
    (FAIL,),
    "The exit status and the report tell different stories.",
    "Look for a wrapper that hides the exit status, or an error outside any test.",
)
WORKER_CRASHED = Rule("tests.worker-crashed", (FAIL,), "A worker process died in a test.", "Run that test alone.")
RERUN = Rule(
    "tests.rerun",
    (FAIL,),
    "A test ran more than once before it passed.",
    "A rerun hides a failure. Fix the test, give duplicates distinct ids, or set `allow_reruns`.",
)
OVERWRITTEN = Rule(
    "tests.overwritten",
    (FAIL, INCOMPLETE),
    "A later report replaced an earlier one. It fails if that hid a failure.",
    "Give each invocation an entry of its own.",
)
NONE_RAN = Rule("tests.none-ran", (INCOMPLETE,), "No test ran.", "Check the command's paths and filters.")
TOO_FEW = Rule(
    "tests.too-few", (INCOMPLETE,), "Fewer tests ran than `min_tests`.", "Check the command's paths and filters."
)
MISSING = Rule(
    "tests.missing", (INCOMPLETE,), "A test in `expect` did not run.", "Check its name, and the command's filters."
)
SKIPPED = Rule(
    "tests.skipped",
    (INCOMPLETE,),
    "Tests were skipped that the plan does not allow to be.",
    "Install what they need, or list them in `allow_skips`.",
)
EARLY_EXIT = Rule(
    "tests.early-exit",
    (INCOMPLETE,),
    "The session ended before all of its tests had run.",
    "Look for pytest.exit() or an interrupt in the log.",
)
NO_PROOF = Rule(
    "tests.no-proof",
    (INCOMPLETE,),
    "Tests did not record the property in `require_property`.",
    "A test that returns early passes without doing its work.",
)
NO_REPORT = Rule(
    "tests.no-report",
    (INCOMPLETE,),
    "The command exited 0 and wrote no report.",
    "A hard exit, such as os._exit(0), ends a run before the report is written.",
)
BAD_REPORT = Rule(
    "tests.bad-report",
    (INCOMPLETE,),
    "The report cannot be read as JUnit XML.",
    "Check that the command writes a whole report to {junit}.",
)
STALE_REPORT = Rule(
    "tests.stale-report", (INCOMPLETE,), "The report is older than the run.", "Write straight to {junit}."
)
UNREPORTED = Rule(
    "tests.unreported",
    (WARN,),
    "pytest ran without a report, so skips and early exits cannot be seen.",
    'Add "--junitxml={junit}" to the command.',
)
ALLOWED_SKIPS = Rule(
    "tests.allowed-skips", (PASS,), "Tests were skipped, as the plan allows.", "Run them where they can run."
)
ALLOWED_RERUNS = Rule(
    "tests.allowed-reruns",
    (PASS,),
    "Tests ran more than once, as the plan allows.",
    "Mend them, since a rerun can hide a failure.",
)
