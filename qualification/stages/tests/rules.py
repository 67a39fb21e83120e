"""The rules of the `tests` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

FAILED = Rule(
    "tests.failed",
    (FAIL,),
    "A test failed.",
    "Read the test's log.",
    why="Your own tests say that this commit does not work as intended in this environment. A fault in a loss, a "
    "reward or a data path seldom stops a run, so it would be trained into the model.",
)
EXIT_STATUS = Rule(
    "tests.exit-status",
    (FAIL,),
    "The command exited with an error that no failed test explains.",
    "Read the end of its log, which the finding quotes.",
    why="An error in collection, teardown or native code can keep tests from running or being reported, so a report "
    "with no failures may be only part of the story.",
)
DISAGREE = Rule(
    "tests.disagree",
    (FAIL,),
    "The exit status and the report tell different stories.",
    "Look for a wrapper that hides the exit status, or an error outside any test.",
    why="CI usually reads only one of the two. If that is the one that says success, failures are merged unseen.",
)
WORKER_CRASHED = Rule(
    "tests.worker-crashed",
    (FAIL,),
    "A worker process died in a test.",
    "Run that test alone.",
    why="A process dies of a segmentation fault, an abort or a lack of memory, which no exception handler can catch. "
    "In training, the same death ends the whole job.",
)
RERUN = Rule(
    "tests.rerun",
    (FAIL,),
    "A test ran more than once before it passed.",
    "A rerun hides a failure. Fix the test, give duplicates distinct ids, or set `allow_reruns`.",
    why="A fault that shows in one call out of many, such as a race, is almost sure to show in a run of many thousand "
    "steps.",
)
OVERWRITTEN = Rule(
    "tests.overwritten",
    (FAIL, INCOMPLETE),
    "A later report replaced an earlier one. It fails if that hid a failure.",
    "Give each invocation an entry of its own.",
    why="Only the last invocation's tests are in the report that is left, so CI can be green although earlier ones "
    "failed.",
)
NONE_RAN = Rule(
    "tests.none-ran",
    (INCOMPLETE,),
    "No test ran.",
    "Check the command's paths and filters.",
    why="A moved folder or a mistyped filter leaves a suite that can never fail, while everyone believes that the "
    "code is tested.",
)
TOO_FEW = Rule(
    "tests.too-few",
    (INCOMPLETE,),
    "Fewer tests ran than `min_tests`.",
    "Check the command's paths and filters.",
    why="Tests that are no longer collected do not fail. A whole file can drop out after a rename while the suite "
    "stays green.",
)
MISSING = Rule(
    "tests.missing",
    (INCOMPLETE,),
    "A test in `expect` did not run.",
    "Check its name, and the command's filters.",
    why="You named this test as one that the verdict depends on. If it was renamed or deselected, the fault that it "
    "guards against can return unseen.",
)
SKIPPED = Rule(
    "tests.skipped",
    (INCOMPLETE,),
    "Tests were skipped that the plan does not allow to be.",
    "Install what they need, or list them in `allow_skips`.",
    why="Tests skip themselves when a GPU or a package is absent, and the suite still exits 0. Those are often the "
    "very tests of the code that a real run uses.",
)
EARLY_EXIT = Rule(
    "tests.early-exit",
    (INCOMPLETE,),
    "The session ended before all of its tests had run.",
    "Look for pytest.exit() or an interrupt in the log.",
    why="The tests that were never reached are not listed as failed or skipped, so a part of the suite reads as all "
    "of it.",
)
NO_PROOF = Rule(
    "tests.no-proof",
    (INCOMPLETE,),
    "Tests did not record the property in `require_property`.",
    "A test that returns early passes without doing its work.",
    why="A test that found no GPU and returned is reported just like one that checked everything. The property is the "
    "only sign that the work was done.",
)
NO_REPORT = Rule(
    "tests.no-report",
    (INCOMPLETE,),
    "The command exited 0 and wrote no report.",
    "A hard exit, such as os._exit(0), ends a run before the report is written.",
    why="Status 0 is also what a suite gives that was cut off before its first test, so failures may be hidden behind "
    "it.",
)
BAD_REPORT = Rule(
    "tests.bad-report",
    (INCOMPLETE,),
    "The report cannot be read as JUnit XML.",
    "Check that the command writes a whole report to {junit}.",
    why="Failures, skips and reruns cannot be counted. A report that breaks off may also mean that the run died while "
    "it was written.",
)
STALE_REPORT = Rule(
    "tests.stale-report",
    (INCOMPLETE,),
    "The report is older than the run.",
    "Write straight to {junit}.",
    why="It describes an earlier run, perhaps of another commit, and would go on passing whatever you break.",
)
UNREPORTED = Rule(
    "tests.unreported",
    (WARN,),
    "pytest ran without a report, so skips and early exits cannot be seen.",
    'Add "--junitxml={junit}" to the command.',
    why="pytest exits 0 even when every test was skipped, so this entry can pass without testing anything.",
)
ALLOWED_SKIPS = Rule(
    "tests.allowed-skips",
    (PASS,),
    "Tests were skipped, as the plan allows.",
    "Run them where they can run.",
    why="The pass says nothing of the code that these tests cover, which may be what runs on the GPUs.",
)
ALLOWED_RERUNS = Rule(
    "tests.allowed-reruns",
    (PASS,),
    "Tests ran more than once, as the plan allows.",
    "Mend them, since a rerun can hide a failure.",
    why="A test that fails now and then may be showing a real race, which a long run would meet.",
)
